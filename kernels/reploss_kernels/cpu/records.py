"""What both CPU losses share: finding the positives, and the form of the outputs.

An image's row of `saved` holds its number of positives and then a record for each: its row, and
four gradient values for each term. Only that much is ever touched, so time follows the positives.
"""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from .compiler import inlined

NO_WEIGHTS = np.empty(0, np.float32)


def records_width(rows: int, terms: int) -> int:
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
