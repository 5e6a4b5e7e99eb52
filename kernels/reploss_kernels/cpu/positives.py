"""Finds the positives among a head's rows, most of which may be padding."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from .compiler import inlined

RUN = 64
GUESS = 4  # Positives taken from each run before asking whether it has them.


@intrinsic
def _not_negative(typing: Any, address: Any) -> Any:
    """A bit for each of the RUN int64 values there."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.VectorType(ir.IntType(64), RUN)
        run = builder.load(builder.inttoptr(values[0], kind.as_pointer()), align=8, typ=kind)
        return builder.bitcast(builder.icmp_signed(">=", run, kind(0)), ir.IntType(RUN))

    return types.uint64(types.uint64), generate


@intrinsic
def _trailing_zeros(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def _ones(typing: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, values: builder.ctpop(values[0])


@inlined
def list_positives(target: ndarray, rows: ndarray) -> int:
    """Writes the positives' rows to the front of `rows`, and may spoil the rest of its first len(target).

    A loop as long as each run's positives would be mispredicted every time, and cost more than the scan.
    """
    count, whole = np.uint64(0), len(target) // RUN * RUN
    for start in range(0, whole, RUN):
        bits = _not_negative(target.ctypes.data + np.uint64(8 * start))
        place, count = count, count + _ones(bits)
        while True:
            for _ in range(GUESS):
                rows[place] = np.uint64(start) + _trailing_zeros(bits)
                bits &= bits - np.uint64(1)
                place += np.uint64(1)
            if not bits:
                break
    for row in range(whole, len(target)):
        rows[count] = row
        count += np.uint64(target[row] >= 0)
    return int(np.int64(count))
