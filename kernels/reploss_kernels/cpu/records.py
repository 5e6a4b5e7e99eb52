"""What both CPU losses share: reading tensors, finding the positives, and writing the outputs.

Kernels are given addresses, because making NumPy arrays would cost more than a usual batch's work.

An image's row of `saved` holds its number of positives and then a record for each: its row, and
four gradient values for each term. Only that much is ever touched, so time follows the positives.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from ..outputs import reduction_scalars
from .compiler import inlined

# Places in a destination. With one term, LAST_TERM is FIRST_TERM.
FIRST_TERM, LAST_TERM, SAVED, SAVED_WIDTH, WEIGHTS, FACTOR, PER_IMAGE = range(7)


def records_width(rows: int, terms: int) -> int:
    return 1 + rows * (1 + 4 * terms)


def as_fp32(values: Tensor) -> Tensor:
    return (values if values.dtype == torch.float32 else values.float()).contiguous()


def address_of(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def destination_of(outputs: tuple[Tensor, ...], weights: Tensor | None, reduction: str) -> tuple:
    images, width = outputs[-1].shape
    addresses = outputs[0].data_ptr(), outputs[-2].data_ptr(), outputs[-1].data_ptr()
    return *addresses, width, address_of(weights), *reduction_scalars(images, reduction)


@intrinsic
def _pointer(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@intrinsic
def _trailing_zeros(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return bits(bits), generate


@inlined
def floats(address: int, *shape: int) -> ndarray:
    return carray(_pointer(address), shape, np.float32)


@inlined
def longs(address: int, *shape: int) -> ndarray:
    return carray(_pointer(address), shape, np.int64)


@inlined
def list_positives(target: ndarray, rows: ndarray) -> int:
    """Writes the positives' rows to the front of `rows`. It tests 64 signs at once, to skip padding."""
    count = 0
    for start in range(0, len(target), 64):
        run, bits = target[start : start + 64], np.uint64(0)
        for offset in range(len(run)):
            bits |= np.uint64(run[offset] >= 0) << np.uint64(offset)
        while bits:
            rows[np.uintp(count)] = np.uint64(start) + _trailing_zeros(bits)
            count += 1
            bits &= bits - np.uint64(1)
    return count


@inlined
def image_scale(destination: tuple, image: int, broken: bool) -> float:
    weight = floats(destination[WEIGHTS], image + 1)[image] if destination[WEIGHTS] else 1.0
    return np.nan if broken else weight * destination[FACTOR]


@inlined
def write_term(destination: tuple, address: int, image: int, value: float) -> None:
    """Images must come in order."""
    output = floats(address, image + 1)
    if destination[PER_IMAGE] or image == 0:
        output[image] = value
    else:
        output[0] += value


@inlined
def begin_records(destination: tuple, image: int, count: int, terms: int) -> ndarray:
    start = destination[SAVED] + 4 * image * destination[SAVED_WIDTH]
    floats(start, 1)[0] = count
    return floats(start + 4, count, 1 + 4 * terms)
