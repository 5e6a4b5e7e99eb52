"""Overlaps of sixteen boxes at a time, rounded step by step as PyTorch's and torchvision's are.

A block's first five fields are x1, y1, x2, y2 and the area. A box that can overlap nothing (it is
empty, inverted or not finite) is held as NOWHERE, so no NaN reaches a comparison.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from . import lanes
from .compiler import inlined

LEFT, TOP, RIGHT, BOTTOM, AREA = range(5)
FAR = np.float32(np.inf)
NOWHERE = (FAR, FAR, -FAR, -FAR, np.float32(0))


@inlined
def read_box(boxes: ndarray, row: int) -> tuple:
    at = np.uintp(row)
    left, top, right, bottom = boxes[at, 0], boxes[at, 1], boxes[at, 2], boxes[at, 3]
    area = (right - left) * (bottom - top)
    return (left, top, right, bottom, area) if (right > left) & (area > 0) & (area < FAR) else NOWHERE


@inlined
def put_box(table: ndarray, place: int, box: tuple) -> None:
    block, lane = lanes.locate(place)
    table[block, LEFT, lane], table[block, TOP, lane], table[block, RIGHT, lane] = box[:3]
    table[block, BOTTOM, lane], table[block, AREA, lane] = box[3:]


@inlined
def get_box(table: ndarray, place: int) -> tuple:
    block, lane = lanes.locate(place)
    return (
        table[block, LEFT, lane],
        table[block, TOP, lane],
        table[block, RIGHT, lane],
        table[block, BOTTOM, lane],
        table[block, AREA, lane],
    )


@inlined
def load_boxes(table: ndarray, block: int) -> tuple:
    return (
        lanes.load(table, block, LEFT),
        lanes.load(table, block, TOP),
        lanes.load(table, block, RIGHT),
        lanes.load(table, block, BOTTOM),
        lanes.load(table, block, AREA),
    )


@inlined
def bounds(boxes: tuple) -> tuple:
    """The box around a block's boxes. Its area is left out."""
    left, top, right, bottom, _ = boxes
    return (
        lanes.smallest(left),
        lanes.smallest(top),
        lanes.largest(right),
        lanes.largest(bottom),
        np.float32(0),
    )


@inlined
def intersection(table: ndarray, block: int, box: tuple) -> Any:
    left, top, right, bottom, _ = load_boxes(table, block)
    width = lanes.minimum(right, box[RIGHT]) - lanes.maximum(left, box[LEFT])
    height = lanes.minimum(bottom, box[BOTTOM]) - lanes.maximum(top, box[TOP])
    return lanes.mul_rn(lanes.maximum(width, 0), lanes.maximum(height, 0))


@inlined
def iou(table: ndarray, block: int, box: tuple) -> Any:
    """`box` must not be NOWHERE."""
    shared = intersection(table, block, box)
    return shared / (lanes.load(table, block, AREA) + box[AREA] - shared)
