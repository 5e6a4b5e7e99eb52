"""The one scratch tensor that the kernels share: for each image, a header and then planes of fp32.

A plane is `pitch` long. SLOT is indexed by input row; the others by place among the positives.
"""

import triton
import triton.language as tl

# The header. The first three are int32; SCALES and TERMS have a value for each of two terms.
POSITIVES, PROGRAMS_DONE, IMAGES_DONE, SCALES, TERMS, HEADER = map(tl.constexpr, (0, 1, 2, 4, 6, 32))

# Planes. From VALUES on, each name but CLASS covers four, and GRADIENTS four for each term.
SLOT, TARGET, VALUES, PARTIALS, GRADIENTS, PROPOSAL, CLASS = map(tl.constexpr, (0, 1, 2, 6, 10, 18, 22))
_HEADER = HEADER.value


def workspace_width(planes: int, pitch: int) -> int:
    return _HEADER + planes * pitch


@triton.jit
def as_ints(pointer: tl.tensor) -> tl.tensor:
    return pointer.to(tl.pointer_type(tl.int32))


@triton.jit
def plane(header: tl.tensor, pitch: tl.tensor, index: tl.constexpr) -> tl.tensor:
    return header + (HEADER + index * pitch)


@triton.jit
def load_box(first: tl.tensor, step: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Widened to fp32. A masked box has no area, so it meets nothing."""
    return (
        tl.load(first, mask, 0.0).to(tl.float32),
        tl.load(first + step, mask, 0.0).to(tl.float32),
        tl.load(first + 2 * step, mask, 0.0).to(tl.float32),
        tl.load(first + 3 * step, mask, 0.0).to(tl.float32),
    )


@triton.jit
def store_box(first: tl.tensor, step: tl.tensor, box: tl.tuple, mask: tl.tensor) -> None:
    for corner in tl.static_range(4):
        tl.store(first + corner * step, box[corner], mask)


@triton.jit
def is_finite(value: tl.tensor) -> tl.tensor:
    return tl.abs(value) < float("inf")


@triton.jit
def box_is_finite(box: tl.tuple) -> tl.tensor:
    return is_finite(box[0]) & is_finite(box[1]) & is_finite(box[2]) & is_finite(box[3])
