"""MOTChallenge's rows, and its detections: a text file for each sequence."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reploss.datasets.arrays import Floats, Ints, Place, whole_numbers
from reploss.datasets.source import Source
from reploss.datasets.structures import Annotations, Detections
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError

BOX_COLUMNS = ("frame", "id", "x", "y", "w", "h")


def require_frames(frames: Ints, length: int, place: Place) -> None:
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
    sample = table.numbers()
    extra = sample[:, 7:10]
    has_class = (
        extra.size and (extra[:, 0] >= 0).all() and (extra[:, 1:] == -1).all() and not (extra % 1).any()
    )
    names = [*BOX_COLUMNS, "score", "class" if has_class else "", "", ""][: max(table.width, 7)]
    kinds: list[type | None] = [None if name in ("", "id") else float for name in names]
    # Trackers put the class wherever they like. A column that tells tracks apart is not it.
    unplaced = [at for at in range(7, min(table.width, len(names))) if (sample[:, at] != -1).any()]
    if table.width > 1 and (sample[:, 1] != -1).any() and not _are_tracks(sample):
        unplaced.append(1)
    for at in unplaced:
        kinds[at] = kinds[at] or str
    values, place = table.read(names, kinds)
    columns = dict(zip(names, values, strict=True))
    frames = whole_numbers(columns["frame"], "frame", place)
    rows = Detections(frames, boxes_of(columns), columns["score"].copy(), box_format=box_format, place=place)
    rows.boxes[:, :2] -= 1
    classes = whole_numbers(columns["class"], "class", place) if has_class else np.full(len(rows), -1)
    others = {f"column {at + 1}": values[at].astype(str).astype(object) for at in unplaced}
    return rows.changed(category_ids=classes, other_fields=others)


def _are_tracks(rows: Floats) -> bool:
    return len(set(map(tuple, rows[:, :2]))) == len(rows)


def boxes_of(columns: Mapping[str, Floats]) -> Floats:
    return np.stack([columns[name] for name in "xywh"], axis=1, dtype=np.float64)


def _joined(parts: Sequence[Detections]) -> Detections:
    whole = Detections.joined(parts)
    classes = whole.category_ids
    return (
        whole
        if classes is not None and 0 <= classes.min() < classes.max()
        else whole.changed(category_ids=None)
    )


def read_detections(source: Source) -> Detections:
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
    # One file for one sequence may have any name, except that of the sequence next to it.
    neighbour = truth.image_folder.absolute().parent / _sequence_name(source.path) / "gt"
    if len(spans) == 1 and not source.path.is_dir() and not neighbour.is_dir():
        files = dict.fromkeys(spans, source.path)
    if not files.keys() & spans.keys():
        raise UserError(
            f"{source.path}: no file is named for a sequence of {truth.source}, like {min(spans)}.txt"
        )
    ids, parts = np.array(truth.image_ids), []
    for name, span in spans.items():
        if name in files:
            rows = _read_rows(files[name], source.box_format)
            require_frames(rows.image_ids, len(span), rows.place)
            parts.append(rows.changed(image_ids=ids[rows.image_ids + (span.start - 1)]))
    return _joined(parts).noting(
        tied_by="video and frame",
        lacks={f"{name}.txt": span for name, span in spans.items() if name not in files},
        passed_over=tuple(file.name for name, file in files.items() if name not in spans),
    )


def has_columns(file: Path, expected: bool) -> bool:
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
    return bool(table.width >= 9 or (rows[:, 1] == -1).all() or (expected and _are_tracks(rows)))


def holds_detections(source: Source) -> bool:
    expected = source.truth is not None and source.truth.sequences is not None
    files = [file for file in _detection_files(source) if file.name.lower() != "gt.txt"]
    return any(has_columns(file, expected) for file in files[:20])
