"""OR-CNN's compactness loss and its gradient: a program sums one target's packed residuals."""

import triton
import triton.language as tl
from torch import Tensor

from ..gpu.backward import backward_for
from ..gpu.finish import finish
from ..gpu.gather import BY_TARGET, gather
from ..gpu.launch import Kernel, bind
from ..gpu.workspace import (
    GRADIENTS,
    POSITIVES,
    TARGET,
    VALUES,
    as_ints,
    box_is_finite,
    load_box,
    plane,
    workspace_width,
)
from ..outputs import new_outputs, reduction_scalars
from . import formulas as own_formulas

formulas = bind(own_formulas)


@triton.jit
def compact(
    work: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    targets: tl.tensor,
    has_weights: tl.tensor,
    beta: tl.tensor,
    factor: tl.tensor,
    per_image: tl.tensor,
    COLUMNS: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    header = work + image * width
    count = tl.load(as_ints(header) + POSITIVES)
    weight = factor * tl.load(weights + image, has_weights != 0, 1.0)
    cost, groups = 0.0, 0.0
    own = tl.program_id(1)
    while own < targets:
        zero = tl.zeros((COLUMNS,), tl.float32)
        membership, residuals = zero, (zero, zero, zero, zero)
        start = 0
        while start < count:
            place = start + tl.arange(0, COLUMNS)
            target = tl.load(as_ints(plane(header, pitch, TARGET)) + place, place < count, -1)
            residuals = formulas.add(
                residuals, load_box(plane(header, pitch, VALUES) + place, pitch, target == own)
            )
            membership += tl.where(target == targets, float("nan"), (target == own).to(tl.float32))
            start += COLUMNS

        members = tl.sum(tl.where(box_is_finite(residuals), membership, float("nan")))
        for corner in tl.static_range(4):
            value, slope = formulas.compactness(tl.sum(residuals[corner]), members, beta)
            tl.store(plane(header, pitch, GRADIENTS) + 4 * own + corner, slope)
            cost += tl.where(members == members, value, float("nan"))
        groups += (members > 1).to(tl.float32)
        own += tl.num_programs(1)
    finish((cost, groups, 0.0, 0.0), (output,), tl.num_programs(1), work, width, pitch, weight, per_image)


COMPACT = Kernel(compact, warps=4, COLUMNS=1024)
MAX_PROGRAMS = 2048  # A batch; each then takes several targets.
PLANES = 14  # Of the workspace: up to one term's GRADIENTS.

backward = backward_for(terms=1, planes=PLANES)


def saved_width(rows: int, target: Tensor, num_targets: int, *inputs: object) -> int:
    return workspace_width(PLANES, rows + num_targets)


def forward(
    residuals: Tensor, target: Tensor, num_targets: int, beta: float, weights: Tensor | None, reduction: str
) -> tuple[Tensor, ...]:
    images, rows, _ = residuals.shape
    pitch, width = rows + num_targets, saved_width(rows, target, num_targets)
    output, work = new_outputs(residuals, 1, width, reduction)
    gather(BY_TARGET, residuals, target, None, None, work, (images, width, pitch, rows, num_targets))

    COMPACT(
        images,
        min(num_targets, -(-MAX_PROGRAMS // images)),
        (work, work if weights is None else weights, output),
        (width, pitch, num_targets, int(weights is not None), beta, *reduction_scalars(images, reduction)),
    )
    return output, work
