"""OR-CNN's compactness loss on the CPU: one pass to sum each target's residuals, one to hand back."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..checks import check_targets_exist
from . import lanes
from .compiler import formulas, kernel
from .lanes import WIDTH
from .records import (
    NO_WEIGHTS,
    as_fp32_array,
    as_terms,
    image_scale,
    is_finite,
    list_positives,
    records_width,
)

MEMBERS = 4  # The field after a target's four coordinates.


def saved_width(rows: int, num_targets: int) -> int:
    return records_width(rows, 1)


def forward(
    residuals: Tensor, target: Tensor, weights: Tensor | None, num_targets: int, beta: float, reduction: str
) -> tuple[Tensor, ...]:
    images, rows, _ = residuals.shape
    saved = np.empty((images, saved_width(rows, num_targets)), np.float32)
    terms = np.zeros((1, images + 1), np.float32)
    factors = NO_WEIGHTS if weights is None else weights.numpy()
    arrays = as_fp32_array(residuals), target.numpy(), factors, saved, terms
    if _compactness(*arrays, num_targets, beta, reduction == "mean"):
        check_targets_exist(target, num_targets)
    return *as_terms(terms, reduction), torch.from_numpy(saved)


@kernel
def _compactness(
    residuals: ndarray,
    target: ndarray,
    weights: ndarray,
    saved: ndarray,
    terms: ndarray,
    num_targets: int,
    beta: float,
    mean: bool,
) -> bool:
    """Returns whether any image is broken."""
    images = len(target)
    rows = np.empty(target.shape[1] + 1, np.uint32)
    table = np.empty((-(-num_targets // WIDTH), MEMBERS + 1, WIDTH), np.float32)
    any_broken = False
    for image in range(images):
        count = list_positives(target[image], rows)
        table.fill(0)
        broken = False
        for positive in range(count):
            row = rows[positive]
            if target[image, row] >= num_targets or not is_finite(residuals, image, row):
                broken = True
                continue
            block, lane = divmod(np.uintp(target[image, row]), np.uintp(WIDTH))
            table[block, MEMBERS, lane] += np.float32(1)
            for corner in range(4):
                table[block, corner, lane] += residuals[image, row, corner]

        cost = groups = 0.0
        for block in range(len(table)):
            members = lanes.load(table, block, MEMBERS)
            groups += lanes.total(lanes.where(members > 1, 1, 0))
            for corner in range(4):
                value, slope = formulas.compactness(lanes.load(table, block, corner), members, beta)
                cost += lanes.total(value)
                lanes.store(table, block, corner, slope)

        scale = np.float32(image_scale(weights, image, images, mean, broken) / max(groups, 1))
        terms[0, image] = cost * scale
        terms[0, images] += cost * scale
        any_broken |= broken
        saved[image, 0] = count
        for positive in range(count):
            row = rows[positive]
            block, lane = divmod(np.uintp(min(target[image, row], num_targets - 1)), np.uintp(WIDTH))
            saved[image, 1 + 5 * positive] = row
            for corner in range(4):
                saved[image, 2 + 5 * positive + corner] = table[block, corner, lane] * scale
    return any_broken
