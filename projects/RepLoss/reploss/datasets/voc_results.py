"""Detections as PASCAL VOC's devkit stores them: a text file for each class."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reploss.datasets.fields import detections_from, find_roles
from reploss.datasets.source import Source
from reploss.datasets.structures import PERSON_NAMES, Annotations, Detections, class_key
from reploss.datasets.text import read_fields
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import PathLike

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow", "diningtable",
    "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip

_RESULTS_FILE = re.compile(r"comp\d_(?:.*_)?det_[^_]+_(.+)\.txt", re.IGNORECASE)
_TRAINS = re.compile(r"(.*(test|val)_)?train")
_RESULT_COLUMNS = ("id", "score", "x", "y", "x2", "y2")


def read_voc_results(
    path: PathLike, annotations: Annotations | None = None, classes: Sequence[str] | None = None
) -> Detections:
    """The devkit's `comp4_det_test_<class>.txt`: one file, or a folder with one for each of `classes`.

    `classes` are by default all that have annotations. Rows are image id, score, xmin, ymin, xmax, ymax.
    """
    source = Source(Path(path), truth=annotations, classes=classes)
    return read_results(source).noting(source=str(path), format="voc")


def read_results(source: Source) -> Detections:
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
            if inverted.sum() <= max(2, len(inverted) / 3):
                fields[roles[far]] = np.maximum(fields[roles[far]], fields[roles[near]])
    detections = detections_from(fields, source, place)
    if name is None or detections.class_names is not None:
        return detections
    return detections.changed(class_names=np.repeat(np.array([name], dtype=object), len(detections)))


def holds_results(source: Source) -> bool:
    if source.path.is_dir():
        named = [file for file in source.files(".txt", depth=2)[:100] if _class_of(file, source.truth)]
    else:
        named = [source.path] if source.start[:1] not in "<{[" else []
    return any(
        _RESULTS_FILE.fullmatch(file.name) or _has_result_columns(file, source.truth) for file in named
    )


def _has_result_columns(file: Path, truth: Annotations | None) -> bool:
    """Whether the last four columns are corners, and the second a probability or the file a class's."""
    table = TextTable.of(file)
    if table.header or table.width != len(_RESULT_COLUMNS):
        return False
    _, score, left, top, right, bottom = table.numbers().T
    are_corners = (right >= left) & (bottom >= top) & (bottom > 2)
    are_probabilities = ((score >= 0) & (score <= 1)).all() and score.any()
    return bool(are_corners.mean() > 2 / 3 and (are_probabilities or _class_of(file, truth)))
