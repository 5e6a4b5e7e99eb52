"""MOTChallenge: folders of sequences, each with its `gt/gt.txt`."""

import configparser
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reploss.datasets.arrays import MAX_COORDINATE, Floats, Ints, Place, as_boxes, stable_order, whole_numbers
from reploss.datasets.images import IMAGE_SUFFIXES, image_size
from reploss.datasets.mot_rows import (
    BOX_COLUMNS,
    boxes_of,
    has_columns,
    holds_detections,
    read_detections,
    require_frames,
)
from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import PERSON_NAMES, Annotations, class_key
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import files_in, read_text

MAX_FRAMES = 1_000_000

_PEDESTRIAN, _LAST_CLASS = 1, 13
_OTHER_PEOPLE = (2, 7)  # Riders, and people at rest.
_REGIONS = (6, 8, 12)  # What riders ride, distractors and reflections.
_FROM_ONE = (1, 1, 0, 0)


@dataclass(frozen=True)
class _Sequence:
    file_names: list[str]
    size: tuple[int, int]
    frames: Ints
    boxes: Floats
    classes: Ints
    ignore: np.ndarray
    visibility: Floats
    dropped: int


def _sequence_folders(path: Path, depth: int = 2) -> list[Path]:
    """The folders with a `gt/gt.txt` at or below a path, which may also be that file."""
    if not path.is_dir():
        return [path.absolute().parent.parent] if path.absolute().parent.name == "gt" else []
    levels = (sorted(path.glob("*/" * level + "gt/gt.txt")) for level in range(depth + 1))
    return [file.parent.parent for file in next(filter(None, levels), [])]


def _read_truth(source: Source) -> Annotations:
    path, split = source.path, None
    if not path.is_dir():
        root = (_sequence_folders(path) or [path.absolute().parent])[0]
        sequences = [_read_sequence(root, path, root)]
    else:
        by_parent = defaultdict(list)
        for folder in _sequence_folders(path):
            by_parent[folder if folder == path else folder.parent].append(folder)
        if not by_parent:
            raise UserError(f"{path}: no gt/gt.txt in it, nor in the folders of sequences below it")
        root = path
        if path not in by_parent:
            split = choose_split(path, [parent.name for parent in by_parent], source.split)
            root = path / split
        sequences = [_read_sequence(folder, folder / "gt/gt.txt", root) for folder in by_parent[root]]

    lengths = [len(sequence.file_names) for sequence in sequences]
    starts = np.cumsum([0, *lengths])
    classes = np.concatenate([sequence.classes for sequence in sequences])
    annotations = Annotations.from_arrays(
        range(1, starts[-1] + 1),
        np.concatenate([each.frames - 1 + start for each, start in zip(sequences, starts, strict=False)]),
        np.concatenate([sequence.boxes for sequence in sequences]),
        box_format="xywh",
        ignore=np.concatenate([sequence.ignore for sequence in sequences]),
        is_region=np.isin(classes, _REGIONS),
        visibility=np.concatenate([sequence.visibility for sequence in sequences]),
        file_names=[name for sequence in sequences for name in sequence.file_names],
        image_sizes=np.repeat([sequence.size for sequence in sequences], lengths, axis=0),
        sequences=np.repeat(np.arange(len(sequences)), lengths),
        source=str(path),
    )
    dropped = sum(sequence.dropped for sequence in sequences)
    notes = (f"{dropped:,} annotations of vehicles, occluders and the like are left out.",) if dropped else ()
    return replace(annotations, split=split, image_folder=root, notes=notes)


def _read_sequence(folder: Path, file: Path, root: Path) -> _Sequence:
    table = TextTable.of(file)
    width = max(table.width, len(BOX_COLUMNS))
    # MOT15 has ten columns, and its last three are a place in the world.
    more = ("world x", "world y", "") if width == 10 else ("class", "visibility", *[""] * width)
    names = [*BOX_COLUMNS, "flag", *more][:width]
    values, place = table.read(names, [None if name in ("", "id") else float for name in names])
    columns = dict(zip(names, values, strict=True))
    if width == 10 and _are_classes(columns["world x"], columns["world y"]):
        raise UserError(
            f"{file}: the eighth of its ten columns looks like a class, where MOT15 has a place in the "
            "world; write MOT16's nine columns and classes"
        )
    frames = whole_numbers(columns["frame"], "frame", place)
    file_names, size = _frames_of(folder, int(frames.max(initial=0)))
    require_frames(frames, len(file_names), place)
    boxes = as_boxes(boxes_of(columns), place)
    classes = _classes(columns.get("class", np.full(len(frames), -1)), file.with_name("labels.txt"), place)
    visibility = columns.get("visibility", np.full(len(frames), np.nan))
    kept = np.flatnonzero(np.isin(classes, (_PEDESTRIAN, *_OTHER_PEOPLE, *_REGIONS)))
    kept = kept[stable_order(frames[kept])]
    prefix = "" if folder == root else f"{folder.name}/"
    return _Sequence(
        [prefix + name for name in file_names],
        size,
        frames[kept],
        boxes.take(kept, axis=0) - _FROM_ONE,
        classes[kept],
        ((classes != _PEDESTRIAN) | (columns.get("flag", 1) == 0))[kept],
        np.where(visibility >= 0, visibility, np.nan)[kept],
        len(frames) - len(kept),
    )


def _are_classes(eighth: Floats, ninth: Floats) -> bool:
    """Whole numbers that vary, and after them a visibility, a level or nothing, as in VisDrone's files."""
    return bool(
        len(eighth)
        and 0 <= eighth.min() < eighth.max()
        and not (eighth % 1).any()
        and np.abs(ninth).max() <= 2
    )


def _classes(column: Floats, labels: Path, place: Place) -> Ints:
    """Each row's class by MOT16's numbers. CVAT numbers its own, and lists them in labels.txt."""
    classes = whole_numbers(column, "class", place)
    if (classes == -1).all():
        return np.full(len(classes), _PEDESTRIAN)
    names = (
        [class_key(line) for line in read_text(labels).split("\n") if line.strip()] if labels.exists() else []
    )
    last = len(names) or _LAST_CLASS
    for row in np.flatnonzero((classes < 1) | (classes > last))[:1].tolist():
        raise UserError(f"{place(row)}: the class {classes[row]} is not from 1 to {last}")
    if not names or names[:2] == ["pedestrian", "person on vehicle"]:
        return classes
    if len(names) > 1 and not set(names) & set(PERSON_NAMES):
        raise UserError(f"{labels}: none of its classes is named person or pedestrian")
    return np.array([_PEDESTRIAN * (name in PERSON_NAMES or len(names) == 1) for name in names])[classes - 1]


def _frames_of(folder: Path, last_annotated: int) -> tuple[list[str], tuple[int, int]]:
    """The frames' files and size, from seqinfo.ini; without it, from the pictures or the annotations."""
    path = folder / "seqinfo.ini"
    images, suffix, length, size = "img1", ".jpg", last_annotated, (0, 0)
    if path.exists():
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        try:
            parser.read_file(read_text(path).splitlines(), path.name)
            info = parser["Sequence"]
            images, suffix = info.get("imDir", images), info.get("imExt", suffix)
            length, size = int(info["seqLength"]), (info.getint("imWidth", 0), info.getint("imHeight", 0))
        except (configparser.Error, KeyError, ValueError) as error:
            raise UserError(
                f"{path}: needs a [Sequence] with a seqLength, in whole numbers: {error}"
            ) from None
        if not 0 <= min(size) <= max(size) <= MAX_COORDINATE:
            raise UserError(f"{path}: {size[0]} x {size[1]} is not a picture's size")
    elif (folder / images).is_dir() and (files := files_in(folder / images, IMAGE_SUFFIXES)):
        files.sort(key=lambda file: (len(file.name), file.name))
        return [f"{images}/{file.name}" for file in files], image_size(files[0])
    if not 0 < length <= MAX_FRAMES:
        raise UserError(f"{folder}: a sequence must have from 1 to {MAX_FRAMES:,} frames, not {length:,}")
    return [f"{images}/{frame:06d}{suffix}" for frame in range(1, length + 1)], size


def _holds_truth(source: Source) -> bool:
    if source.path.is_dir():
        return bool(_sequence_folders(source.path))
    return source.path.name.lower() == "gt.txt" and has_columns(source.path, expected=True)


FORMAT = Format(
    Reader("MOTChallenge's annotations", _holds_truth, _read_truth),
    Reader("MOTChallenge's detections", holds_detections, read_detections),
)
