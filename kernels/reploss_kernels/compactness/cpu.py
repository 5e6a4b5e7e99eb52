"""OR-CNN's compactness loss on the CPU: one pass to sum each target's residuals, one to hand back."""

import numpy as np
from torch import Tensor

from ..checks import check_targets_exist
from ..cpu import lanes
from ..cpu.backward import scatter
from ..cpu.compiler import bind, kernel
from ..cpu.lanes import WIDTH
from ..cpu.records import (
    FIRST_TERM,
    as_fp32,
    begin_records,
    destination_of,
    floats,
    image_scale,
    list_positives,
    longs,
    records_width,
    write_term,
)
from ..outputs import new_outputs
from . import formulas as own_formulas

MEMBERS = 4  # The field after a target's four coordinates.

formulas = bind(own_formulas)
backward = scatter


def saved_width(rows: int, *inputs: object) -> int:
    return records_width(rows, 1)


def forward(
    residuals: Tensor, target: Tensor, num_targets: int, beta: float, weights: Tensor | None, reduction: str
) -> tuple[Tensor, ...]:
    residuals = as_fp32(residuals)
    images, rows, _ = residuals.shape
    outputs = new_outputs(residuals, 1, saved_width(rows), reduction)
    destination = destination_of(outputs, weights, reduction)
    if _compactness(residuals.data_ptr(), target.data_ptr(), images, rows, num_targets, beta, destination):
        check_targets_exist(target, num_targets)
    return outputs


@kernel
def _compactness(
    residuals_at: int,
    target_at: int,
    images: int,
    rows: int,
    num_targets: int,
    beta: float,
    destination: tuple,
) -> bool:
    """Returns whether any image is broken."""
    positives = np.empty(rows, np.uint32)
    table = np.empty((-(-num_targets // WIDTH), MEMBERS + 1, WIDTH), np.float32)
    any_broken = False
    for image in range(images):
        residuals, target = (
            floats(residuals_at, images, rows, 4)[image],
            longs(target_at, images, rows)[image],
        )
        count = list_positives(target, positives)
        table.fill(0)
        broken = False
        for place in range(count):
            row = positives[place]
            broken |= target[row] >= num_targets
            block, lane = lanes.locate(min(target[row], num_targets - 1))
            table[block, MEMBERS, lane] += np.float32(1)
            for corner in range(4):
                table[block, corner, lane] += residuals[row, corner]

        costs = groups = lanes.full(0)
        for index in range(len(table)):
            members = lanes.load(table, index, MEMBERS)
            groups = groups + lanes.where(members > 1, 1, 0)
            for corner in range(4):
                total = lanes.load(table, index, corner)
                broken |= lanes.any_lane(lanes.not_finite(total))
                value, slope = formulas.compactness(
                    lanes.where(lanes.not_finite(total), 0, total), members, beta
                )
                costs = costs + value
                lanes.store(table, index, corner, slope)

        scale = np.float32(image_scale(destination, image, broken) / max(lanes.total(groups), 1))
        write_term(destination, destination[FIRST_TERM], image, lanes.total(costs) * scale)
        any_broken |= broken
        records = begin_records(destination, image, count, 1)
        for place in range(count):
            row = positives[place]
            block, lane = lanes.locate(min(target[row], num_targets - 1))
            records[place, 0] = row
            for corner in range(4):
                records[place, 1 + corner] = table[block, corner, lane] * scale
    return any_broken
