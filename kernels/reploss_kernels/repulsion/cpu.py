"""Repulsion Loss on the CPU: order the positives, sweep them in parts, and add the parts up."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from ..checks import check_targets_exist
from ..cpu import lanes
from ..cpu.compiler import formulas, kernel
from ..cpu.lanes import WIDTH
from ..cpu.tensors import (
    FIRST_TERM,
    LAST_TERM,
    address_of,
    as_fp32,
    destination_of,
    floats,
    image_scale,
    longs,
    write_term,
)
from ..cpu.threads import run_parts
from ..outputs import new_outputs
from .ordering import BROKEN, FIRST_BLOCK, POSITIVES, ROW, order_positives
from .records import backward, begin_records, saved_width
from .sweep import load_box, store_box, sweep

__all__ = ["backward", "forward", "saved_width"]

# A part is worth waking a thread for. The split depends on the input alone, so the order of every
# sum, and with it each bit of the result, is the same on any number of threads.
STEPS_PER_PART = 12_000
MAX_PARTS = 16


def forward(
    pred: Tensor,
    truth: Tensor,
    target: Tensor,
    proposals: Tensor | None,
    classes: Tensor | None,
    sigma_gt: float,
    sigma_box: float,
    weights: Tensor | None,
    reduction: str,
) -> tuple[Tensor, ...]:
    pred = as_fp32(pred)
    images, rows, _ = pred.shape
    outputs = new_outputs(pred, 2, saved_width(rows), reduction)
    destination = destination_of(outputs, weights, reduction)
    addresses = (
        pred.data_ptr(),
        address_of(proposals),
        truth.data_ptr(),
        target.data_ptr(),
        address_of(classes),
    )
    sizes = images, rows, truth.shape[1]
    broken, job = _begin(addresses, sizes, STEPS_PER_PART, sigma_gt, sigma_box, destination)
    if job is not None:
        table, directory, _, _, gradients, sums = job
        run_parts(sweep, len(sums), *job, sigma_gt, sigma_box)
        broken = _finish(table, directory, gradients, sums, destination)
    if broken:
        check_targets_exist(target, truth.shape[1], truth)
    return outputs


@kernel
def _begin(
    addresses: tuple, sizes: tuple, steps_per_part: int, sigma_gt: float, sigma_box: float, destination: tuple
) -> tuple[bool, tuple | None]:
    """Finishes a small job and says whether an image is broken. A large one is returned, for threads."""
    pred_at, proposals_at, truth_at, target_at, classes_at = addresses
    images, rows, truths = sizes
    truth = floats(truth_at, images, truths, 4)
    table, directory, labels, steps = order_positives(
        floats(pred_at, images, rows, 4),
        floats(proposals_at if proposals_at else pred_at, images, rows, 4),
        truth,
        longs(target_at, images, rows),
        longs(classes_at, images, truths if classes_at else 0),
    )
    parts = 1
    while parts < MAX_PARTS and steps >= 2 * parts * steps_per_part:
        parts *= 2
    gradients = np.empty((parts + 1, len(table), 4, WIDTH), np.float32)  # RepBox by part, then RepGT.
    sums = np.zeros((parts, images, 3))
    if parts > 1:
        return False, (table, directory, truth, labels, gradients, sums)
    sweep(np.int64(0), np.int64(1), table, directory, truth, labels, gradients, sums, sigma_gt, sigma_box)
    return _finish(table, directory, gradients, sums, destination), None


@kernel
def _finish(
    table: ndarray, directory: ndarray, gradients: ndarray, sums: ndarray, destination: tuple
) -> bool:
    """Adds up the parts and writes the outputs. Returns whether any image is broken."""
    parts, images, _ = sums.shape
    by_box, by_truth = gradients[0], gradients[parts]
    for part in range(1, parts):
        addend = gradients[part]
        for index in range(len(table)):
            store_box(by_box, index, formulas.add(load_box(by_box, index, 0), load_box(addend, index, 0)))

    any_broken = False
    for image in range(images):
        first, count = directory[image, FIRST_BLOCK], directory[image, POSITIVES]
        gt_sum = box_sum = pairs = 0.0
        for part in range(parts):
            gt_sum += sums[part, image, 0]
            box_sum += sums[part, image, 1]
            pairs += sums[part, image, 2]
        broken = directory[image, BROKEN] != 0
        any_broken |= broken
        scale = image_scale(destination, image, broken)
        gt_scale, box_scale = np.float32(scale / max(count, 1)), np.float32(scale / max(pairs, 1))
        write_term(destination, destination[FIRST_TERM], image, gt_sum * gt_scale)
        write_term(destination, destination[LAST_TERM], image, box_sum * box_scale)

        records = begin_records(destination, image, count)
        for place in range(count):
            block, lane = lanes.locate(first * WIDTH + place)
            records[place, 0] = table[block, ROW, lane]
            for corner in range(4):
                records[place, 1 + corner] = by_truth[block, corner, lane] * gt_scale
                records[place, 5 + corner] = by_box[block, corner, lane] * box_scale
    return any_broken
