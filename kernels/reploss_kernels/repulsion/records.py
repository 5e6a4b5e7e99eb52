"""What the CPU's forward pass leaves, and the backward pass that scales it and puts it in its rows.

An image's row of `saved` holds its number of positives and then a record for each: its row, and
four gradient values for each term. Only that much is ever touched, so time follows the positives.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..cpu.compiler import inlined, kernel
from ..cpu.tensors import SAVED, SAVED_WIDTH, floats
from ..outputs import step_between_images

RECORD = 9


def saved_width(rows: int, *inputs: object) -> int:
    return 1 + rows * RECORD


@inlined
def begin_records(destination: tuple, image: int, count: int) -> np.ndarray:
    start = destination[SAVED] + 4 * image * destination[SAVED_WIDTH]
    floats(start, 1)[0] = count
    return floats(start + 4, count, RECORD)


def backward(saved: Tensor, upstream: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
    images, width = saved.shape
    gradient = saved.new_empty((images, rows, 4))
    factors = tuple([(factor.data_ptr(), step_between_images(factor)) for factor in upstream])
    _scatter(saved.data_ptr(), factors, gradient.data_ptr(), images, rows, width)
    return gradient if dtype == torch.float32 else gradient.to(dtype)


@kernel
def _scatter(saved_at: int, factors: tuple, gradient_at: int, images: int, rows: int, width: int) -> None:
    saved, gradients = floats(saved_at, images, width), floats(gradient_at, images, rows, 4)
    for image in range(images):
        gradient = gradients[image]
        gradient.fill(0)
        records = floats(saved_at + 4 * (image * width + 1), int(saved[image, 0]), RECORD)
        for term in range(len(factors)):
            address, step = factors[term]
            factor = floats(address + 4 * image * step, 1)[0]
            for place in range(len(records)):
                row = np.uint32(records[place, 0])
                for corner in range(4):
                    gradient[row, corner] += factor * records[place, 1 + 4 * term + corner]
