"""RepGT and RepBox with their gradients, in one launch over the packed positives.

A program owns a few rows and visits all their partners. RepBox is symmetric, so that yields each
row's whole gradient, and no other program writes to it. Tiles are [ROWS, COLUMNS].
"""

import triton
import triton.language as tl
from torch import Tensor

from ..gpu.backward import backward_for
from ..gpu.finish import finish
from ..gpu.gather import BY_POSITIVE, gather
from ..gpu.launch import Kernel, bind
from ..gpu.workspace import (
    CLASS,
    GRADIENTS,
    POSITIVES,
    PROPOSAL,
    TARGET,
    VALUES,
    as_ints,
    box_is_finite,
    load_box,
    plane,
    store_box,
    workspace_width,
)
from ..outputs import new_outputs, reduction_scalars
from . import formulas as own_formulas

formulas = bind(own_formulas)


@triton.jit
def _load_positives(header: tl.tensor, pitch: tl.tensor, place: tl.tensor, count: tl.tensor) -> tl.tuple:
    present = place < count
    box = load_box(plane(header, pitch, VALUES) + place, pitch, present)
    target = tl.load(as_ints(plane(header, pitch, TARGET)) + place, present, 0)
    return box, target, tl.load(as_ints(plane(header, pitch, CLASS)) + place, present, 0)


@triton.jit
def _find_neighbours(
    proposal: tl.tuple,
    target: tl.tensor,
    label: tl.tensor,
    truth: tl.tensor,
    classes: tl.tensor,
    truths: tl.tensor,
    has_classes: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """Each row's neighbour (`truths` if it has none), and whether its ground truths are sound."""
    best = tl.zeros((target.shape[0], COLUMNS), tl.float32)
    nearest = tl.full(best.shape, truths, tl.int32)
    start = 0
    while start < truths:
        index = start + tl.arange(0, COLUMNS)[None, :]
        other = load_box(truth + 4 * index, 1, index < truths)
        other_label = tl.load(classes + index, index < truths * has_classes, 0).to(tl.int32)
        iou = formulas.neighbour_iou(proposal, other, (index != target) & (other_label == label))
        nearest = tl.where(iou > best, index, nearest)
        # A fault outranks every IoU, so the maximum below carries it for nothing.
        padding = (other[2] <= other[0]) | (other[3] <= other[1])
        best = tl.where(
            box_is_finite(other) & ~(padding & (index == target)), tl.maximum(best, iou), float("inf")
        )
        start += COLUMNS
    top = tl.max(best, 1, keep_dims=True)
    return tl.min(tl.where(best == top, nearest, truths), 1, keep_dims=True), top < float("inf")


@triton.jit
def _repel_boxes(
    box: tl.tuple,
    target: tl.tensor,
    label: tl.tensor,
    header: tl.tensor,
    pitch: tl.tensor,
    count: tl.tensor,
    sigma: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    zero = tl.zeros((target.shape[0], COLUMNS), tl.float32)
    values, pairs, gradient = zero, zero, (zero, zero, zero, zero)
    columns = tl.arange(0, COLUMNS)[None, :]
    other, other_target, other_label = _load_positives(header, pitch, columns, count)
    start = 0
    while start < count:
        start += COLUMNS
        upcoming = _load_positives(header, pitch, start + columns, count)  # Arrives during the arithmetic.
        value, counted, by_box = formulas.rep_box(
            box, other, (other_target != target) & (other_label == label), sigma
        )
        values, pairs, gradient = values + value, pairs + counted, formulas.add(gradient, by_box)
        other, other_target, other_label = upcoming
    by_row = (
        tl.sum(gradient[0], 1, keep_dims=True),
        tl.sum(gradient[1], 1, keep_dims=True),
        tl.sum(gradient[2], 1, keep_dims=True),
        tl.sum(gradient[3], 1, keep_dims=True),
    )
    return tl.sum(values), tl.sum(pairs), by_row


@triton.jit
def repel(
    work: tl.tensor,
    truth: tl.tensor,
    classes: tl.tensor,
    weights: tl.tensor,
    rep_gt: tl.tensor,
    rep_box: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    truths: tl.tensor,
    has_classes: tl.tensor,
    has_weights: tl.tensor,
    sigma_gt: tl.tensor,
    sigma_box: tl.tensor,
    factor: tl.tensor,
    per_image: tl.tensor,
    SMOOTH_BOX: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    header = work + image * width
    count = tl.load(as_ints(header) + POSITIVES)
    weight = factor * tl.load(weights + image, has_weights != 0, 1.0)
    programs = tl.minimum(tl.maximum(tl.cdiv(count, ROWS), 1), tl.num_programs(1))
    if tl.program_id(1) < programs:
        truth += image * truths * 4
        classes += image * truths
        gradients = plane(header, pitch, GRADIENTS)
        gt_sum, positives, box_sum, pairs = 0.0, 0.0, 0.0, 0.0
        start = tl.program_id(1) * ROWS
        while start < count:
            place = start + tl.arange(0, ROWS)[:, None]
            present = place < count
            box, target, label = _load_positives(header, pitch, place, count)
            proposal = load_box(plane(header, pitch, PROPOSAL) + place, pitch, present)

            nearest, sound = _find_neighbours(
                proposal, target, label, truth, classes, truths, has_classes, COLUMNS
            )
            value, gradient = formulas.rep_gt(
                box, load_box(truth + 4 * nearest, 1, nearest < truths), sigma_gt
            )
            store_box(gradients + 4 * place, 1, gradient, present)
            sound = sound & (target < truths) & box_is_finite(box) & box_is_finite(proposal)
            gt_sum += tl.sum(tl.where(present, tl.where(sound, value, float("nan")), 0.0))
            positives += tl.minimum(count - start, ROWS)

            sigma = sigma_box if SMOOTH_BOX else 0.0
            box_value, counted, gradient = _repel_boxes(
                box, target, label, header, pitch, count, sigma, COLUMNS
            )
            store_box(gradients + 4 * (pitch + place), 1, gradient, present)
            # Each pair is met from both of its rows.
            box_sum, pairs = box_sum + 0.5 * box_value, pairs + 0.5 * counted
            start += programs * ROWS
        finish(
            (gt_sum, positives, box_sum, pairs),
            (rep_gt, rep_box),
            programs,
            work,
            width,
            pitch,
            weight,
            per_image,
        )


LINEAR = Kernel(repel, warps=1, registers=168, SMOOTH_BOX=False, ROWS=4, COLUMNS=32)
SMOOTH = Kernel(repel, warps=1, registers=168, SMOOTH_BOX=True, ROWS=4, COLUMNS=32)
MAX_PROGRAMS = 8192  # A batch; each then takes several blocks of rows.
PLANES = 23  # Of the workspace: all of them.

backward = backward_for(terms=2, planes=PLANES)


def saved_width(rows: int, *inputs: object) -> int:
    return workspace_width(PLANES, rows)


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
    images, rows, _ = pred.shape
    truths, width = truth.shape[1], saved_width(rows)
    rep_gt, rep_box, work = new_outputs(pred, 2, width, reduction)
    gather(BY_POSITIVE, pred, target, proposals, classes, work, (images, width, rows, rows, truths))

    kernel = SMOOTH if sigma_box else LINEAR
    flags = int(classes is not None), int(weights is not None)
    kernel(
        images,
        min(-(-rows // kernel.constants["ROWS"]), -(-MAX_PROGRAMS // images)),
        (
            work,
            truth,
            target if classes is None else classes,
            work if weights is None else weights,
            rep_gt,
            rep_box,
        ),
        (width, rows, truths, *flags, sigma_gt, sigma_box, *reduction_scalars(images, reduction)),
    )
    return rep_gt, rep_box, work
