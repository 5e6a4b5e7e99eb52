"""PASCAL VOC's XML annotations and the devkit's results files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from reploss.datasets.structures import MAX_COORDINATE, Annotations, Detections
from reploss.datasets.textrows import read_rows
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_bytes, read_text

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip
MAX_XML_BYTES = 2**24
RESULTS_FILE = re.compile(r"comp\d_(?:.*_)?det_[^_]+_(.+)\.txt", re.IGNORECASE)

_TOO_DEEP = "/".join("*" * 16)
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "1": True, "true": True}
_RESULT_COLUMNS = ("id", "score", "x", "y", "x2", "y2")
_YEAR = re.compile(r"VOC(20\d\d)", re.IGNORECASE)


@dataclass(frozen=True)
class _Image:
    folder: str
    size: tuple[int, int]
    objects: list[tuple[str, bool, list[float]]]
    """Each object's class, whether it is difficult, and its corners."""


def read_voc(path: PathLike, split: str = "test") -> Annotations:
    """A split of a folder such as `VOC2007`, the list `ImageSets/Main/<split>.txt`, or a folder of XML files.

    Ids are the XML files' stems, and file names are relative to `JPEGImages`. Corners, which count from 1
    and include their last pixel, become (xmin - 1, ymin - 1, xmax - xmin + 1, ymax - ymin + 1). Difficult
    objects are `ignore` but not `is_region`. A data set with labels beyond VOC's twenty gets its own, sorted.
    """
    path = Path(path)
    files = _annotation_files(path, split)
    images = [_read_xml(file) for file in files]
    objects = [entry for image in images for entry in image.objects]
    labels = {label for label, _, _ in objects}
    class_names = VOC_CLASSES if labels <= set(VOC_CLASSES) else tuple(sorted(labels))
    class_index = {name: index for index, name in enumerate(class_names)}
    corners = np.array([entry[2] for entry in objects]).reshape(-1, 4)
    image_index = np.repeat(np.arange(len(images)), [len(image.objects) for image in images])
    annotations = Annotations.from_arrays(
        [file.stem for file in files],
        image_index,
        np.hstack([corners[:, :2] - 1, corners[:, 2:] - corners[:, :2] + 1]),
        ignore=[difficult for _, difficult, _ in objects],
        is_region=np.zeros(len(objects), dtype=bool),
        classes=[class_index[label] for label, _, _ in objects],
        class_names=class_names,
        file_names=[f"{file.stem}.jpg" for file in files],
        image_sizes=[image.size for image in images],
        source=str(path),
        place=lambda row: (
            f"{files[image_index[row]]}: object {row - image_index.searchsorted(image_index[row]) + 1}"
        ),
    )
    year = _YEAR.search(images[0].folder) or _YEAR.search(files[0].absolute().parent.parent.name)
    return replace(annotations, year=int(year[1]) if year else None)


def _annotation_files(path: Path, split: str) -> list[Path]:
    if path.is_dir() and not (path / "Annotations").is_dir():
        if files := files_in(path, ".xml"):
            return files
        raise UserError(f"{path}: neither an Annotations folder nor XML files; name a folder such as VOC2007")
    listing = path / "ImageSets" / "Main" / f"{split}.txt" if path.is_dir() else path
    lines = read_text(listing).splitlines()
    folder = listing.absolute().parent.parent.parent / "Annotations"
    available = {file.stem: file for file in files_in(folder, ".xml")}
    ids = [(number, fields[0]) for number, line in enumerate(lines, 1) if (fields := line.split())]
    for number, image_id in ids:
        if image_id not in available:
            raise UserError(f"{listing}: line {number}: {folder} has no {image_id[:80]}.xml")
    return [available[image_id] for image_id in sorted(image_id for _, image_id in ids)]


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
    return _Image(root.findtext("folder", ""), (width, height), objects)


def _number(path: Path, parent: ElementTree.Element, tag: str, place: str) -> float:
    text = parent.findtext(tag, "")
    try:
        if abs(value := float(text)) <= MAX_COORDINATE:
            return value
    except ValueError:
        pass
    raise UserError(f"{path}: {place}: the {tag} {text[:40]!r} is not a number of pixels")


def read_voc_results(
    path: PathLike, annotations: Annotations, classes: Sequence[str] | None = None
) -> Detections:
    """The devkit's `comp4_det_test_<class>.txt`: one file, or a folder with one for each of `classes`.

    `classes` are by default all that have annotations. Rows are image id, score, xmin, ymin, xmax, ymax.
    """
    path = Path(path)
    category_ids = dict(zip(map(str.lower, annotations.class_names), annotations.category_ids, strict=True))
    files: dict[str, Path] = {}
    for file in files_in(path, ".txt", depth=2) if path.is_dir() else [path]:
        if match := RESULTS_FILE.fullmatch(file.name):
            name = match[1].lower()
            if name not in category_ids:
                raise UserError(f"{file}: {annotations.source} has no class {name!r}")
            if name in files:
                raise UserError(f"{file} and {files[name]} both hold the class {name}; keep one")
            files[name] = file
    annotated = [annotations.class_names[index] for index in sorted(set(annotations.classes.tolist()))]
    parts = []
    for name in dict.fromkeys(map(str.lower, classes or annotated)):
        if name not in files:
            raise UserError(f"{path}: no comp4_det_test_{name}.txt; to score fewer classes, use --classes")
        rows = read_rows(files[name], _RESULT_COLUMNS, text_ids=True)
        boxes = rows.boxes + ((-1, -1, 1, 1) if "x2" in rows.columns else (-1, -1, 0, 0))
        categories = np.full(len(boxes), category_ids[name])
        parts.append(
            Detections(rows.columns["id"], boxes, rows.columns["score"], categories, place=rows.place)
        )
    return Detections.joined(parts)
