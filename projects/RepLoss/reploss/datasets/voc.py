"""PASCAL VOC's XML annotations."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import Annotations
from reploss.datasets.voc_results import VOC_CLASSES, holds_results, read_results
from reploss.datasets.xmlfile import pixels, read_xml
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_text

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_YEAR = re.compile(r"VOC(20\d\d)", re.IGNORECASE)


@dataclass(frozen=True)
class _Image:
    folder: str
    suffix: str
    size: tuple[int, int]
    objects: list[tuple[str, bool, list[float]]]
    """Each object's class, whether it is difficult, and its corners."""


def read_voc(path: PathLike, split: str | None = None) -> Annotations:
    """A split of a folder such as `VOC2007`, the list `ImageSets/Main/<split>.txt`, or a folder of XML files.

    The split is by default test, or val where there is no test. Ids are the XML files' stems, and file
    names are relative to `JPEGImages`. Corners, which count from 1 and include their last pixel, become
    (xmin - 1, ymin - 1, xmax - xmin + 1, ymax - ymin + 1). Difficult objects are `ignore` but not
    `is_region`. A data set with labels beyond VOC's twenty gets its own, sorted.
    """
    path = Path(path)
    files, split = _annotation_files(path, split)
    images = [_read_xml(file) for file in files]
    objects = [entry for image in images for entry in image.objects]
    labels = {label for label, _, _ in objects}
    class_names = VOC_CLASSES if labels <= set(VOC_CLASSES) else tuple(sorted(labels))
    class_index = {name: index for index, name in enumerate(class_names)}
    beside = files[0].absolute().parent
    folder = next(
        (each for each in (beside.parent / "JPEGImages", beside.parent / "images") if each.is_dir()), beside
    )
    corners = np.array([entry[2] for entry in objects]).reshape(-1, 4)
    image_index = np.repeat(np.arange(len(images)), [len(image.objects) for image in images])
    annotations = Annotations.from_arrays(
        [file.stem for file in files],
        image_index,
        np.hstack([corners[:, :2] - 1, corners[:, 2:] - corners[:, :2] + 1]),
        box_format="xywh",
        ignore=[difficult for _, difficult, _ in objects],
        is_region=np.zeros(len(objects), dtype=bool),
        classes=[class_index[label] for label, _, _ in objects],
        class_names=class_names,
        file_names=[file.stem + image.suffix for file, image in zip(files, images, strict=True)],
        image_sizes=[image.size for image in images],
        source=str(path),
        place=lambda row: (
            f"{files[image_index[row]]}: object {row - image_index.searchsorted(image_index[row]) + 1}"
        ),
    )
    year = _YEAR.search(images[0].folder) or _YEAR.search(files[0].absolute().parent.parent.name)
    year_number = int(year[1]) if year else None
    return replace(
        annotations, year=year_number, format="voc", protocol="voc", split=split, image_folder=folder
    )


def _annotation_files(path: Path, split: str | None) -> tuple[list[Path], str | None]:
    """The XML files, and the split that they are, if the path has splits."""
    listing, chosen = path, None
    if path.is_dir():
        lists = path / "ImageSets" / "Main"
        splits = {file.stem: file for file in files_in(lists, ".txt")} if lists.is_dir() else {}
        if not splits:
            return _unlisted_files(path, split)
        whole = [name for name in splits if "_" not in name or name == split]  # The rest are one class's.
        chosen = choose_split(path, whole or splits, split or ("test" if "test" in splits else None))
        listing = splits[chosen]
    lines = read_text(listing).splitlines()
    folder = listing.absolute().parent.parent.parent / "Annotations"
    available = {file.stem: file for file in files_in(folder, ".xml")}
    ids = [(number, fields[0]) for number, line in enumerate(lines, 1) if (fields := line.split())]
    for number, image_id in ids:
        if image_id not in available:
            raise UserError(f"{listing}: line {number}: {folder} has no {image_id[:80]}.xml")
    return [available[image_id] for image_id in sorted(image_id for _, image_id in ids)], chosen


def _unlisted_files(path: Path, split: str | None) -> tuple[list[Path], str | None]:
    """A folder of XML files, or a folder of such folders, one for each split."""
    folders: dict[str, list[Path]] = {}
    for file in files_in(path, ".xml") or files_in(path, ".xml", depth=1):
        folders.setdefault(file.parent.name, []).append(file)
    if not folders:
        raise UserError(f"{path}: neither an Annotations folder nor XML files; name a folder such as VOC2007")
    if len(folders) == 1:
        return next(iter(folders.values())), None
    chosen = choose_split(path, folders, split)
    return folders[chosen], chosen


def _read_xml(path: Path) -> _Image:
    root = read_xml(path, "annotation")
    objects = []
    for number, element in enumerate(root.findall("object"), 1):
        label, box = element.findtext("name", "").strip().lower(), element.find("bndbox")
        difficult = _FLAGS.get(element.findtext("difficult", "").strip().lower())
        if not label or box is None or difficult is None:
            raise UserError(f"{path}: object {number}: needs a name, a bndbox and a difficult of 0 or 1")
        objects.append((label, difficult, [_number(path, box, tag, f"object {number}") for tag in _CORNERS]))
    size = root.find("size")
    width, height = (
        0 if size is None else int(_number(path, size, tag, "size")) for tag in ("width", "height")
    )
    suffix = re.search(r"\.(png|jpe?g|bmp|tiff?|webp)$", root.findtext("filename", "").strip(), re.IGNORECASE)
    return _Image(root.findtext("folder", ""), suffix[0] if suffix else ".jpg", (width, height), objects)


def _number(path: Path, parent: ElementTree.Element, tag: str, place: str) -> float:
    return pixels(path, place, tag, parent.findtext(tag, ""))


def _holds_truth(source: Source) -> bool:
    if not source.path.is_dir():
        return source.path.absolute().parent.parent.name == "ImageSets"
    files = source.files(".xml") or source.files(".xml", depth=1)
    return any(re.search(r"<annotation[\s>]", Source(file).start) for file in files[:20])


FORMAT = Format(
    Reader("VOC's annotations", _holds_truth, lambda source: read_voc(source.path, source.split)),
    Reader("VOC's results", holds_results, read_results),
)
