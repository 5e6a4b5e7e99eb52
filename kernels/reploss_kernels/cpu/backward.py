"""The backward pass: scales the gradients that the forward pass left, and puts them in their rows."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .compiler import kernel


def scale(saved: Tensor, upstream: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
    factors = np.empty((len(upstream), saved.shape[0]), np.float32)
    for term, factor in enumerate(upstream):
        factors[term] = factor.numpy(force=True)
    gradient = np.empty((saved.shape[0], rows, 4), np.float32)
    _scatter(saved.numpy(), factors, gradient)
    result = torch.from_numpy(gradient)
    return result if dtype == torch.float32 else result.to(dtype)


@kernel
def _scatter(saved: ndarray, factors: ndarray, gradient: ndarray) -> None:
    terms, images = factors.shape
    for image in range(images):
        flat = gradient[image].reshape(-1)
        for place in range(len(flat)):
            flat[place] = 0
        for positive in range(int(saved[image, 0])):
            record = 1 + positive * (1 + 4 * terms)
            row = int(saved[image, record])
            for term in range(terms):
                for corner in range(4):
                    flat[4 * row + corner] += (
                        factors[term, image] * saved[image, record + 1 + 4 * term + corner]
                    )
