"""Matching on the CPU. Sixteen boxes at a time meet only the ground truths that reach their bounds."""

import numpy as np
import torch
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import ndarray
from torch import Tensor

from ..checks import MAX_ROWS
from ..cpu import lanes
from ..cpu.compiler import inlined, kernel
from ..cpu.lanes import WIDTH
from ..cpu.overlaps import AREA, NOWHERE, bounds, get_box, intersection, iou, load_boxes, put_box, read_box

FIELDS = AREA + 1
RUN = 16  # Blocks that share one list of nearby ground truths.


def match(truth: Tensor, boxes: Tensor, regions: Tensor) -> tuple[Tensor, ...]:
    if len(truth) > MAX_ROWS:
        raise ValueError(f"truth has {len(truth):,} rows; the limit is {MAX_ROWS:,}")
    count = len(boxes)
    padded = -(-count // WIDTH) * WIDTH
    highest, coverage = np.empty(padded, np.float32), np.empty(padded, np.float32)
    results = highest, np.empty(padded, np.int64), np.zeros(padded, np.bool_), coverage
    _match(*(each.contiguous().numpy() for each in (truth, boxes, regions)), *results)
    return tuple(torch.from_numpy(each[:count]) for each in results)


@kernel
def _match(
    truth: ndarray,
    boxes: ndarray,
    regions: ndarray,
    highest: ndarray,
    index: ndarray,
    is_best: ndarray,
    coverage: ndarray,
) -> None:
    people, ignored = _table(truth), _table(regions)
    near_people, near_ignored = np.empty(len(truth), np.uint32), np.empty(len(regions), np.uint32)
    run, outline = np.empty((RUN, FIELDS, WIDTH), np.float32), np.empty((1, FIELDS, WIDTH), np.float32)
    winners = np.empty((RUN, 1, WIDTH), np.float32)
    # Each ground truth's highest IoU so far, and the last entry in a log of the blocks that reached it.
    record, latest = np.zeros(len(truth), np.float32), np.full(len(truth), -1)
    log, logged = np.empty((2 * len(truth) + RUN, 3), np.int64), 0
    for start in range(0, len(highest), RUN * WIDTH):
        blocks = min(RUN, (len(highest) - start) // WIDTH)
        _fill(run, boxes[start : start + RUN * WIDTH])
        for block in range(RUN):
            put_box(outline, block, bounds(load_boxes(run, block)))
        whole = bounds(load_boxes(outline, 0))
        best = highest[start : start + blocks * WIDTH].reshape(blocks, 1, WIDTH)
        covered = coverage[start : start + blocks * WIDTH].reshape(blocks, 1, WIDTH)
        best[:], covered[:], winners[:] = 0, 0, 0

        for person in near_people[: _near(people, whole, near_people)]:
            box = get_box(people, person)
            met = lanes.bits(intersection(outline, 0, box) > 0)
            if logged + RUN > len(log):
                log = np.concatenate((log, log))
            while met:
                block, met = trailing_zeros(met), met & (met - 1)
                overlap, before = iou(run, block, box), lanes.load(best, block, 0)
                lanes.store(best, block, 0, lanes.maximum(overlap, before))
                lanes.store(
                    winners, block, 0, lanes.where(overlap > before, person, lanes.load(winners, block, 0))
                )
                if lanes.any_lane((overlap >= record[person]) & (overlap > 0)):
                    most = lanes.largest(overlap)
                    log[logged, 0], log[logged, 1] = start + block * WIDTH, lanes.bits(overlap == most)
                    log[logged, 2] = latest[person] if most == record[person] else -1
                    record[person], latest[person] = most, logged
                    logged += 1
        for region in near_ignored[: _near(ignored, whole, near_ignored)]:
            box = get_box(ignored, region)
            met = lanes.bits(intersection(outline, 0, box) > 0)
            while met:
                block, met = trailing_zeros(met), met & (met - 1)
                shared, before = intersection(run, block, box), lanes.load(covered, block, 0)
                share = lanes.where(shared > 0, shared / lanes.load(run, block, AREA), 0)
                lanes.store(covered, block, 0, lanes.maximum(share, before))
        own, found = index[start : start + blocks * WIDTH], winners.reshape(-1)
        for place in range(len(own)):
            own[place] = np.int32(found[place])

    for entry in latest:
        while entry >= 0:
            for lane in range(WIDTH):
                is_best[log[entry, 0] + lane] |= (log[entry, 1] >> lane) & 1 == 1
            entry = log[entry, 2]


@inlined
def _table(boxes: ndarray) -> ndarray:
    table = np.empty((-(-len(boxes) // WIDTH), FIELDS, WIDTH), np.float32)
    _fill(table, boxes)
    return table


@kernel
def _fill(table: ndarray, boxes: ndarray) -> None:
    for place in range(len(table) * WIDTH):
        put_box(table, place, read_box(boxes, place) if place < len(boxes) else NOWHERE)


@inlined
def _near(table: ndarray, box: tuple, found: ndarray) -> int:
    """Lists the table's boxes that overlap `box`, in order. Returns their number."""
    count = 0
    for block in range(len(table)):
        met = lanes.bits(intersection(table, block, box) > 0)
        while met:
            found[count], met = block * WIDTH + trailing_zeros(met), met & (met - 1)
            count += 1
    return count
