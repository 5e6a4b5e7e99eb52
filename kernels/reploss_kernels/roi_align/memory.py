"""Reads, writes and transposes flat arrays of fp32, or of bf16 held as uint16. No index is checked."""

import ctypes
import mmap
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import ndarray
from torch import Tensor

from ..cpu.compiler import inlined, kernel
from ..cpu.lanes import FLOATS, INTS, WIDTH, lanes

HALVES = ir.VectorType(ir.IntType(16), WIDTH)
# The fp32, int32 and int16 types of a vector and of a scalar.
VECTOR, SCALAR = (FLOATS, INTS, HALVES), (FLOATS.element, INTS.element, HALVES.element)
HUGE_PAGE = 2**21
_advise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None


def flat(dense: Tensor) -> ndarray:
    values = dense.detach().as_strided((dense.numel(),), (1,))
    return (values.view(torch.uint16) if values.dtype == torch.bfloat16 else values).numpy()


def with_huge_pages(fresh: Tensor) -> Tensor:
    """Asks Linux for them, as NumPy does. The first touch of small pages costs more than the pooling."""
    if _advise is not None and fresh.nbytes >= 2 * HUGE_PAGE:
        skip = -fresh.data_ptr() % mmap.PAGESIZE
        _advise(
            ctypes.c_void_p(fresh.data_ptr() + skip), ctypes.c_size_t(fresh.nbytes - skip), mmap.MADV_HUGEPAGE
        )
    return fresh


@inlined
def aligned_floats(count: int) -> ndarray:
    """Starts on a cache line, so that no vector lies across two."""
    room = np.empty(count + WIDTH, np.float32)
    skip = -np.intp(room.ctypes.data // 4) % WIDTH
    return room[skip : skip + count]


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, element: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(cgutils.gep(builder, data, at), element.as_pointer())


def _read(context: Any, builder: Any, kind: Any, array: Any, at: Any, shape: tuple = VECTOR) -> Any:
    floats, ints, halves = shape
    stored = floats if kind.dtype == types.float32 else halves
    value = builder.load(_pointer(context, builder, kind, array, at, stored), align=2, typ=stored)
    if stored is floats:
        return value
    return builder.bitcast(builder.shl(builder.zext(value, ints), ints(16)), floats)


def _write(
    context: Any, builder: Any, kind: Any, array: Any, at: Any, value: Any, shape: tuple = VECTOR
) -> Any:
    _, ints, halves = shape
    if kind.dtype != types.float32:
        # To the nearest, and to even on a tie. The carry could turn a NaN into a number.
        bits = builder.bitcast(value, ints)
        half = builder.add(builder.and_(builder.lshr(bits, ints(16)), ints(1)), ints(0x7FFF))
        rounded = builder.trunc(builder.lshr(builder.add(bits, half), ints(16)), halves)
        value = builder.select(builder.fcmp_unordered("uno", value, value), halves(0x7FC0), rounded)
    builder.store(value, _pointer(context, builder, kind, array, at, value.type), align=2)
    return context.get_dummy_value()


def _accessors(result: Any, shape: tuple) -> tuple[Any, Any]:
    def read(typing: Any, array: Any, at: Any) -> Any:
        return result(array, types.intp), lambda context, builder, _, values: _read(
            context, builder, array, values[0], values[1], shape
        )

    def write(typing: Any, array: Any, at: Any, value: Any) -> Any:
        return types.none(array, types.intp, result), lambda context, builder, _, values: _write(
            context, builder, array, values[0], values[1], values[2], shape
        )

    return intrinsic(read), intrinsic(write)


read, write = _accessors(lanes, VECTOR)
read_one, write_one = _accessors(types.float32, SCALAR)


@intrinsic
def _transpose_square(
    typing: Any, source: Any, start: Any, step: Any, target: Any, to: Any, stride: Any
) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def places(first: Any, step: Any) -> list:
            return [builder.add(first, builder.mul(step, step.type(row))) for row in range(WIDTH)]

        rows = [_read(context, builder, source, values[0], at) for at in places(*values[1:3])]
        half = WIDTH // 2
        zips = [INTS([first + lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)]) for first in (0, half)]
        for _ in range(half.bit_length()):  # Each riffle moves one bit of the row number into the column's.
            rows = [
                builder.shuffle_vector(rows[row], rows[row + half], order)
                for row in range(half)
                for order in zips
            ]
        for at, row in zip(places(*values[4:6]), rows, strict=True):
            _write(context, builder, target, values[3], at, row)
        return context.get_dummy_value()

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), generate


@kernel
def copy(
    source: ndarray,
    start: int,
    step: int,
    target: ndarray,
    to: int,
    stride: int,
    rows: int,
    columns: int,
    transpose: bool,
) -> None:
    """Copies a matrix, or its transpose. Rows are `step` apart in the source and `stride` in the target."""
    if columns < WIDTH or (transpose and rows < WIDTH):
        down, across = (1, stride) if transpose else (stride, 1)
        for row in range(rows):
            for column in range(columns):
                write_one(
                    target, to + row * down + column * across, read_one(source, start + row * step + column)
                )
    elif transpose:
        for next_row in range(0, rows, WIDTH):
            for next_column in range(0, columns, WIDTH):
                row, column = whole(next_row, rows), whole(next_column, columns)
                _transpose_square(
                    source, start + row * step + column, step, target, to + column * stride + row, stride
                )
    else:
        for row in range(rows):
            for next_column in range(0, columns, WIDTH):
                column = whole(next_column, columns)
                write(target, to + row * stride + column, read(source, start + row * step + column))


@inlined
def whole(start: int, count: int) -> int:
    """Moves a last, partial vector back until it is whole. The values that it repeats do no harm."""
    return min(start, count - WIDTH)
