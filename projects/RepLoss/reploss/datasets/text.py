"""Detections as rows of text: image, x, y, w, h and score, or the columns that a header names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import Floats, Place
from reploss.datasets.fields import NUMBER_ROLES, detections_from, find_roles, is_number, missing_field
from reploss.datasets.source import Format, Reader, Source
from reploss.datasets.structures import Detections
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import PathLike

XYWH_COLUMNS = ("id", "x", "y", "w", "h", "score")


def read_text_detections(path: PathLike) -> Detections:
    """Rows of image id, x, y, w, h, score. A header may name the columns in another order, and more."""
    return _read(Source(Path(path))).noting(source=str(path), format="text")


def read_fields(
    table: TextTable, usual: Sequence[str], *, numbered: bool = False
) -> tuple[dict[str, NDArray[Any]], Place]:
    """The columns by name: the header's, or else the `usual` ones, of which "" is not read.

    Images are text, as they are spelled, unless they are `numbered` frames.
    """
    names = _column_names(table, usual)
    roles = find_roles(names)
    numeric = {name for role, name in roles.items() if role in NUMBER_ROLES or (numbered and role == "id")}
    columns, place = table.read(
        names, [float if name in numeric else str if name else None for name in names]
    )
    fields = {name: column for name, column in zip(names, columns, strict=True) if name}
    if "box" in roles:
        fields[roles["box"]] = _boxes_in(fields[roles["box"]], place)
    return fields, place


def _column_names(table: TextTable, usual: Sequence[str]) -> Sequence[str]:
    if not table.header:
        return usual
    where, names = f"{table.path}: line {table.start}", list(filter(None, table.header))
    if len(set(names)) < len(names):
        raise UserError(f"{where}: the header names {max(names, key=names.count)!r} twice")
    roles = find_roles(table.header)
    if not (missing := missing_field(roles)):
        # A first column without a name numbers the rows.
        filled = {at for row in table.sample for at, value in enumerate(row) if at and value}
        return [name or f"column {at + 1}" * (at in filled) for at, name in enumerate(table.header)]
    # Unknown names will do for the image and the score, but not for the box.
    if len(table.header) == len(usual) and all(
        roles.get(role) == name or (role in ("id", "score") and name not in roles.values())
        for role, name in zip(usual, table.header, strict=True)
    ):
        return usual
    raise UserError(f"{where}: the header must name the {missing}")


def _boxes_in(cells: NDArray[Any], place: Place) -> Floats:
    """Cells such as "[1, 2, 3, 4]", as pandas writes a column of lists."""
    boxes = [re.findall(r"[^\s,;\[\]()]+", cell) for cell in cells]
    try:
        return np.array(boxes, dtype=np.float64).reshape(len(boxes), 4)
    except ValueError:
        row = next(row for row, box in enumerate(boxes) if len(box) != 4 or not all(map(is_number, box)))
        raise UserError(f"{place(row)}: the box {cells[row][:60]!r} is not four numbers") from None


def _read(source: Source) -> Detections:
    table, usual = TextTable.of(source.path), list(XYWH_COLUMNS)
    if not table.header and table.width == len(usual) + 1:  # A column of words can only be the class.
        for column in np.flatnonzero(np.isnan(table.numbers()).all(axis=0)[1:])[:1].tolist():
            usual.insert(column + 1, "class")
    fields, place = read_fields(table, usual)
    return detections_from(fields, source, place)


def _recognises(source: Source) -> bool:
    if not source.start or source.start[0] in "<{[" or '": ' in source.start:
        return False
    table = TextTable.of(source.path)
    return bool(table.header) or any(sum(map(is_number, row)) >= 4 for row in table.sample)


FORMAT = Format(detections=Reader("detections as rows of text", _recognises, _read))
