"""The public function: its checks, and the choice of a backend."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..routing import check_device, check_rows, lazy_kernels, needs_registered_op, takes_cpu_kernel, widened
from . import reference

_kernels = lazy_kernels(__package__)


class Matches(NamedTuple):
    """Four tensors [A], with a value for each box.

    Attributes:
        iou: its highest IoU with a ground truth, or 0.
        truth_index: the first ground truth with that IoU, or 0.
        is_best: whether some ground truth overlaps it, and no other box more: a low-quality match.
        coverage: the largest share of it that a single ignore region covers, or 0.
    """

    iou: Tensor
    truth_index: Tensor
    is_best: Tensor
    coverage: Tensor


def match_boxes(
    truth: Tensor, boxes: Tensor, ignore_regions: Tensor | None = None, *, backend: str = "auto"
) -> Matches:
    """What a detector needs from the [M, A] matrix of IoUs to label one image's boxes, without the matrix.

    All are x1, y1, x2, y2. A box that is empty, inverted or not finite overlaps nothing.

    Args:
        truth: [M, 4] the ground truths.
        boxes: [A, 4] anchors or proposals. It is fastest if neighbours follow each other, as anchors do.
        ignore_regions: [R, 4].
        backend: "cpu", "reference" (PyTorch, a block of the matrix at a time) or "auto".
    """
    check_rows("boxes", boxes)
    boxes = widened(boxes)
    regions = boxes[:0] if ignore_regions is None else ignore_regions
    for name, others in (("truth", truth), ("ignore_regions", regions)):
        check_rows(name, others)
        check_device(name, others, boxes)
    inputs = widened(truth).to(boxes.dtype), boxes, widened(regions).to(boxes.dtype)
    if not takes_cpu_kernel(backend, boxes):
        return Matches(*reference.match(*inputs))
    return Matches(*(_match_op if needs_registered_op() else _kernels().match)(*inputs))


@torch.library.custom_op("reploss::match_boxes", mutates_args=())
def _match_op(truth: Tensor, boxes: Tensor, regions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return _kernels().match(truth, boxes, regions)


@_match_op.register_fake
def _match_shapes(truth: Tensor, boxes: Tensor, regions: Tensor) -> tuple[Tensor, ...]:
    kinds = torch.float32, torch.int64, torch.bool, torch.float32
    return tuple(boxes.new_empty(boxes.shape[0], dtype=kind) for kind in kinds)
