"""MOTChallenge: sequences with `gt/gt.txt`, and detections as a text file for each sequence."""

import configparser
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from reploss.datasets.arrays import MAX_COORDINATE, Floats, Ints, Place, as_boxes, stable_order, whole_numbers
from reploss.datasets.images import IMAGE_SUFFIXES, image_size
from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import PERSON_NAMES, Annotations, Detections, class_key
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import files_in, read_text

MAX_FRAMES = 1_000_000

_PEDESTRIAN, _LAST_CLASS = 1, 13
_OTHER_PEOPLE = (2, 7)  # Riders, and people at rest.
_REGIONS = (6, 8, 12)  # What riders ride, distractors and reflections.
_BOX_COLUMNS = ("frame", "id", "x", "y", "w", "h")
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
    width = max(table.width, len(_BOX_COLUMNS))
    # MOT15 has ten columns, and its last three are a place in the world.
    names = [*_BOX_COLUMNS, "flag", *(("class", "visibility") if width < 10 else ("", "", ""))][:width]
    values, place = table.read(names, [None if name in ("", "id") else float for name in names])
    columns = dict(zip(names, values, strict=True))
    frames = whole_numbers(columns["frame"], "frame", place)
    file_names, size = _frames_of(folder, int(frames.max(initial=0)))
    _require_frames(frames, len(file_names), place)
    boxes = as_boxes(_boxes(columns), place)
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


def _require_frames(frames: Ints, length: int, place: Place) -> None:
    for row in np.flatnonzero((frames < 1) | (frames > length))[:1].tolist():
        raise UserError(f"{place(row)}: there is no frame {frames[row]}; frames count from 1 to {length:,}")


def _sequence_name(file: Path) -> str:
    file = file.absolute()
    return file.parent.parent.name if file.parent.name == "det" else file.stem


def _detection_files(source: Source) -> list[Path]:
    """`<sequence>.txt`, or the data set's own `<sequence>/det/det.txt`."""
    if not source.path.is_dir():
        return [source.path]
    public = [file for level in range(2) for file in sorted(source.path.glob("*/" * level + "det/det.txt"))]
    return public or source.files((".txt", ".csv")) or source.files((".txt", ".csv"), depth=1)


def _read_rows(file: Path, box_format: str | None) -> Detections:
    """Rows whose category is -1, unless the eighth column may be a class, as some trackers write it."""
    table = TextTable.of(file)
    extra = table.numbers()[:, 7:10]
    has_class = (
        extra.size and (extra[:, 0] >= 0).all() and (extra[:, 1:] == -1).all() and not (extra % 1).any()
    )
    names = [*_BOX_COLUMNS, "score", "class" if has_class else "", "", ""][: max(table.width, 7)]
    values, place = table.read(names, [None if name in ("", "id") else float for name in names])
    columns = dict(zip(names, values, strict=True))
    frames = whole_numbers(columns["frame"], "frame", place)
    rows = Detections(frames, _boxes(columns), columns["score"].copy(), box_format=box_format, place=place)
    rows.boxes[:, :2] -= 1
    classes = whole_numbers(columns["class"], "class", place) if has_class else np.full(len(rows), -1)
    return rows.changed(category_ids=classes)


def _boxes(columns: Mapping[str, Floats]) -> Floats:
    return np.stack([columns[name] for name in "xywh"], axis=1, dtype=np.float64)


def _joined(parts: Sequence[Detections]) -> Detections:
    whole = Detections.joined(parts)
    classes = whole.category_ids
    return (
        whole
        if classes is not None and 0 <= classes.min() < classes.max()
        else whole.changed(category_ids=None)
    )


def _read_detections(source: Source) -> Detections:
    files: dict[str, Path] = {}
    for file in _detection_files(source):
        if (name := _sequence_name(file)) in files:
            raise UserError(f"{file} and {files[name]} are both of the sequence {name}; name one folder")
        files[name] = file
    truth = source.truth
    if truth and truth.format == "mot":
        return _tied_to(truth, files, source)
    one_video = truth is None or truth.sequences is None or np.ptp(truth.sequences) == 0
    parts = []
    for name, file in files.items():
        rows = _read_rows(file, source.box_format)
        if len(files) > 1 or not one_video or (source.path.is_dir() and truth is None):
            frames, index = np.unique(rows.image_ids, return_inverse=True)
            names = np.array([f"{name}/img1/{frame:06d}" for frame in frames.tolist()], dtype=object)
            rows = rows.changed(image_ids=names[index])
        parts.append(rows)
    return _joined(parts)


def _tied_to(truth: Annotations, files: dict[str, Path], source: Source) -> Detections:
    assert truth.sequences is not None and truth.image_folder is not None
    starts = np.flatnonzero(np.diff(truth.sequences, prepend=-1)).tolist()
    spans = {
        (truth.image_folder / truth.file_names[start]).absolute().parent.parent.name: range(start, end)
        for start, end in zip(starts, [*starts[1:], truth.num_images], strict=True)
    }
    if len(spans) == 1 and not source.path.is_dir():  # One file for one sequence needs no particular name.
        files = dict.fromkeys(spans, source.path)
    if not files.keys() & spans.keys():
        raise UserError(
            f"{source.path}: no file is named for a sequence of {truth.source}, like {min(spans)}.txt"
        )
    ids, parts = np.array(truth.image_ids), []
    for name, span in spans.items():
        if name in files:
            rows = _read_rows(files[name], source.box_format)
            _require_frames(rows.image_ids, len(span), rows.place)
            parts.append(rows.changed(image_ids=ids[rows.image_ids + (span.start - 1)]))
    return _joined(parts).noting(
        tied_by="video and frame",
        lacks={f"{name}.txt": span for name, span in spans.items() if name not in files},
        passed_over=tuple(file.name for name, file in files.items() if name not in spans),
    )


def _has_columns(file: Path, expected: bool) -> bool:
    """Whether rows begin with a frame, an id and a box in pixels. Few columns leave that in doubt."""
    table = TextTable.of(file)
    if table.header and [name.lower() for name in table.header[:2]] != ["frame", "id"]:
        return False
    if not 7 <= table.width <= 10 or not len(rows := table.numbers()):
        return False
    if (rows[:, :2] % 1).any() or not (rows[:, 5] > 2).any() or np.isnan(rows).all(axis=0).any():
        return False
    if table.header:  # It may name a class, or another form of box.
        return [name.lower()[-1:] for name in table.header[7:]] in (
            [],
            ["x", "y", "z"],
        ) and "2" not in table.header[4]
    are_tracks = len(set(map(tuple, rows[:, :2]))) == len(rows)
    return bool(table.width >= 9 or (rows[:, 1] == -1).all() or (expected and are_tracks))


def _holds_truth(source: Source) -> bool:
    if source.path.is_dir():
        return bool(_sequence_folders(source.path))
    return source.path.name.lower() == "gt.txt" and _has_columns(source.path, expected=True)


def _holds_detections(source: Source) -> bool:
    expected = source.truth is not None and source.truth.sequences is not None
    files = [file for file in _detection_files(source) if file.name.lower() != "gt.txt"]
    return any(_has_columns(file, expected) for file in files[:20])


FORMAT = Format(
    Reader("MOTChallenge's annotations", _holds_truth, _read_truth),
    Reader("MOTChallenge's detections", _holds_detections, _read_detections),
)
