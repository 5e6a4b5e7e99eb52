"""What both CPU losses share: reading tensors and writing the outputs.

Kernels are given addresses, because making NumPy arrays would cost more than a usual batch's work.
"""

from typing import Any

import numpy as np
import torch
from numba import carray, types
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from ..outputs import reduction_scalars
from .compiler import inlined

# Places in a destination. With one term, LAST_TERM is FIRST_TERM.
FIRST_TERM, LAST_TERM, SAVED, SAVED_WIDTH, WEIGHTS, FACTOR, PER_IMAGE = range(7)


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


@inlined
def floats(address: int, *shape: int) -> ndarray:
    return carray(_pointer(address), shape, np.float32)


@inlined
def longs(address: int, *shape: int) -> ndarray:
    return carray(_pointer(address), shape, np.int64)


@inlined
def indices(address: int, *shape: int) -> ndarray:
    return carray(_pointer(address), shape, np.uint32)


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
