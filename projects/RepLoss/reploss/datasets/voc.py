"""PASCAL VOC's XML annotations and the devkit's results files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from reploss.datasets.arrays import MAX_COORDINATE
from reploss.datasets.fields import detections_from, find_roles
from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import PERSON_NAMES, Annotations, Detections, class_key
from reploss.datasets.text import read_fields
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_bytes, read_text

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
MAX_XML_BYTES = 2**24

_RESULTS_FILE = re.compile(r"comp\d_(?:.*_)?det_[^_]+_(.+)\.txt", re.IGNORECASE)
_TRAINS = re.compile(r"(.*(test|val)_)?train")
_TOO_DEEP = "/".join("*" * 16)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_RESULT_COLUMNS = ("id", "score", "x", "y", "x2", "y2")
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
    data = read_bytes(path, MAX_XML_BYTES)
    if b"<!ENTITY" in data.replace(b"\0", b""):  # Without its zeros, UTF-16 is caught too.
        raise UserError(f"{path}: declares XML entities, which are not expanded")
    try:
        root = ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path}: malformed or cut short: {error}") from None
    if root.tag != "annotation":
        raise UserError(f"{path}: the root element is {root.tag!r}, not 'annotation'")
    if root.find(_TOO_DEEP) is not None:
        raise UserError(f"{path}: the XML is nested too deeply")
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
    text = parent.findtext(tag, "")
    try:
        if abs(value := float(text)) <= MAX_COORDINATE:
            return value
    except ValueError:
        pass
    raise UserError(f"{path}: {place}: the {tag} {text[:40]!r} is not a number of pixels")


def _holds_truth(source: Source) -> bool:
    if not source.path.is_dir():
        return source.path.absolute().parent.parent.name == "ImageSets"
    files = source.files(".xml") or source.files(".xml", depth=1)
    return any(re.search(r"<annotation[\s>]", Source(file).start) for file in files[:20])


def read_voc_results(
    path: PathLike, annotations: Annotations | None = None, classes: Sequence[str] | None = None
) -> Detections:
    """The devkit's `comp4_det_test_<class>.txt`: one file, or a folder with one for each of `classes`.

    `classes` are by default all that have annotations. Rows are image id, score, xmin, ymin, xmax, ymax.
    """
    source = Source(Path(path), truth=annotations, classes=classes)
    return _read_results(source).noting(source=str(path), format="voc")


def _read_results(source: Source) -> Detections:
    files: dict[str | None, Path] = {}
    for file in source.files(".txt", depth=2) if source.path.is_dir() else [source.path]:
        name = _class_of(file, source.truth)
        if name in files:
            raise UserError(f"{file} and {files[name]} both hold the class {name}; keep one")
        if name or not source.path.is_dir():
            files[name] = file
    if source.classes and files.keys() >= (wanted := set(map(class_key, source.classes))):
        files = {name: file for name, file in files.items() if name in wanted}
    parts = [_read_class(file, name, source) for name, file in files.items()]
    return Detections.joined(parts).noting(lists_classes=tuple(filter(None, files)))


def _class_of(file: Path, truth: Annotations | None) -> str | None:
    """The class that a results file is named for."""
    if match := _RESULTS_FILE.fullmatch(file.name):
        return class_key(match[1])
    known = {*VOC_CLASSES, *PERSON_NAMES, *map(class_key, truth.class_names if truth else ())}
    words = f"_{re.sub(r'[-. ]', '_', class_key(file.stem))}"
    named = [name for name in known if words.endswith(f"_{re.sub(r'[-. ]', '_', name)}")]
    # Among a run's other words, "train" is the split.
    return max(
        (name for name in named if name != "train" or _TRAINS.fullmatch(file.stem)), key=len, default=None
    )


def _read_class(file: Path, name: str | None, source: Source) -> Detections:
    fields, place = read_fields(TextTable.of(file), _RESULT_COLUMNS)
    roles = find_roles(list(fields))
    for near, far in (("x", "x2"), ("y", "y2")):
        if near in roles:
            fields[roles[near]] = fields[roles[near]] - 1
        if far in roles:
            # Raw Darknet output has a few inverted boxes, which the devkit counts as false positives.
            inverted = fields[roles[far]] < fields[roles[near]]
            if inverted.sum() <= max(2, 0.1 * len(inverted)):
                fields[roles[far]] = np.maximum(fields[roles[far]], fields[roles[near]])
    detections = detections_from(fields, source, place)
    if name is None or detections.class_names is not None:
        return detections
    return detections.changed(class_names=np.repeat(np.array([name], dtype=object), len(detections)))


def _holds_results(source: Source) -> bool:
    if source.path.is_dir():
        named = [file for file in source.files(".txt", depth=2)[:100] if _class_of(file, source.truth)]
    else:
        named = [source.path] if source.start[:1] not in "<{[" else []
    return any(_RESULTS_FILE.fullmatch(file.name) or _has_result_columns(file) for file in named)


def _has_result_columns(file: Path) -> bool:
    """Whether the second column is a probability, and the last four are corners."""
    table = TextTable.of(file)
    if table.header or table.width != len(_RESULT_COLUMNS):
        return False
    _, score, left, top, right, bottom = table.numbers().T
    are_corners = (right >= left) & (bottom >= top) & (bottom > 2)
    return bool(((score >= 0) & (score <= 1)).all() and score.any() and are_corners.mean() > 0.8)


FORMAT = Format(
    Reader("VOC's annotations", _holds_truth, lambda source: read_voc(source.path, source.split)),
    Reader("VOC's results", _holds_results, _read_results),
)
