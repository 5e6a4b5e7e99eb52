"""What both CPU losses share: finding the positives, the outputs, and the backward pass.

An image's row of `saved` holds its number of positives and then a record for each: its row, and
four gradient values for each term. Only that much is ever touched, so time follows the positives.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .compiler import inlined, kernel

NO_WEIGHTS = np.empty(0, np.float32)


def saved_width(rows: int, terms: int) -> int:
    return 1 + rows * (1 + 4 * terms)


def as_fp32_array(values: Tensor) -> ndarray:
    return np.ascontiguousarray(
        (values if values.dtype == torch.float32 else values.float()).numpy(force=True)
    )


def as_terms(terms: ndarray, reduction: str) -> list[Tensor]:
    """`terms` is [terms, B + 1]: each image's value, then their sum."""
    columns = slice(-1) if reduction == "none" else -1
    return [torch.from_numpy(np.array(terms[term, columns])) for term in range(len(terms))]


@inlined
def list_positives(target: ndarray, rows: ndarray) -> int:
    """Writes the positives' rows to the front of `rows`, which needs one spare place."""
    count = 0
    for row in range(len(target)):
        rows[np.uintp(count)] = row  # Written either way: a branch would often be mispredicted.
        count += target[row] >= 0
    return count


@inlined
def is_finite(boxes: ndarray, image: int, row: int) -> bool:
    finite = True
    for corner in range(4):
        finite &= abs(boxes[image, row, corner]) < np.inf
    return finite


@inlined
def image_scale(weights: ndarray, image: int, images: int, mean: bool, broken: bool) -> float:
    weight = weights[image] if len(weights) else 1.0
    return np.nan if broken else weight / (images if mean else 1)


def backward(saved: Tensor, upstream: Sequence[Tensor], rows: int, dtype: torch.dtype) -> Tensor:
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
