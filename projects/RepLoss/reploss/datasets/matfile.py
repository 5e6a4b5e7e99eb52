"""A lazy reader for the MATLAB 5 files that CityPersons and Caltech are published in.

Caltech scores one frame in thirty. `scipy.io.loadmat` builds the other twenty-nine too, where this steps
over them by their stored length.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from reploss.datasets.arrays import Floats
from reploss.errors import UserError
from reploss.files import read_bytes

MAX_UNPACKED_BYTES = 2**28

_HEADER_BYTES = 128
_TAG = struct.Struct("<II").unpack_from
_COMPRESSED = 15
_CELL, _STRUCT, _CHAR = 1, 2, 4
_NUMERIC_CLASSES = range(6, 16)
_DTYPES = {1: "i1", 2: "u1", 3: "<i2", 4: "<u2", 5: "<i4", 6: "<u4", 7: "<f4", 9: "<f8", 12: "<i8", 13: "<u8"}
_UTF16_TYPES = (4, 17)


def _elements(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The type and content of each tagged element."""
    offset, end = 0, len(data)
    while offset < end:
        kind, size = _TAG(data, offset)
        if kind >> 16:  # Up to four bytes are stored inside the tag.
            yield kind & 0xFFFF, data[offset + 4 : offset + 4 + (kind >> 16)]
            offset += 8
            continue
        offset += 8
        if offset + size > end:
            raise ValueError("it is cut short")
        yield kind, data[offset : offset + size]
        offset += size if kind == _COMPRESSED else (size + 7) & ~7


def _require_count(count: int, shape: tuple[int, ...]) -> None:
    if count != math.prod(shape):
        raise ValueError(f"an array holds {count:,} values, but declares {math.prod(shape):,}")


class Matrix:
    """One MATLAB value. Each accessor raises `ValueError` if the value is of another kind."""

    def __init__(self, data: memoryview) -> None:
        self._data = data

    def _open(self, *classes: int) -> tuple[tuple[int, ...], Iterator[tuple[int, memoryview]]]:
        """The shape, and the elements that follow the name."""
        parts = _elements(self._data)
        header = [content for _, content in islice(parts, 3)]
        shape = tuple(header[1].cast("i")) if header else (0, 0)
        if not math.prod(shape):
            return shape, iter(())
        if header[0][0] not in classes:
            raise ValueError("a value is of an unexpected type")
        return shape, parts

    @property
    def name(self) -> str:
        return str(next(islice(_elements(self._data), 2, None))[1], "utf-8")

    def numbers(self) -> Floats:
        shape, parts = self._open(*_NUMERIC_CLASSES)
        for kind, content in parts:
            return np.frombuffer(content, _DTYPES[kind]).astype(np.float64).reshape(shape, order="F")
        return np.zeros((0, 0))

    def text(self) -> str:
        for kind, content in self._open(_CHAR)[1]:
            return str(content, "utf-16-le" if kind in _UTF16_TYPES else "utf-8")
        return ""

    def cells(self, start: int = 0, step: int = 1) -> list["Matrix"]:
        shape, parts = self._open(_CELL)
        cells = list(parts)
        _require_count(len(cells), shape)
        return [Matrix(content) for _, content in cells[start::step]]

    def records(self) -> list[dict[str, "Matrix"]]:
        """The entries of a struct array."""
        shape, elements = self._open(_STRUCT)
        parts = [content for _, content in elements]
        if not parts:
            return []
        width, packed, values = parts[0].cast("i")[0], bytes(parts[1]), parts[2:]
        names = [packed[at : at + width].split(b"\0")[0].decode() for at in range(0, len(packed), width)]
        _require_count(len(values), (len(names), *shape))
        return [
            dict(zip(names, map(Matrix, values[at : at + len(names)]), strict=True))
            for at in range(0, len(values), len(names))
        ]


@contextmanager
def open_mat(path: Path, expected: str) -> Iterator[dict[str, Matrix]]:
    """Yield the file's variables. A malformed value met inside the block becomes a `UserError`."""
    data = memoryview(read_bytes(path))
    if data[_HEADER_BYTES - 4 : _HEADER_BYTES] != b"\x00\x01IM":
        raise UserError(f"{path}: not a MATLAB 5 file (in MATLAB, save with -v7); expected {expected}")
    try:
        variables, room = {}, MAX_UNPACKED_BYTES
        for kind, content in _elements(data[_HEADER_BYTES:]):
            if kind == _COMPRESSED:
                inflater = zlib.decompressobj()
                unpacked = inflater.decompress(content, room + 1)
                room -= len(unpacked)
                if room < 0:
                    raise UserError(f"{path}: unpacks past the limit of {MAX_UNPACKED_BYTES >> 20} MiB")
                if not inflater.eof:
                    raise ValueError("it is cut short")
                content = next(_elements(memoryview(unpacked)))[1]
            variables[Matrix(content).name] = Matrix(content)
        yield variables
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{path}: cannot be read as {expected}: it has no {error}") from None
    except (ValueError, TypeError, IndexError, StopIteration, struct.error, zlib.error) as error:
        raise UserError(f"{path}: cannot be read as {expected}: {error}") from None
