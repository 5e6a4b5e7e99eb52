"""The first launch: packs each image's positives, in order, so that later work ignores the padding."""

import triton
import triton.language as tl
from torch import Tensor

from .launch import Kernel
from .workspace import (
    CLASS,
    IMAGES_DONE,
    POSITIVES,
    PROGRAMS_DONE,
    PROPOSAL,
    SLOT,
    TARGET,
    VALUES,
    as_ints,
    load_box,
    plane,
    store_box,
)


@triton.jit
def gather_positives(
    values: tl.tensor,
    target_index: tl.tensor,
    proposals: tl.tensor,
    classes: tl.tensor,
    work: tl.tensor,
    width: tl.tensor,
    pitch: tl.tensor,
    rows: tl.tensor,
    targets: tl.tensor,
    has_proposals: tl.tensor,
    has_classes: tl.tensor,
    BY_POSITIVE: tl.constexpr,
    CHUNK: tl.constexpr,
    SCAN: tl.constexpr,
) -> None:
    image = tl.program_id(0).to(tl.int64)
    header = work + image * width
    span = tl.cdiv(rows, tl.num_programs(1))
    start = tl.minimum(tl.program_id(1) * span, rows)
    end = tl.minimum(start + span, rows)
    target_index += image * rows

    # Counting the earlier rows again is cheaper than waiting for the programs that own them.
    count = 0
    scanned = 0
    while scanned < start:
        earlier = scanned + tl.arange(0, SCAN)
        count += tl.sum((tl.load(target_index + earlier, earlier < start, -1) >= 0).to(tl.int32))
        scanned += SCAN

    while start < end:
        row = start + tl.arange(0, CHUNK)
        # Every index past the last target becomes `targets`, which the next kernel turns into NaN.
        target = tl.load(target_index + row, row < end, -1)
        positive = target >= 0
        target = tl.minimum(target, targets).to(tl.int32)
        corners = (image * rows + row) * 4
        box = load_box(values + corners, 1, positive)
        if BY_POSITIVE:
            label = tl.load(
                classes + image * targets + target, positive & (target < targets * has_classes), 0
            )
            proposal = box
            if has_proposals != 0:
                proposal = load_box(proposals + corners, 1, positive)

        place = count + tl.cumsum(positive.to(tl.int32), 0) - 1
        tl.store(as_ints(plane(header, pitch, TARGET)) + place, target, positive)
        store_box(plane(header, pitch, VALUES) + place, pitch, box, positive)
        if BY_POSITIVE:
            tl.store(as_ints(plane(header, pitch, CLASS)) + place, label.to(tl.int32), positive)
            store_box(plane(header, pitch, PROPOSAL) + place, pitch, proposal, positive)
            slot = place
        else:
            slot = tl.minimum(target, targets - 1)
        tl.store(as_ints(plane(header, pitch, SLOT)) + row, tl.where(positive, slot, -1), row < end)
        count += tl.sum(positive.to(tl.int32))
        start += CHUNK

    if tl.program_id(1) == tl.num_programs(1) - 1:
        tl.store(as_ints(header) + POSITIVES, count)
        tl.store(as_ints(header) + PROGRAMS_DONE, 0)
        tl.store(as_ints(header) + IMAGES_DONE, 0)


# Where each positive has a gradient of its own, and where a target's positives share one.
BY_POSITIVE = Kernel(gather_positives, warps=8, BY_POSITIVE=True, CHUNK=512, SCAN=2048)
BY_TARGET = Kernel(gather_positives, warps=8, BY_POSITIVE=False, CHUNK=512, SCAN=2048)
MAX_PROGRAMS = 64  # An image; this keeps the recounting linear in N.


def gather(
    kernel: Kernel,
    values: Tensor,
    target: Tensor,
    proposals: Tensor | None,
    classes: Tensor | None,
    work: Tensor,
    sizes: tuple[int, int, int, int, int],
) -> None:
    """`sizes` is (images, workspace width, pitch, rows, targets)."""
    images, width, pitch, rows, targets = sizes
    kernel(
        images,
        min(-(-rows // kernel.constants["CHUNK"]), MAX_PROGRAMS),
        # An absent input is never read, so any tensor of its dtype can stand in.
        (
            values.contiguous(),
            target,
            work if proposals is None else proposals,
            target if classes is None else classes,
            work,
        ),
        (width, pitch, rows, targets, int(proposals is not None), int(classes is not None)),
    )
