"""Typed JSON decoding, with errors that name the file and the place."""

import codecs
import re
from collections.abc import Buffer, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import MAX_COORDINATE, Floats
from reploss.errors import UserError
from reploss.files import as_text

Box = tuple[float, float, float, float]
NO_BOX: Box = (float("nan"),) * 4
Pixels = Annotated[int, msgspec.Meta(ge=0, le=int(MAX_COORDINATE))]

_PIECE = 2**16
_FIRST_KEY = re.compile(rb'{\s*"\w*"')
_PACKED_BOX = np.dtype([("tag", "u1"), ("numbers", [("tag", "u1"), ("value", ">f8")], 4)])  # In MessagePack


def box_array(boxes: Sequence[Box]) -> Floats:
    """Packed by msgspec and viewed by NumPy, which is over twice as fast as a walk through the tuples."""
    packed = msgspec.msgpack.encode(boxes)
    start = len(packed) - len(boxes) * _PACKED_BOX.itemsize
    return np.frombuffer(packed, _PACKED_BOX, offset=start)["numbers"]["value"].astype(np.float64)


def id_array(values: Sequence[int | str]) -> NDArray[Any]:
    """Integers, or the values as they are if some are text or too large."""
    if str not in set(map(type, values)):
        with suppress(OverflowError):
            return np.fromiter(values, np.int64, len(values))
    return np.array(values, dtype=object)


def decode_columns(
    data: Buffer, row: Any, where: object, columns: Callable[[list[Any]], Mapping[str, NDArray[Any]]]
) -> dict[str, NDArray[Any]]:
    """The `columns` of a JSON list of `row`s, in UTF-8.

    It is decoded piece by piece, so that its objects stay in the processor's cache and never fill memory.
    A cut inside a string or an object leaves a piece that is not JSON, and then the whole is decoded.
    """
    decoder = msgspec.json.Decoder(list[row], strict=False)
    try:
        parts = [columns(decoder.decode(piece)) for piece in _pieces(memoryview(data))]
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        parts = [columns(decode(as_text(data, where), list[row], where))]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _pieces(data: memoryview) -> Iterator[bytes]:
    first_key = _FIRST_KEY.search(data, 0, _PIECE)
    between_rows = re.compile(rb"}\s*,\s*(?=%b)" % re.escape(first_key[0] if first_key else b"{"))
    start, opening = 3 * (data[:3] == codecs.BOM_UTF8), b""
    while cut := between_rows.search(data, start + _PIECE):
        yield b"".join((opening, data[start : cut.start()], b"}]"))
        start, opening = cut.end(), b"["
    yield opening + data[start:]


def decode[T](text: str, kind: type[T], where: object) -> T:
    """`text` as `kind`. Numbers may be written as 1.0 or "1"."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except RecursionError:
        raise UserError(f"{where}: the JSON is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise UserError(f"{where}: {error}") from None
    except msgspec.DecodeError as error:
        raise UserError(f"{where}: {error}{_context(text, error)}") from None


def _context(text: str, error: Exception) -> str:
    """Quote what stands at the byte that msgspec names: most often a NaN, which JSON does not allow."""
    offset = str(error).rpartition("(byte ")[2].rstrip(")")
    if not offset.isdigit():
        return f" after {len(text):,} characters"
    data, at = text.encode(), int(offset)
    line = data.count(b"\n", 0, at) + 1
    on_line = f" on line {line}" if line > 1 else ""
    return f",{on_line} at {data[at : at + 20].decode(errors='replace')!r}"
