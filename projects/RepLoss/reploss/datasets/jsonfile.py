"""Typed JSON decoding, with errors that name the file and the place."""

from collections.abc import Sequence
from itertools import chain
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from reploss.datasets.arrays import MAX_COORDINATE, Floats
from reploss.errors import UserError

T = TypeVar("T")
Box = tuple[float, float, float, float]
NO_BOX: Box = (float("nan"),) * 4
Pixels = Annotated[int, msgspec.Meta(ge=0, le=int(MAX_COORDINATE))]


def box_array(boxes: Sequence[Box]) -> Floats:
    return np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)


def decode(text: str, kind: type[T], where: object) -> T:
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
