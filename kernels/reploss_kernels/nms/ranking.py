"""Sorts scores inside a kernel, where Numba's own sort takes many times as long."""

import numpy as np
from numpy import ndarray

from ..cpu.compiler import kernel

DIGIT_BITS = 11


@kernel
def falling_rows(scores: ndarray) -> ndarray:
    """The rows by falling score, the earlier first on a tie: a radix sort of the scores' bits."""
    count = len(scores)
    keys = np.empty(count, np.uint32)
    for row in range(count):
        bits = np.float32(scores[row] + np.float32(0)).view(np.int32)  # The sum turns -0 into 0.
        keys[row] = bits if bits < 0 else 0x7FFFFFFF - bits
    rows, spare = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for row in range(count):
        rows[row] = row
    starts, mask = np.empty(1 << DIGIT_BITS, np.uint32), (1 << DIGIT_BITS) - 1
    for shift in range(0, 32, DIGIT_BITS):
        starts[:] = 0
        for key in keys:
            starts[(key >> shift) & mask] += 1
        total = 0
        for digit in range(len(starts)):
            starts[digit], total = total, total + starts[digit]
        for moved in rows:
            digit = (keys[moved] >> shift) & mask
            spare[starts[digit]] = moved
            starts[digit] += 1
        rows, spare = spare, rows
    return rows
