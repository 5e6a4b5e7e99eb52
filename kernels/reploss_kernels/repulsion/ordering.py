"""Packs each image's positives from left to right, so that a box's partners lie in one short run."""

import numpy as np
from numpy import ndarray

from ..cpu import lanes
from ..cpu.compiler import inlined, kernel
from ..cpu.lanes import WIDTH
from ..cpu.positives import list_positives

# Fields of the table [blocks, FIELDS, WIDTH]. A box and its proposal take four each.
BOX, PROPOSAL, TARGET, CLASS, ROW, PLACE, REACH, FIELDS = 0, 4, 8, 9, 10, 11, 12, 13
# Columns of the directory [B, 3].
FIRST_BLOCK, POSITIVES, BROKEN = range(3)
PADDING = -1  # The label of a ground truth without area.
BOXES_PER_STRIP = 4


@kernel
def order_positives(
    pred: ndarray, proposals: ndarray, truth: ndarray, target: ndarray, classes: ndarray
) -> tuple[ndarray, ndarray, ndarray, int]:
    """Returns the table, its directory, each ground truth's label, and the sweep's length.

    REACH is the number of the image's blocks that start left of a box's right edge.
    """
    images, num_truths, _ = truth.shape
    directory = np.zeros((images, 3), np.int64)
    rows = np.empty(target.size, np.uint32)
    blocks = listed = 0
    for image in range(images):
        count = list_positives(target[image], rows[listed:])
        directory[image, FIRST_BLOCK], directory[image, POSITIVES] = blocks, count
        blocks += -(-count // WIDTH)
        listed += count

    table = np.zeros((blocks, FIELDS, WIDTH), np.float32)
    labels = np.empty((images, num_truths), np.float32)
    scratch = np.empty((2, target.shape[1] + 2), np.uint32)
    listed = steps = 0
    for image in range(images):
        first, count = directory[image, FIRST_BLOCK], directory[image, POSITIVES]
        if count > 0:
            own_table = table[first : first - (-count // WIDTH)]
            left, right, finite = _survey(truth[image], classes[image], labels[image])
            boxes, own_rows = (pred[image], proposals[image]), rows[listed : listed + count]
            length, sound = _fill(
                own_table, *boxes, target[image], labels[image], own_rows, left, right, scratch
            )
            directory[image, BROKEN] = not (finite and sound)
            listed, steps = listed + count, steps + length
    return table, directory, labels, steps


@inlined
def _survey(truth: ndarray, classes: ndarray, labels: ndarray) -> tuple:
    """Labels the ground truths. Returns how far they extend, and whether all are finite."""
    left, right, finite = np.float32(np.inf), np.float32(-np.inf), True
    for index in range(len(truth)):
        for corner in range(4):
            finite &= abs(truth[index, corner]) < np.float32(np.inf)
        labels[index] = PADDING
        if truth[index, 2] > truth[index, 0] and truth[index, 3] > truth[index, 1]:
            left, right = min(left, truth[index, 0]), max(right, truth[index, 2])
            first = 0  # A class is named after its first box, since fp32 cannot tell large ids apart.
            while len(classes) and classes[first] != classes[index]:
                first += 1
            labels[index] = first
    return left, right, finite


@inlined
def _strip(x: float, left: float, per_pixel: float, last: float) -> np.uint32:
    """In range for any x, NaN included."""
    strip = (x - left) * per_pixel
    inside = strip if strip > np.float32(0) else np.float32(0)
    return np.uint32(inside if inside < last else last)


@inlined
def _fill(
    table: ndarray,
    pred: ndarray,
    proposals: ndarray,
    target: ndarray,
    labels: ndarray,
    rows: ndarray,
    left: float,
    right: float,
    scratch: ndarray,
) -> tuple[int, bool]:
    """A counting sort into vertical strips: the sweep needs no finer order, and this is linear.

    The strips span the ground truths, which no diverged prediction can stretch. Returns the
    sweep's length, and whether every positive is finite and has a target.
    """
    strips = len(rows) // BOXES_PER_STRIP + 1
    scale = left, np.float32(strips) / (right - left), np.float32(strips - 1)
    strip_of, ends = scratch[0], scratch[1, : strips + 1]
    ends.fill(0)
    for index in range(len(rows)):
        strip_of[index] = _strip(pred[rows[index], 0], *scale)
        ends[strip_of[index] + np.uint32(1)] += 1
    for strip in range(strips):
        ends[strip + 1] += ends[strip]

    sound = True
    for index in range(len(rows)):
        row, place = rows[index], ends[strip_of[index]]
        ends[strip_of[index]] += 1  # Each strip's start moves on until it is the strip's end.
        block, lane = lanes.locate(place)
        own = np.uintp(min(target[row], len(labels) - 1))
        sound &= (target[row] < len(labels)) & (labels[own] != PADDING)
        for corner in range(4):
            table[block, BOX + corner, lane] = pred[row, corner]
            table[block, PROPOSAL + corner, lane] = proposals[row, corner]
        table[block, TARGET, lane], table[block, CLASS, lane] = np.uint32(own), labels[own]
        table[block, ROW, lane], table[block, PLACE, lane] = row, place

    steps = 0
    for block in range(len(table)):
        for field in range(BOX, PROPOSAL + 4):
            sound &= not lanes.any_lane(lanes.not_finite(lanes.load(table, block, field)))
        for lane in range(min(WIDTH, len(rows) - block * WIDTH)):
            reach = (ends[_strip(table[block, BOX + 2, lane], *scale)] + WIDTH - 1) // WIDTH
            table[block, REACH, lane] = reach
            steps += max(reach - block, 0)
    return steps, sound
