"""Text files of one detection a row, as scripts and spreadsheets write them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reploss.datasets.structures import Detections, Floats, Place
from reploss.errors import UserError
from reploss.files import PathLike, read_text

XYWH_COLUMNS = ("id", "x", "y", "w", "h", "score")

_MAX_TITLE_LINES = 20
_SPELLINGS = {
    "id": "id image imageid img imgid imagename file filename frame frameid",
    "x": "x x1 xmin left bboxx",
    "y": "y y1 ymin top bboxy",
    "w": "w width bboxw bboxwidth",
    "h": "h height bboxh bboxheight",
    "x2": "x2 xmax right",
    "y2": "y2 ymax bottom",
    "score": "score conf confidence prob probability",
    "category": "category categoryid class classid",
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_COMPLETE = ({*XYWH_COLUMNS}, {"id", "x", "y", "x2", "y2", "score"})


@dataclass(frozen=True)
class Rows:
    """The columns of a file by role, and a way to name a row's line."""

    columns: dict[str, NDArray[Any]]
    place: Place

    @property
    def boxes(self) -> Floats:
        """x, y, w, h, also where the file gives corners."""
        x, y = self.columns["x"], self.columns["y"]
        if self.columns.keys() >= {"w", "h"}:
            return np.column_stack([x, y, self.columns["w"], self.columns["h"]])
        return np.column_stack([x, y, self.columns["x2"] - x, self.columns["y2"] - y])


def read_text_detections(path: PathLike) -> Detections:
    """Rows of image id, x, y, w, h, score. A header may name the columns in another order."""
    rows = read_rows(Path(path), XYWH_COLUMNS, text_ids=True)
    columns = rows.columns
    return Detections(columns["id"], rows.boxes, columns["score"], columns.get("category"), place=rows.place)


def read_rows(path: Path, usual: Sequence[str], *, text_ids: bool = False) -> Rows:
    """Read columns split by spaces, tabs, commas or semicolons, in the `usual` order or a header's."""
    text = read_text(path).replace('"', "")
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    semicolons = re.search(r"\d *; *-?\d", text[:10_000])
    spaced = text.replace(",", ".").replace(";", " ") if semicolons else text.replace(",", " ")
    lines = spaced.splitlines()
    start, roles = _find_header(path, text.splitlines()[:_MAX_TITLE_LINES] if lines else [], usual)
    body = lines[start:]

    def numbered() -> list[tuple[int, list[str]]]:
        split = ((number, line.partition("#")[0].split()) for number, line in enumerate(body, start + 1))
        return [(number, fields) for number, fields in split if fields]

    is_text = [not role or (role == "id" and text_ids) for role in roles]
    dtype = np.dtype([(str(column), object if flag else float) for column, flag in enumerate(is_text)])
    table = np.zeros(0, dtype)
    if any(line.partition("#")[0].strip() for line in body):
        try:
            table = np.loadtxt(body, dtype, ndmin=1)
        except ValueError as error:
            for number, fields in numbered():
                _check_row(f"{path}: line {number}", fields, roles, is_text)
            raise UserError(f"{path}: {error}") from None
    columns = {role: table[str(column)] for column, role in enumerate(roles) if role}
    return Rows(columns, lambda row: f"{path}: line {numbered()[row][0]}")


def _find_header(path: Path, lines: Sequence[str], usual: Sequence[str]) -> tuple[int, Sequence[str]]:
    """The line where rows start, past any title and header, and each column's role ("" if it has none)."""
    for index, line in enumerate(lines):
        names = [name.strip() for name in re.split(r"[,;\t]", line.strip("#% "))]
        names = list(filter(None, names)) if len(names) > 1 else names[0].split()
        numbers = sum(map(_is_number, names))
        if numbers >= len(usual) - 1:
            break
        if numbers or len(names) < len(usual):
            continue
        roles = [_ROLES.get(re.sub(r"\W|_", "", name.lower()), "") for name in names]
        named = list(filter(None, roles))
        if len(set(named)) == len(named) and any(complete <= set(named) for complete in _COMPLETE):
            return index + 1, roles
        if line.lstrip().startswith("#"):
            continue
        if len(roles) == len(usual) and all(role in ("", at) for role, at in zip(roles, usual, strict=True)):
            if named:
                return index + 1, usual
        elif len(named) > 1:
            raise UserError(f"{path}: line {index + 1}: the header must name the columns {', '.join(usual)}")
    return 0, usual


def _is_number(field: str) -> bool:
    try:
        float(field.replace(",", "."))
    except ValueError:
        return False
    return True


def _check_row(place: str, fields: Sequence[str], roles: Sequence[str], is_text: Sequence[bool]) -> None:
    if len(fields) != len(roles):
        hint = "; is the file cut short?" if len(fields) < len(roles) else ""
        expected = ", ".join(role or "other" for role in roles)
        raise UserError(f"{place}: {len(fields)} values, expected {len(roles)} ({expected}){hint}")
    for field, role, text in zip(fields, roles, is_text, strict=True):
        if not text and not _is_number(field):
            raise UserError(f"{place}: the {role} {field[:40]!r} is not a number")
