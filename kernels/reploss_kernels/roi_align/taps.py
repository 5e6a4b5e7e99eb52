"""Turns a box's samples into taps: the rows, or columns, that each bin reads, with their weights.

Bilinear sampling is separable, so a bin is a sum over its row taps times its column taps. Samples
that share a cell share a tap, and all channels share them all.
"""

import numpy as np
from numpy import ndarray

from ..cpu.compiler import inlined, kernel
from .reference import REACH

Y, X = 0, 1


@inlined
def new_taps(size: tuple, height: int, width: int) -> tuple[ndarray, ndarray, ndarray]:
    """[axis, bin] the number of taps, then [axis, bin, tap] their cells and their weights."""
    shape = 2, max(size), max(height, width)
    return np.empty(shape[:2], np.int64), np.empty(shape, np.int64), np.empty(shape, np.float32)


@kernel
def find_taps(rois: ndarray, row: int, sampling: tuple, height: int, width: int, taps: tuple) -> bool:
    """Returns whether the box is within reach. Each step rounds as torchvision's does."""
    scale, size, ratio, aligned = sampling
    counts, cells, weights = taps
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    for axis in (Y, X):
        length, bins = (height, width)[axis], size[axis]
        low, high = rois[row, 2 - axis] * scale, rois[row, 4 - axis] * scale
        if not (-REACH <= low <= length + REACH and -REACH <= high <= length + REACH):
            return False
        if aligned:
            low, high = low - half, high - half
        side = (high - low if aligned else max(high - low, one)) / np.float32(bins)
        samples = ratio if ratio > 0 else int(np.ceil(side))
        share = one / np.float32(samples)
        for place in range(bins):
            count, start = 0, low + np.float32(place) * side
            for step in range(samples):
                sample = step if side >= zero else samples - 1 - step  # So that the cells never fall.
                position = start + (np.float32(sample) + half) * side / np.float32(samples)
                if position < -one or position > np.float32(length):
                    continue
                position = min(max(position, zero), np.float32(length - 1))
                below = min(int(position), length - 1)
                beyond = position - np.float32(below)
                for cell, weight in ((below, one - beyond), (min(below + 1, length - 1), beyond)):
                    back = cells[axis, place, count - 1] - cell if count else -1
                    if back >= 0:
                        weights[axis, place, count - 1 - back] += weight * share
                    else:
                        cells[axis, place, count], weights[axis, place, count] = cell, weight * share
                        count += 1
            counts[axis, place] = count
    return True


@inlined
def extent(taps: tuple, axis: int, size: tuple) -> tuple[int, int]:
    """The first cell that is read, and the one after the last. They cross if none is."""
    counts, cells, _ = taps
    first, end = cells.shape[2], 0
    for place in range(size[axis]):
        if counts[axis, place]:
            first = min(first, cells[axis, place, 0])
            end = max(end, cells[axis, place, counts[axis, place] - 1] + 1)
    return first, end
