"""Text files of one detection a row, as scripts and spreadsheets write them."""

import csv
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
_SEPARATORS = (";", "\t", ",", None)  # None stands for any run of white space.
_FILLER = " \t,;"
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
_LABELS = ("label", "labels", "cls")  # The category, unless another column is.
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
        # Beside corners, a width and a height are often the image's.
        if self.columns.keys() >= {"x2", "y2"}:
            return np.column_stack([x, y, self.columns["x2"] - x, self.columns["y2"] - y])
        return np.column_stack([x, y, self.columns["w"], self.columns["h"]])


def read_text_detections(path: PathLike) -> Detections:
    """Rows of image id, x, y, w, h, score. A header may name the columns in another order."""
    rows = read_rows(Path(path), XYWH_COLUMNS, text_ids=True)
    columns = rows.columns
    return Detections(columns["id"], rows.boxes, columns["score"], columns.get("category"), place=rows.place)


def read_rows(path: Path, usual: Sequence[str], *, text_ids: bool = False) -> Rows:
    """Read columns split by spaces, tabs, commas or semicolons, in the `usual` order or a header's."""
    lines = read_text(path).splitlines()
    start, roles = _find_header(path, lines[:_MAX_TITLE_LINES], usual)
    numbers = [at + 1 for at in range(start, len(lines)) if lines[at].lstrip(_FILLER)[:1] not in ("", "#")]
    body = [lines[number - 1] for number in numbers]
    if body and not start:  # fprintf often leaves a separator at the end of each row.
        body = [line.strip().rstrip(_FILLER) for line in body]
    is_text = [not role or (role == "id" and text_ids) for role in roles]
    dtype = np.dtype([(str(column), object if flag else float) for column, flag in enumerate(is_text)])
    table = np.zeros(0, dtype)
    if body:
        separator = next((each for each in _SEPARATORS if len(_split(body[0], each)) >= len(roles)), ",")
        if len(_split(body[0], separator)) < len(roles):  # Commas and spaces are mixed.
            body, separator = [line.replace(",", " ") for line in body], None
        elif separator in (";", "\t"):  # There, a comma in a number is the decimal mark.
            body = [_with_decimal_points(line, separator, is_text) if "," in line else line for line in body]
        try:
            table = np.loadtxt(body, dtype, comments=None, delimiter=separator, ndmin=1, quotechar='"')
        except ValueError as error:
            for number, line in zip(numbers, body, strict=True):
                _check_row(f"{path}: line {number}", _split(line, separator), roles, is_text)
            raise UserError(f"{path}: {error}") from None
    columns = {role: table[str(column)] for column, role in enumerate(roles) if role}
    return Rows(columns, lambda row: f"{path}: line {numbers[row]}")


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    return [
        field.strip() for field in next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator), [])
    ]


def _with_decimal_points(line: str, separator: str, is_text: Sequence[bool]) -> str:
    first, found, rest = line.partition(separator)
    return (first if is_text[0] else first.replace(",", ".")) + found + rest.replace(",", ".")


def _find_header(path: Path, lines: Sequence[str], usual: Sequence[str]) -> tuple[int, Sequence[str]]:
    """The line where rows start, past any title and header, and each column's role ("" if it has none)."""
    for index, line in enumerate(lines):
        if sum(map(_is_number, re.split(r'[\s,;"]+', line))) >= len(usual) - 1:
            break
        splits = (_split(line.lstrip("#% "), separator) for separator in _SEPARATORS)
        names = next((names for names in splits if len(names) >= len(usual)), [])
        if any(map(_is_number, names)):
            continue
        words = [re.sub(r"\W|_", "", name.lower()) for name in names]
        roles = [_ROLES.get(word, "") for word in words]
        if "category" not in roles:
            roles = ["category" if word in _LABELS else role for word, role in zip(words, roles, strict=True)]
        named = list(filter(None, roles))
        if len(set(named)) == len(named) and any(complete <= set(named) for complete in _COMPLETE):
            return index + 1, roles
        if len(named) < 2 or line.lstrip().startswith("#"):
            continue
        # Unknown names will do for the image and the score, but not for the box: cx is not x.
        if len(roles) == len(usual) and all(
            role == wanted or (not role and wanted in ("id", "score"))
            for role, wanted in zip(roles, usual, strict=True)
        ):
            return index + 1, usual
        raise UserError(f"{path}: line {index + 1}: the header must name the columns {', '.join(usual)}")
    return 0, usual


def _is_number(field: str) -> bool:
    try:
        float(field)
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
