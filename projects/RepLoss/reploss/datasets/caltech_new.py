"""Caltech's "new" annotations: a text file for each frame, or a COCO-style conversion of those."""

import math
import re
from dataclasses import replace
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from reploss.datasets.caltech import LABELS, assemble
from reploss.datasets.caltech_layout import CaltechSplit, get_split, parse_frame
from reploss.datasets.coco import read_coco
from reploss.datasets.source import Format, NoSuchSplitError, Reader, Source
from reploss.datasets.structures import Annotations, visible_share
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_start, read_text

_BBGT_COLUMNS = {0: 10, 1: 10, 2: 11, 3: 12}
_FRAME_IN_JSON = re.compile(rb"set\d\d[/_]V\d{3}[/_]")
_CUT_TO_INTEGERS = (
    "These annotations are Pedestron's conversion, whose boxes are cut to integers. It has the script's "
    "targets, but scores up to 1.3 points off it: compare only with scores on this same file."
)


def read_caltech_new(path: PathLike, split: str = "test") -> Annotations:
    """The "new" annotations: a folder of `set06_V000_I00029.txt` files, or their COCO-style conversion.

    Ids and file names are as for `read_caltech`; a JSON file keeps its own ids and all its images.
    """
    path, frames = Path(path), get_split(split)
    if not path.is_dir():
        return _read_conversion(path, frames)
    files = sorted(
        (at, file)
        for file in files_in(path, ".txt", depth=2)
        if (at := parse_frame(file.as_posix())) and at[0][0] in frames.sets and not (at[1] + 1) % frames.step
    )
    if not files:
        raise NoSuchSplitError(
            f"{path}: no files of the {split} split named like set{frames.sets[0]:02d}_V000_I00029.txt; "
            "choose another with `split`"
        )
    for (at, file), (next_at, next_file) in pairwise(files):
        if at == next_at:
            raise UserError(f"{file} and {next_file} annotate the same frame; name one folder")
    tables = [_read_bbgt(file) for _, file in files]
    rows = np.array([row for table in tables for row in table]).reshape(-1, 10)
    rows = np.trunc(rows + np.copysign(0.5, rows))  # The script reads integers, which MATLAB rounds so.
    full, visible = rows[:, :4], rows[:, 5:9]
    unoccluded = (rows[:, 4] == 0) | ~visible.any(axis=1)
    hidden = ~unoccluded & (visible == full).all(axis=1)
    annotations = assemble(
        path,
        split,
        [frames.file_name(*at) for at, _ in files],
        [position for position, table in enumerate(tables) for _ in table],
        full,
        visible_boxes=np.select([unoccluded[:, None], hidden[:, None]], [full, np.nan], visible),
        visibility=np.select([unoccluded, hidden], [1, 0], visible_share(full, visible)),
        ignore=(rows[:, 9] != 0).tolist(),
    )
    return replace(annotations, format="caltech_new", protocol="caltech_new")


def _read_conversion(path: Path, frames: CaltechSplit) -> Annotations:
    annotations = read_coco(path)
    parsed = [(name, parse_frame(name)) for name in annotations.file_names]
    # Pedestron's has four values of visibility, where the originals have hundreds.
    is_pedestrons = len(annotations.boxes) > 1000 and len(set(annotations.visibility.tolist())) <= 4
    is_cut = is_pedestrons and not (annotations.boxes % 1).any()
    return replace(
        annotations,
        file_names=[frames.file_name(*at) if at else name for name, at in parsed],
        format="caltech_new",
        protocol="caltech_new",
        image_folder=path.parent / "images" if (path.parent / "images").is_dir() else None,
        notes=(_CUT_TO_INTEGERS,) if is_cut else (),
    )


def _read_bbgt(path: Path) -> list[list[float]]:
    """Rows of box, occluded, visible box and ignore."""
    rows, columns = [], None
    for number, line in enumerate(read_text(path).lower().splitlines(), 1):
        fields = line.replace(",", " ").split()
        if not fields:
            continue
        if fields[0].startswith(("%", "#")):
            if version := re.search(r"version\s*=\s*([0-3])\b", line):
                columns = _BBGT_COLUMNS[int(version[1])]
            continue
        if len(fields) not in ([columns] if columns else _BBGT_COLUMNS.values()):
            raise UserError(f"{path}: line {number}: {len(fields)} values, expected {columns or 12} (bbGt)")
        try:
            *geometry, ignore, angle = [*map(float, fields[1:]), 0.0, 0.0][:11]
        except ValueError as error:
            raise UserError(f"{path}: line {number}: {error}") from None
        if not all(map(math.isfinite, (*geometry, ignore))) or min(geometry[2:4]) < 0:
            raise UserError(f"{path}: line {number}: a value is not finite, or a size is negative")
        if angle:
            raise UserError(f"{path}: line {number}: rotated boxes are not supported")
        if fields[0] in LABELS:
            rows.append([*geometry, ignore or fields[0] == "ignore"])
    if not rows and columns is None:
        raise UserError(f"{path}: line 1: expected '% bbGt version=3'; is the file cut short?")
    return rows


def _recognises(source: Source) -> object:
    if source.path.is_dir():
        frames = (file for file in source.files(".txt", depth=2) if parse_frame(file.as_posix()))
        # A detector's or YOLO's files of the same names begin with a number.
        return any(not re.match(r"\s*(\d|$)", read_start(file)) for file in islice(frames, 20))
    return source.has_key("vis_ratio") and source.has_key("images") and _FRAME_IN_JSON.search(source.content)


FORMAT = Format(
    Reader(
        "Caltech's new annotations",
        _recognises,
        lambda source: read_caltech_new(source.path, source.split or "test"),
    )
)
