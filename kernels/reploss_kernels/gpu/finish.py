"""Turns the programs' partial sums into the loss, inside the launch that made them.

Integer counters tell a program that it is the last one, and that program adds the sums in a fixed
order. So there is no further launch and no float atomic, and every run gives the same bits.
"""

import triton
import triton.language as tl

from .workspace import (
    IMAGES_DONE,
    PARTIALS,
    PROGRAMS_DONE,
    SCALES,
    TERMS,
    as_ints,
    is_finite,
    plane,
    store_box,
)

BLOCK = tl.constexpr(128)


@triton.jit
def _is_last(counter: tl.tensor, expected: tl.tensor) -> tl.tensor:
    tl.debug_barrier()  # The whole program's stores come before the release.
    return tl.atomic_add(as_ints(counter), 1, sem="acq_rel") == expected - 1


@triton.jit
def _add_rows(first: tl.tensor, step: tl.tensor, count: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    total = tl.zeros((BLOCK, COLUMNS), tl.float32)
    start = 0
    while start < count:
        row = (start + tl.arange(0, BLOCK))[:, None]
        # Volatile: other programs wrote these, so they must not come from this one's cache.
        total += tl.load(
            first + row.to(tl.int64) * step + tl.arange(0, COLUMNS)[None, :], row < count, 0.0, volatile=True
        )
        start += BLOCK
    return tl.sum(total, 0)


@triton.jit
def finish(
    sums: tl.tuple,
    outputs: tl.tuple,
    programs: tl.tensor,
    work: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    weight: tl.tensor,
    per_image: tl.tensor,
) -> None:
    """`sums` is this program's share of (numerator, denominator) for two terms; NaN breaks the image."""
    image = tl.program_id(0).to(tl.int64)
    header = work + image * width
    partials = plane(header, pitch, PARTIALS)
    store_box(partials + 4 * tl.program_id(1), 1, sums, None)
    if _is_last(header + PROGRAMS_DONE, programs):
        numerators, denominators = tl.split(tl.reshape(_add_rows(partials, 4, programs, 4), (2, 2)))
        scales = tl.where(is_finite(tl.sum(numerators)), weight / tl.maximum(denominators, 1.0), float("nan"))
        term = tl.arange(0, 2)
        tl.store(header + SCALES + term, scales)
        if per_image != 0:
            _store_terms(outputs, image, numerators * scales)
        else:
            tl.store(header + TERMS + term, numerators * scales)
            if _is_last(work + IMAGES_DONE, tl.num_programs(0)):
                _store_terms(outputs, 0, _add_rows(work + TERMS, width, tl.num_programs(0), 2))


@triton.jit
def _store_terms(outputs: tl.tuple, place: tl.tensor, terms: tl.tensor) -> None:
    term = tl.arange(0, 2)
    for index in tl.static_range(len(outputs)):
        tl.store(outputs[index] + place + 0 * term, terms, term == index)
