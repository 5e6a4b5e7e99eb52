"""The backward launch: scales the gradients that the forward pass left, and puts them in their rows."""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..outputs import step_between_images
from .launch import Kernel
from .workspace import GRADIENTS, HEADER, SCALES, SLOT, as_ints, plane


@triton.jit
def scale_gradients(
    gradient: tl.tensor,
    work: tl.tensor,
    first_upstream: tl.tensor,
    last_upstream: tl.tensor,
    first_step: tl.tensor,
    last_step: tl.tensor,
    width: tl.tensor,
    rows: tl.tensor,
    NUM_TERMS: tl.constexpr,
    PLANES: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    header = work + image * width
    pitch = (width - HEADER) // PLANES
    element = tl.program_id(1) * ROWS * 4 + tl.arange(0, ROWS * 4)
    row, corner = element // 4, element % 4
    slot = tl.load(as_ints(plane(header, pitch, SLOT)) + row, row < rows, -1)
    upstream = first_upstream + image * first_step, last_upstream + image * last_step
    total = tl.zeros((ROWS * 4,), tl.float32)
    for term in tl.static_range(NUM_TERMS):
        factor = tl.load(upstream[term]) * tl.load(header + SCALES + term)
        total += factor * tl.load(
            plane(header, pitch, GRADIENTS + 4 * term) + 4 * slot + corner, slot >= 0, 0.0
        )
    tl.store(gradient + image * rows * 4 + element, tl.where(slot >= 0, total, 0.0), row < rows)


def backward_for(terms: int, planes: int) -> Callable:
    kernel = Kernel(scale_gradients, warps=8, NUM_TERMS=terms, PLANES=planes, ROWS=512)

    def backward(saved: Tensor, upstream: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
        images, width = saved.shape
        gradient = saved.new_empty((images, rows, 4), dtype=dtype)
        first, last = upstream[0], upstream[-1]
        steps = step_between_images(first), step_between_images(last)
        programs = -(-rows // kernel.constants["ROWS"])
        kernel(images, programs, (gradient, saved, first, last), (*steps, width, rows))
        return gradient

    return backward
