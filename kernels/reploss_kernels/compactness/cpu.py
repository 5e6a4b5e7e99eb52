"""OR-CNN's compactness loss on the CPU: one pass to sum each target's residuals, one to hand back.

An image's row of `saved` holds each target's four slopes, which its positives share, and then as
uint32 the number of positives, their rows and their targets.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from ..checks import check_targets_exist
from ..cpu import lanes
from ..cpu.compiler import bind, inlined, kernel
from ..cpu.lanes import WIDTH
from ..cpu.positives import list_positives
from ..cpu.tensors import (
    FIRST_TERM,
    SAVED,
    SAVED_WIDTH,
    as_fp32,
    destination_of,
    floats,
    image_scale,
    indices,
    longs,
    write_term,
)
from ..outputs import new_outputs, step_between_images
from . import formulas as own_formulas

formulas = bind(own_formulas)


def saved_width(rows: int, target: Tensor, num_targets: int, *inputs: object) -> int:
    return (4 * num_targets + WIDTH - 1) // WIDTH * WIDTH + 1 + 2 * rows


def forward(
    residuals: Tensor, target: Tensor, num_targets: int, beta: float, weights: Tensor | None, reduction: str
) -> tuple[Tensor, ...]:
    residuals = as_fp32(residuals)
    images, rows, _ = residuals.shape
    outputs = new_outputs(residuals, 1, saved_width(rows, target, num_targets), reduction)
    destination = destination_of(outputs, weights, reduction)
    if _compactness(residuals.data_ptr(), target.data_ptr(), images, rows, num_targets, beta, destination):
        check_targets_exist(target, num_targets)
    return outputs


def backward(saved: Tensor, upstream: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
    (images, width), (factor,) = saved.shape, upstream
    gradient = saved.new_empty((images, rows, 4))
    step = step_between_images(factor)
    _hand_back(saved.data_ptr(), factor.data_ptr(), step, gradient.data_ptr(), images, rows, width)
    return gradient if dtype == torch.float32 else gradient.to(dtype)


@intrinsic
def _add_row(typing: Any, to: Any, to_row: Any, source: Any, source_row: Any) -> Any:
    """`to[to_row] += source[source_row]` as one vector, for the addresses of fp32 arrays [rows, 4]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.FloatType(), 4)
        places = [
            builder.gep(builder.inttoptr(address, kind.as_pointer()), [row], source_etype=kind)
            for address, row in (values[:2], values[2:])
        ]
        total = builder.fadd(*(builder.load(place, align=4, typ=kind) for place in places))
        builder.store(total, places[0], align=4)
        return context.get_dummy_value()

    return types.none(*[types.int64] * 4), generate


@inlined
def _fields(start: int, rows: int, width: int) -> tuple:
    """One image's slopes, in blocks of four targets; its count; its positives' rows; and their targets."""
    slopes = width - 1 - 2 * rows
    lists = start + 4 * (slopes + 1)
    return (
        floats(start, slopes // WIDTH, 1, WIDTH),
        indices(lists - 4, 1),
        indices(lists, rows),
        indices(lists + 4 * rows, rows),
    )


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
    width, any_broken = destination[SAVED_WIDTH], False
    members = np.empty(num_targets + WIDTH, np.uint32)
    by_lane = np.empty((1, 1, WIDTH), np.float32)
    for image in range(images):
        start, target = destination[SAVED] + 4 * image * width, longs(target_at + 8 * image * rows, rows)
        table, count, positives, owners = _fields(start, rows, width)
        count[0] = list_positives(target, positives)
        table.fill(0)
        members.fill(0)
        highest = 0
        for place in range(count[0]):
            row = positives[place]
            highest = max(highest, target[row])
            owners[place] = own = np.uint32(min(target[row], num_targets - 1))
            members[own] += 1
            _add_row(start, own, residuals_at, image * rows + row)

        broken = highest >= num_targets
        costs = groups = lanes.full(0)
        for block in range(len(table)):
            for lane in range(WIDTH):
                by_lane[0, 0, lane] = members[(block * WIDTH + lane) // 4]
            size, total = lanes.load(by_lane, 0, 0), lanes.load(table, block, 0)
            broken |= lanes.any_lane(lanes.not_finite(total))
            value, slope = formulas.compactness(lanes.where(lanes.not_finite(total), 0, total), size, beta)
            costs, groups = costs + value, groups + lanes.where(size > 1, 0.25, 0)
            lanes.store(table, block, 0, slope)

        scale = np.float32(image_scale(destination, image, broken) / max(lanes.total(groups), 1))
        write_term(destination, destination[FIRST_TERM], image, lanes.total(costs) * scale)
        for block in range(len(table)):
            lanes.store(table, block, 0, lanes.load(table, block, 0) * scale)
        any_broken |= broken
    return any_broken


@kernel
def _hand_back(
    saved_at: int, factor_at: int, step: int, gradient_at: int, images: int, rows: int, width: int
) -> None:
    scaled = np.empty_like(_fields(saved_at, rows, width)[0])
    for image in range(images):
        slopes, count, positives, owners = _fields(saved_at + 4 * image * width, rows, width)
        factor, start = floats(factor_at + 4 * image * step, 1)[0], gradient_at + 16 * image * rows
        for block in range(len(slopes)):
            lanes.store(scaled, block, 0, lanes.load(slopes, block, 0) * factor)
        floats(start, 4 * rows).fill(0)
        for place in range(count[0]):
            _add_row(start, positives[place], scaled.ctypes.data, owners[place])
