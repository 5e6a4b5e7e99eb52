"""The backward pass: scales the gradients that the forward pass left, and puts them in their rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..outputs import step_between_images
from .compiler import kernel
from .records import floats


def scatter(saved: Tensor, upstream: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
    images, width = saved.shape
    gradient = saved.new_empty((images, rows, 4))
    factors = tuple([(factor.data_ptr(), step_between_images(factor)) for factor in upstream])
    _scatter(saved.data_ptr(), factors, gradient.data_ptr(), images, rows, width)
    return gradient if dtype == torch.float32 else gradient.to(dtype)


@kernel
def _scatter(saved_at: int, factors: tuple, gradient_at: int, images: int, rows: int, width: int) -> None:
    saved, gradients = floats(saved_at, images, width), floats(gradient_at, images, rows, 4)
    terms = len(factors)
    for image in range(images):
        gradient = gradients[image]
        gradient.fill(0)
        records = floats(saved_at + 4 * (image * width + 1), int(saved[image, 0]), 1 + 4 * terms)
        for term in range(terms):
            address, step = factors[term]
            factor = floats(address + 4 * image * step, 1)[0]
            for place in range(len(records)):
                row = np.uint32(records[place, 0])
                for corner in range(4):
                    gradient[row, corner] += factor * records[place, 1 + 4 * term + corner]
