"""Turns lists, arrays and tensors into checked columns, and boxes of any form into x, y, w, h."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from reploss.errors import UserError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Place = Callable[[int], str]
"""Says where a row came from, such as "dt.txt: line 7", for error messages."""

MAX_COORDINATE = 1e7
LARGEST_SHARE = 2  # A full-body box can be larger than its image.
BOX_FORMATS = {
    "xywh": "left, top, width and height",
    "xyxy": "corners (x1, y1, x2, y2)",
    "cxcywh": "centre, width and height",
}


def as_array(name: str, values: Any, dtype: Any = None) -> NDArray[Any]:
    """Also takes tensors, of any type and on any device, without importing torch."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values  # NumPy has no bfloat16.
    elif isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        values = [as_array(name, value) for value in values]
    try:
        return np.asarray(values, dtype=dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise UserError(f"{name} cannot be read as an array: {error}") from None


def as_column(name: str, values: ArrayLike, rows: int, dtype: Any = None) -> NDArray[Any]:
    column = as_array(name, values, dtype)
    if column.shape != (rows,):
        raise UserError(f"{name} must have shape [{rows}], not {list(column.shape)}")
    return column


def to_xywh(boxes: Floats, box_format: str) -> Floats:
    if box_format not in BOX_FORMATS:
        raise UserError(f"unknown box format {box_format!r}; choose from {', '.join(BOX_FORMATS)}")
    if box_format == "xywh":
        return boxes
    first, second = boxes[:, :2], boxes[:, 2:]
    with np.errstate(all="ignore"):  # Absurd boxes are refused by name afterwards.
        return np.hstack([first, second - first] if box_format == "xyxy" else [first - second / 2, second])


def from_xywh(boxes: Floats, box_format: str) -> Floats:
    corner, size = boxes[:, :2], boxes[:, 2:]
    if box_format == "xywh":
        return boxes
    return np.hstack([corner, corner + size] if box_format == "xyxy" else [corner + size / 2, size])


def as_boxes(values: ArrayLike, place: Place, box_format: str = "xywh") -> Floats:
    """`values` as [N, 4] float64 x, y, w, h, refusing NaN, negative sizes and absurd coordinates."""
    given = as_array("boxes", values, np.float64)
    if given.size == 0:
        given = given.reshape(0, 4)
    if given.ndim != 2 or given.shape[1] != 4:
        raise UserError(f"boxes must have shape [N, 4], not {list(given.shape)}")
    boxes = to_xywh(given, box_format)
    in_range = boxes.min(initial=0) >= -MAX_COORDINATE and boxes.max(initial=0) <= MAX_COORDINATE
    if in_range and min(boxes[:, 2].min(initial=0), boxes[:, 3].min(initial=0)) >= 0:
        return boxes
    for bad, cause in (
        (~np.isfinite(given), "is not finite"),
        (boxes[:, 2:] < 0, f"has a negative width or height, read as {BOX_FORMATS[box_format]}"),
        (np.abs(boxes) > MAX_COORDINATE, f"is past the limit of {MAX_COORDINATE:,.0f} pixels"),
    ):
        if bad.any():
            row = int(bad.any(axis=1).argmax())
            raise UserError(f"{place(row)}: the box {given[row].tolist()} {cause}")
    return boxes


def whole_numbers(values: Floats | Ints, name: str, place: Place) -> Ints:
    """Floats such as 1.000000 as integers, refusing any with a fraction."""
    if values.dtype.kind == "f":
        bad = ~(np.abs(values) <= 2**53) | (values != np.round(values))
        if bad.any():
            row = int(bad.argmax())
            raise UserError(f"{place(row)}: the {name} {values[row]} is not a whole number below 2**53")
    return values.astype(np.int64)


def are_shares(boxes: Floats) -> bool:
    """Whether the boxes are shares of their image, where pixels belong."""
    return bool(0 < boxes.max(initial=0) <= LARGEST_SHARE and (boxes % 1).any())


def are_corners(boxes: Floats, image_widths: Ints) -> bool:
    """Whether what should be widths and heights are plainly right and bottom edges. Widths may be 0."""
    x, y, width, height = boxes.T
    if len(x) < 4 or (width < x).any() or (height < y).any():
        return False
    # Large objects also have w > x and h > y. But they stay inside their image, and would pass that test
    # with one another's sizes too.
    if len(x) >= 8 and np.mean((image_widths > 0) & (x + width > 1.1 * image_widths)) > 0.25:
        return True
    # So do portraits, whose photographs may be too unlike in size for that.
    if (x + width <= image_widths + 1).all() or max(np.mean(2 * x > width), np.mean(2 * y > height)) < 0.25:
        return False
    by_chance = [np.sort(near).searchsorted(far, "right") / len(x) for near, far in ((x, width), (y, height))]
    return bool((np.mean(by_chance[0]) * np.mean(by_chance[1])) ** len(x) < 1e-3)


def stable_order(keys: Ints | Floats) -> Ints:
    """A stable argsort, several times faster than NumPy's: it sorts each key's first bits with its row."""
    if not len(keys):
        return np.zeros(0, dtype=np.int64)
    if keys.dtype.kind == "f":
        bits = (keys + 0.0).view(np.int64)  # Adding 0 makes -0 a 0.
        bits ^= (bits >> 63) & (2**63 - 1)  # Now they order as the floats do.
    else:
        bits = keys.astype(np.int64)
    row_bits = len(keys).bit_length()
    dropped = max(max(int(bits.max()), -int(bits.min()) - 1).bit_length() + row_bits - 63, 0)
    bits >>= dropped
    bits <<= row_bits
    bits += np.arange(len(keys))
    bits.sort()
    bits &= (1 << row_bits) - 1
    if dropped and ((ordered := keys[bits])[1:] < ordered[:-1]).any():
        return bits[np.argsort(ordered, kind="stable")]  # This sort is quick on what is nearly in order.
    return bits


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values starts."""
    starts = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return np.flatnonzero(starts)


def runs_of(values: NDArray[Any]) -> tuple[Ints, Ints]:
    """Each run's start and length. Rows come image by image, so one look-up serves a whole run."""
    starts = run_starts(values)
    return starts, np.diff(starts, append=len(values))


def distinct(values: NDArray[Any]) -> NDArray[Any]:
    """As `np.unique`, which would spend longer importing `numpy.ma` than a benchmark takes to score."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]
