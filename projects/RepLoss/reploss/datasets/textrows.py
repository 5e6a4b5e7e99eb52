"""Text files of one record a row, as scripts and spreadsheets write them."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import Floats, Place
from reploss.datasets.fields import find_roles, is_number
from reploss.errors import UserError
from reploss.files import read_bytes, read_start, read_text

_MAX_TITLE_LINES = 20
_SAMPLE_ROWS = 30
_FEWEST_NUMBERS = 5  # A box, and a score or a class.
_SEPARATORS = (";", "\t", ",", None)  # None stands for any run of white space.
_TYPES: dict[type | None, str] = {float: "f8", str: "O", None: "U1"}
_FILLER = " \t,;"
_DELIMITERS = re.compile(r"""[\s,;"'\[\]()]+""")


@dataclass(frozen=True)
class TextTable:
    """How a file lays out its rows, as its first lines show."""

    path: Path
    start: int
    """The index of the line where rows start, past any title and header."""
    header: list[str] | None
    separator: str | None
    mixes_commas: bool
    """Both commas and spaces part the values."""
    sample: list[list[str]]
    """The values of the first rows."""

    @classmethod
    def of(cls, path: Path) -> "TextTable":
        """Columns may be split by spaces, tabs, commas or semicolons."""
        lines = read_start(path).splitlines()
        start, header = 0, None
        for index, line in enumerate(lines[:_MAX_TITLE_LINES]):
            if is_row(line) and sum(map(is_number, _DELIMITERS.split(line))) >= _FEWEST_NUMBERS:
                start = index if all(_is_title(above, line) for above in lines[:index]) else 0
                break
            if names := _as_header(line):
                start, header = index + 1, names
                break
        rows = [line.strip(" ") for line in islice(filter(is_row, lines[start:]), _SAMPLE_ROWS)]
        rows = rows if header else [row.strip().rstrip(_FILLER) for row in rows]
        fewest = len(header) if header else _FEWEST_NUMBERS + 1
        fitting = (each for each in _SEPARATORS if rows and len(_split(rows[0], each)) >= fewest)
        separator = next(fitting, "")
        mixes_commas = separator == ""
        separator = separator or None
        sample = [_split(row.replace(",", " ") if mixes_commas else row, separator) for row in rows]
        return cls(path, start, header, separator, mixes_commas, sample)

    @property
    def width(self) -> int:
        return len(self.header or (self.sample[0] if self.sample else ()))

    def numbers(self) -> Floats:
        """[rows, width] The first rows, with NaN for what is no finite number."""
        rows = [[value.replace(",", ".") for value in row] for row in self.sample if len(row) == self.width]
        values = [float(value) if is_number(value) else np.nan for row in rows for value in row]
        return np.where(np.isfinite(values), values, np.nan).reshape(len(rows), self.width)

    def read(self, names: Sequence[str], kinds: Sequence[type | None]) -> tuple[list[NDArray[Any]], Place]:
        """Each column as `float` or `str`, or unread for None, and a way to name a row's line.

        A `float` column of whole numbers may come as integers.
        """

        @cache
        def rows_by_line() -> dict[int, str]:
            lines = enumerate(read_text(self.path).splitlines(), 1)
            return {number: line for number, line in islice(lines, self.start, None) if is_row(line)}

        def place(row: int) -> str:
            return f"{self.path}: line {next(islice(rows_by_line(), row, None))}"

        types = [_TYPES[kind] for kind in kinds]
        table = None if self.sample else np.zeros(0, [("", each) for each in types])
        if table is None and not self.mixes_commas and b"#" not in read_bytes(self.path):
            with suppress(ValueError):  # Most files need no tidying, and integers parse faster.
                table = self._load(self.path.absolute(), self._with_integers(types), self.start)
        if table is None:
            rows = [self._tidied(line, kinds) for line in rows_by_line().values()]
            try:
                table = self._load(rows, types)
            except ValueError as error:
                for number, row in zip(rows_by_line(), rows, strict=True):
                    _check_row(f"{self.path}: line {number}", _split(row, self.separator), names, kinds)
                raise UserError(f"{self.path}: {error}") from None
        return [table[f"f{at}"] for at in range(len(kinds))], place

    def _load(self, lines: Path | Sequence[str], types: Sequence[str], start: int = 0) -> NDArray[Any]:
        dtype = np.dtype([("", each) for each in types])
        return np.loadtxt(
            lines,
            dtype,
            skiprows=start,
            encoding="utf-8-sig",
            comments=None,
            delimiter=self.separator,
            ndmin=1,
            quotechar='"',
        )

    def _with_integers(self, types: Sequence[str]) -> list[str]:
        """Only where many rows had no fraction, and not for values such as 0 and 1 that may soon have one."""
        columns = zip(*self.sample, strict=False)
        whole = [all(value.isdigit() for value in each) and set(each) - {"0", "1"} for each in columns]
        return ["i8" if each == "f8" and yes else each for each, yes in zip(types, whole, strict=True)]

    def _tidied(self, line: str, kinds: Sequence[type | None]) -> str:
        if not self.header:  # fprintf often leaves a separator at the end of each row.
            line = line.strip().rstrip(_FILLER)
        if self.mixes_commas:
            return line.replace(",", " ")
        # Beside another separator, a comma in a number is the decimal mark.
        if self.separator and "," in line and self.separator != ",":
            values = _split(line, self.separator)
            values[: len(kinds)] = [
                value.replace(",", ".") if kind is float else value
                for value, kind in zip(values, kinds, strict=False)
            ]
            return self.separator.join('"' + value.replace('"', '""') + '"' for value in values)
        return line


def is_row(line: str) -> bool:
    """Whether a line is neither blank nor a comment."""
    return line.lstrip(_FILLER)[:1] not in ("", "#")


def _is_title(line: str, row: str) -> bool:
    """Whether a line above the first row is neither a damaged row nor a header that was not understood."""
    words = _DELIMITERS.split(line.strip(_FILLER))
    is_prose = sum(map(is_number, words)) < 2 and not is_number(words[0])
    separator = next((each for each in _SEPARATORS if each and each in row), None)
    return not is_row(line) or (is_prose and len(_split(line.strip(_FILLER), separator)) < _FEWEST_NUMBERS)


def _split(line: str, separator: str | None) -> list[str]:
    if separator is None:
        return line.split()
    if '"' not in line:
        return list(map(str.strip, line.split(separator)))
    line = line[: csv.field_size_limit()].replace("\0", "")
    return [field.strip() for field in next(csv.reader([line], delimiter=separator), [])]


def _as_header(line: str) -> list[str] | None:
    """A line's names, if it names columns and is no title or comment."""
    for separator in _SEPARATORS:
        names = _split(line.lstrip("#% "), separator)
        if len(names) >= 3 and not any(map(is_number, names)):
            roles = find_roles(names)
            if len(roles) >= (3 if line.lstrip().startswith("#") or len(names) < 6 else 2):
                return names
    return None


def _check_row(place: str, fields: Sequence[str], names: Sequence[str], kinds: Sequence[type | None]) -> None:
    if len(fields) != len(names):
        hint = "is the file cut short?" if len(fields) < len(names) else "a header can name more columns"
        expected = ", ".join(name or "other" for name in names)
        raise UserError(f"{place}: {len(fields)} values, expected {len(names)} ({expected}); {hint}")
    for field, name, kind in zip(fields, names, kinds, strict=True):
        if kind is float and not is_number(field):
            raise UserError(f"{place}: the {name} {field[:40]!r} is not a number")
