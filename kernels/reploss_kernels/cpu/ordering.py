"""Packs each image's positives from left to right, so that a box's partners lie in one short run."""

import numpy as np
from numpy import ndarray

from .compiler import inlined, kernel
from .lanes import WIDTH
from .records import is_finite, list_positives

# Fields of the table [blocks, FIELDS, WIDTH]. A box and its proposal take four each.
BOX, PROPOSAL, TARGET, CLASS, ROW, PLACE, REACH, FIELDS = 0, 4, 8, 9, 10, 11, 12, 13
# Columns of the directory [B, 3].
FIRST_BLOCK, POSITIVES, BROKEN = range(3)


@kernel
def order_positives(
    pred: ndarray, proposals: ndarray, truth: ndarray, target: ndarray, classes: ndarray
) -> tuple[ndarray, ndarray, ndarray, int]:
    """Returns the table, its directory, each ground truth's class as fp32, and the sweep's length.

    REACH is the number of the image's blocks that start left of a box's right edge. A broken
    image keeps only ROW, so no NaN reaches the formulas.
    """
    images, num_truths, _ = truth.shape
    directory = np.empty((images, 3), np.int64)
    rows = np.empty(target.size + 1, np.uint32)
    blocks = listed = 0
    for image in range(images):
        count = list_positives(target[image], rows[listed:])
        directory[image, FIRST_BLOCK], directory[image, POSITIVES] = blocks, count
        blocks += -(-count // WIDTH)
        listed += count

    table = np.zeros((blocks, FIELDS, WIDTH), np.float32)
    labels = np.zeros((images, num_truths), np.float32)
    ends = np.empty(target.shape[1] + 1, np.uint32)
    listed = steps = 0
    for image in range(images):
        first, count = directory[image, FIRST_BLOCK], directory[image, POSITIVES]
        own_rows = rows[listed : listed + count]
        listed += count
        broken = count > 0 and _is_broken(pred, proposals, truth, target, image, own_rows)
        directory[image, BROKEN] = broken
        if broken:
            for place in range(count):
                table[first + place // WIDTH, ROW, place % WIDTH] = own_rows[place]
        elif count > 0:
            if len(classes):
                _relabel(classes[image], labels[image])
            boxes = pred[image], proposals[image], truth[image]
            steps += _fill(table[first:], *boxes, target[image], labels[image], own_rows, ends)
    return table, directory, labels, steps


@inlined
def _is_broken(
    pred: ndarray, proposals: ndarray, truth: ndarray, target: ndarray, image: int, rows: ndarray
) -> bool:
    sound = True
    for index in range(truth.shape[1]):
        sound &= is_finite(truth, image, index)
    for row in rows:
        own = target[image, row]
        if own >= truth.shape[1]:
            return True
        sound &= is_finite(pred, image, row) & is_finite(proposals, image, row)
        sound &= _has_area(truth[image], own)
    return not sound


@inlined
def _has_area(boxes: ndarray, index: int) -> bool:
    return (boxes[index, 2] > boxes[index, 0]) & (boxes[index, 3] > boxes[index, 1])


@inlined
def _relabel(classes: ndarray, labels: ndarray) -> None:
    """Names each class after its first box, since fp32 cannot tell large ids apart."""
    for index in range(len(classes)):
        first = 0
        while classes[first] != classes[index]:
            first += 1
        labels[index] = first


@inlined
def _strip(x: float, left: float, per_pixel: float, strips: int) -> int:
    return int(min(max((x - left) * per_pixel, 0.0), strips - 1.0))


@inlined
def _fill(
    table: ndarray,
    pred: ndarray,
    proposals: ndarray,
    truth: ndarray,
    target: ndarray,
    labels: ndarray,
    rows: ndarray,
    ends: ndarray,
) -> int:
    """A counting sort into vertical strips: the sweep needs no finer order, and this is linear."""
    left, right = np.inf, -np.inf  # From the ground truths, which no diverged prediction stretches.
    for index in range(len(truth)):
        if _has_area(truth, index):
            left, right = min(left, truth[index, 0]), max(right, truth[index, 2])
    strips = len(rows)
    per_pixel = strips / (right - left)

    for strip in range(strips + 1):
        ends[strip] = 0
    for row in rows:
        ends[_strip(pred[row, 0], left, per_pixel, strips) + 1] += 1
    for strip in range(strips):
        ends[strip + 1] += ends[strip]
    for row in rows:
        strip = _strip(pred[row, 0], left, per_pixel, strips)
        place = ends[strip]
        ends[strip] += 1  # Each strip's start moves on until it is the strip's end.
        block, lane = divmod(place, np.uint32(WIDTH))
        for corner in range(4):
            table[block, BOX + corner, lane] = pred[row, corner]
            table[block, PROPOSAL + corner, lane] = proposals[row, corner]
        table[block, TARGET, lane], table[block, CLASS, lane] = target[row], labels[target[row]]
        table[block, ROW, lane], table[block, PLACE, lane] = row, place

    steps = 0
    for place in range(len(rows)):
        block, lane = divmod(place, WIDTH)
        reach = (ends[_strip(table[block, BOX + 2, lane], left, per_pixel, strips)] + WIDTH - 1) // WIDTH
        table[block, REACH, lane] = reach
        steps += max(reach - block, 0)
    return steps
