"""RepGT and RepBox on the CPU: a left-to-right sweep that meets each nearby pair once."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..checks import check_targets_exist
from ..formulas import Box
from . import lanes
from .compiler import formulas, inlined, kernel
from .lanes import WIDTH
from .ordering import (
    BOX,
    BROKEN,
    CLASS,
    FIRST_BLOCK,
    PLACE,
    POSITIVES,
    PROPOSAL,
    REACH,
    ROW,
    TARGET,
    order_positives,
)
from .records import NO_WEIGHTS, as_fp32_array, as_terms, image_scale, records_width
from .threads import run_parts

NO_CLASSES = np.empty((0, 0), np.int64)
# A part is worth waking a thread for. The split depends on the input alone, so the order of every
# sum, and with it each bit of the result, is the same on any number of threads.
STEPS_PER_PART = 12_000
MAX_PARTS = 16


def saved_width(rows: int) -> int:
    return records_width(rows, 2)


def forward(
    pred: Tensor,
    truth: Tensor,
    target: Tensor,
    proposals: Tensor | None,
    classes: Tensor | None,
    weights: Tensor | None,
    sigma_gt: float,
    sigma_box: float,
    reduction: str,
) -> tuple[Tensor, ...]:
    boxes, truths = as_fp32_array(pred), truth.numpy()
    images, rows, _ = boxes.shape
    table, directory, labels, steps = order_positives(
        boxes,
        boxes if proposals is None else proposals.numpy(),
        truths,
        target.numpy(),
        NO_CLASSES if classes is None else classes.numpy(),
    )
    parts = min(MAX_PARTS, 1 << (steps // (2 * STEPS_PER_PART)).bit_length())
    gradients = np.empty((parts + 1, len(table), 4, WIDTH), np.float32)  # RepBox by part, then RepGT.
    sums = np.zeros((parts, images, 3))
    run_parts(_sweep, parts, table, directory, truths, labels, gradients, sums, sigma_gt, sigma_box)

    saved = np.empty((images, saved_width(rows)), np.float32)
    terms = np.zeros((2, images + 1), np.float32)
    factors = NO_WEIGHTS if weights is None else weights.numpy()
    if _normalise(table, directory, gradients, sums, factors, reduction == "mean", saved, terms):
        check_targets_exist(target, truth.shape[1], truth)
    return *as_terms(terms, reduction), torch.from_numpy(saved)


@inlined
def _load_box(table: ndarray, block: int, field: int) -> Box:
    return (
        lanes.load(table, block, field),
        lanes.load(table, block, field + 1),
        lanes.load(table, block, field + 2),
        lanes.load(table, block, field + 3),
    )


@inlined
def _store_box(table: ndarray, block: int, box: Box) -> None:
    for corner in range(4):
        lanes.store(table, block, corner, box[corner])


@inlined
def _spread_box(corners: ndarray) -> Box:
    return lanes.full(corners[0]), lanes.full(corners[1]), lanes.full(corners[2]), lanes.full(corners[3])


@inlined
def _repel_truths(table: ndarray, block: int, truth: ndarray, labels: ndarray, sigma: float) -> tuple:
    """RepGT for one block of positives. Unused lanes hold boxes without area, which meet nothing."""
    proposal = _load_box(table, block, PROPOSAL)
    target, label = lanes.load(table, block, TARGET), lanes.load(table, block, CLASS)
    best = lanes.full(0)
    neighbour = best, best, best, best
    for index in range(len(truth)):
        other = _spread_box(truth[index])
        eligible = (target != index) & (label == labels[index])
        if lanes.any_lane(eligible & formulas.overlap(proposal, other)[2]):
            iou = formulas.neighbour_iou(proposal, other, eligible)
            closer = iou > best
            best = lanes.where(closer, iou, best)
            neighbour = (
                lanes.where(closer, other[0], neighbour[0]),
                lanes.where(closer, other[1], neighbour[1]),
                lanes.where(closer, other[2], neighbour[2]),
                lanes.where(closer, other[3], neighbour[3]),
            )
    return formulas.rep_gt(_load_box(table, block, BOX), neighbour, sigma)


@inlined
def _repel_boxes(table: ndarray, first: int, block: int, sigma: float, gradient: ndarray) -> tuple:
    """RepBox between each box of one block and the boxes after it; both sides get their gradient."""
    zero = lanes.full(0)
    values = pairs = zero
    for lane in range(WIDTH):
        box = _spread_box(table[block, BOX : BOX + 4, lane])
        target, label, place = (
            table[block, TARGET, lane],
            table[block, CLASS, lane],
            table[block, PLACE, lane],
        )
        own, value_sum = (zero, zero, zero, zero), zero
        for later in range(block, first + int(table[block, REACH, lane])):
            other = _load_box(table, later, BOX)
            rivals = (lanes.load(table, later, TARGET) != target) & (lanes.load(table, later, CLASS) == label)
            rivals = rivals & (lanes.load(table, later, PLACE) > place)
            if lanes.any_lane(rivals & formulas.overlap(box, other)[2]):
                value, counted, by_box = formulas.rep_box(box, other, rivals, sigma)
                by_other = formulas.rep_box(other, box, rivals, sigma)[2]  # LLVM shares the common work.
                value_sum, pairs, own = value_sum + value, pairs + counted, formulas.add(own, by_box)
                _store_box(gradient, later, formulas.add(_load_box(gradient, later, 0), by_other))
        values = values + value_sum
        for corner in range(4):
            gradient[block, corner, lane] += lanes.total(own[corner])
    return lanes.total(values), lanes.total(pairs)


@kernel
def _sweep(
    first_part: int,
    step: int,
    table: ndarray,
    directory: ndarray,
    truth: ndarray,
    labels: ndarray,
    gradients: ndarray,
    sums: ndarray,
    sigma_gt: float,
    sigma_box: float,
) -> None:
    """Parts take the blocks in turn, which shares out dense and sparse regions evenly."""
    parts = len(sums)
    for part in range(first_part, parts, step):
        by_box, by_truth = gradients[part], gradients[parts]
        by_box.fill(0)
        for image in range(len(directory)):
            if directory[image, BROKEN]:
                continue
            first = directory[image, FIRST_BLOCK]
            end = first - (-directory[image, POSITIVES] // WIDTH)
            own_truth, own_labels = truth[image], labels[image]
            for block in range(first + (part - first) % parts, end, parts):
                value, gradient = _repel_truths(table, block, own_truth, own_labels, sigma_gt)
                _store_box(by_truth, block, gradient)
                if sigma_box > 0:
                    box_sum, pairs = _repel_boxes(table, first, block, sigma_box, by_box)
                else:  # A second copy of the loop, compiled without the logarithm.
                    box_sum, pairs = _repel_boxes(table, first, block, 0.0, by_box)
                sums[part, image, 0] += lanes.total(value)
                sums[part, image, 1] += box_sum
                sums[part, image, 2] += pairs


@kernel
def _normalise(
    table: ndarray,
    directory: ndarray,
    gradients: ndarray,
    sums: ndarray,
    weights: ndarray,
    mean: bool,
    saved: ndarray,
    terms: ndarray,
) -> bool:
    """Adds up the parts and writes the outputs. Returns whether any image is broken."""
    parts, images, _ = sums.shape
    by_box, by_truth = gradients[0], gradients[parts]
    for part in range(1, parts):
        addend = gradients[part]
        for block in range(len(table)):
            _store_box(by_box, block, formulas.add(_load_box(by_box, block, 0), _load_box(addend, block, 0)))

    any_broken = False
    for image in range(images):
        first, count, broken = (
            directory[image, FIRST_BLOCK],
            directory[image, POSITIVES],
            directory[image, BROKEN],
        )
        gt_sum = box_sum = pairs = 0.0
        for part in range(parts):
            gt_sum += sums[part, image, 0]
            box_sum += sums[part, image, 1]
            pairs += sums[part, image, 2]
        scale = image_scale(weights, image, images, mean, broken)
        gt_scale, box_scale = np.float32(scale / max(count, 1)), np.float32(scale / max(pairs, 1))
        terms[0, image], terms[1, image] = gt_sum * gt_scale, box_sum * box_scale
        terms[0, images] += terms[0, image]
        terms[1, images] += terms[1, image]
        any_broken |= broken != 0

        saved[image, 0] = count
        for place in range(count):
            block, lane = first + place // WIDTH, place % WIDTH
            saved[image, 1 + 9 * place] = table[block, ROW, lane]
            for corner in range(4):
                saved[image, 2 + 9 * place + corner] = by_truth[block, corner, lane] * gt_scale
                saved[image, 6 + 9 * place + corner] = by_box[block, corner, lane] * box_scale
    return any_broken
