"""Finds the pairs of boxes that overlap, across a whole data set at once."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reploss.datasets.arrays import stable_order
from reploss.datasets.structures import Bools, Floats, Ints
from reploss.errors import UserError

MAX_PAIRS = 500_000_000
"""How many pairs may be measured, which bounds the time."""
MAX_OVERLAPS, MAX_OVERLAPS_PER_BOX = 5_000_000, 10
"""How many may be kept, and how many more for each box, which bounds the memory."""
_PAIRS_AT_ONCE = 1 << 16  # Keeps the temporaries in the processor's cache.


@dataclass(frozen=True)
class Overlaps:
    """Pairs of a box and another box in its image, ordered by the other box."""

    box: Ints
    other: Ints
    iou: Floats
    covered: Floats
    """The share of the box's area that the other box covers."""

    def take(self, rows: Ints | Bools) -> "Overlaps":
        return Overlaps(self.box[rows], self.other[rows], self.iou[rows], self.covered[rows])


def find_overlaps(
    groups: Ints, boxes: Floats, other_groups: Ints, others: Floats, threshold: float, epsilon: float = 0.0
) -> Overlaps:
    """Every pair within one group (an image) where at least `threshold` > 0 of the box is covered.

    That includes every pair whose IoU reaches the threshold. A box that is half covered has its centre
    inside the other, so each other box need only visit a window of the boxes sorted by centre.
    """
    keys = _sort_keys(groups, boxes[:, 0] + boxes[:, 2] / 2)
    order = stable_order(keys)
    keys = keys[order]
    reach = np.ones(len(others))  # One pixel absorbs rounding.
    if threshold < 0.5 and len(boxes) and len(others):
        widest = np.zeros(max(groups.max(), other_groups.max()) + 1)
        np.maximum.at(widest, groups, boxes[:, 2])
        reach += (0.5 - threshold) * widest[other_groups]
    other_left, other_top, other_right, other_bottom, other_area = _edges(others)
    starts = np.searchsorted(keys, _sort_keys(other_groups, other_left - reach), "left")
    counts = np.searchsorted(keys, _sort_keys(other_groups, other_right + reach), "right") - starts
    ends = np.cumsum(counts)
    total = int(counts.sum())
    if total > MAX_PAIRS:
        raise UserError(f"{total:,} pairs of boxes lie above one another, past the limit of {MAX_PAIRS:,}")

    found, kept_so_far = [], 0
    limit = MAX_OVERLAPS + MAX_OVERLAPS_PER_BOX * (len(boxes) + len(others))
    cuts = np.searchsorted(ends, np.arange(_PAIRS_AT_ONCE, total, _PAIRS_AT_ONCE)).tolist()
    for first, last in pairwise([0, *cuts, len(others)]):
        window = counts[first:last]
        other = np.repeat(np.arange(first, last), window)
        box = np.arange(len(other)) + np.repeat(starts[first:last] - (np.cumsum(window) - window), window)
        # Only the boxes that these pairs need are gathered: a stretch of the sorted ones, if it is short.
        low, high = (int(box.min()), int(box.max()) + 1) if len(box) else (0, 0)
        rows, box = (
            (order[low:high], box - low) if high - low <= 2 * len(box) else (order[box], np.arange(len(box)))
        )
        left, top, right, bottom, area = _edges(boxes.take(rows, axis=0))
        height = np.minimum(bottom[box], other_bottom[other]) - np.maximum(top[box], other_top[other])
        near = np.flatnonzero(height > 0)
        box, other = box[near], other[near]
        width = np.minimum(right[box], other_right[other]) - np.maximum(left[box], other_left[other])
        shared = width * height[near]
        # A hair under the threshold: IoU can round above the covered share when the two are equal.
        kept = np.flatnonzero((shared > 0) & (shared >= threshold * (1 - 1e-9) * area[box]))
        if (kept_so_far := kept_so_far + len(kept)) > limit:
            raise UserError(
                f"boxes are piled on one another: more pairs overlap than the limit of {MAX_OVERLAPS:,} "
                f"and {MAX_OVERLAPS_PER_BOX} for each box"
            )
        box, other, shared = box[kept], other[kept], shared[kept]
        iou = shared / (area[box] + other_area[other] - shared + epsilon)
        found.append((rows[box], other, iou, shared / (area[box] + epsilon)))
    return Overlaps(*map(np.concatenate, zip(*found, strict=True)))


def _sort_keys(groups: Ints, x: Floats) -> Ints:
    return (groups << 28) + np.floor(x).astype(np.int64)  # Coordinates are limited to far fewer bits.


def _edges(boxes: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    x, y, width, height = np.ascontiguousarray(boxes.T)
    return x, y, x + width, y + height, width * height


def highest_neighbour_iou(groups: Ints, boxes: Floats, floor: float) -> Floats:
    """Each box's highest IoU with another of its group; exact wherever it reaches `floor`."""
    pairs = find_overlaps(groups, boxes, groups, boxes, floor)
    pairs = pairs.take(pairs.box != pairs.other)
    highest = np.zeros(len(boxes))
    np.maximum.at(highest, pairs.box, pairs.iou)
    return highest
