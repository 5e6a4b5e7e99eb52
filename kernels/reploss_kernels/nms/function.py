"""The public functions: their checks, and the choice of a backend."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

from ..checks import FLOATS, LABELS, MAX_ROWS
from ..routing import (
    check_column,
    check_rows,
    is_exported,
    lazy_kernels,
    needs_registered_op,
    takes_cpu_kernel,
    widened,
)
from . import reference

_kernels = lazy_kernels(__package__)


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    classes: Tensor | None = None,
    *,
    limit: int | None = None,
    backend: str = "auto",
) -> Tensor:
    """The rows that `torchvision.ops.nms` keeps, by falling score; the earlier row wins a tie.

    Args:
        boxes: [N, 4] x1, y1, x2, y2. A box that is empty, inverted or not finite overlaps nothing.
        scores: [N]. NaN ranks first.
        iou_threshold: a box is dropped if its IoU with a better, kept box exceeds this.
        classes: [N] integers. Boxes of different classes leave each other alone.
        limit: stop once this many are kept.
        backend: "cpu", "reference" (torchvision's kernel) or "auto".
    """
    most = _check(boxes, scores, iou_threshold, classes, limit)
    boxes, scores, threshold = widened(boxes), widened(scores), float(iou_threshold)
    run = _nms_op if needs_registered_op() and not is_exported() else _nms
    return run(boxes, scores, threshold, classes, most, takes_cpu_kernel(backend, boxes))


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    classes: Tensor | None = None,
    *,
    method: str = "linear",
    sigma: float = 0.5,
    min_score: float = 0.0,
    limit: int | None = None,
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """Soft-NMS (Bodla et al., arXiv 1704.04503): the rows kept and their new scores, by falling score.

    Args:
        boxes, classes, limit: as in `nms`.
        scores: [N] finite. A negative score counts as 0. The new scores carry no gradient.
        iou_threshold: a score decays if its box's IoU with a better box exceeds this. The paper's
            Gaussian method has 0 here.
        method: "linear" scales a score by 1 - IoU, and "gaussian" by exp(-IoU^2 / sigma).
        min_score: a box that falls to this score is dropped.
        backend: "cpu" (which copies from and to a GPU), "reference" or "auto".
    """
    most = _check(boxes, scores, iou_threshold, classes, limit)
    if method not in ("linear", "gaussian"):
        raise ValueError(f"method must be 'linear' or 'gaussian', not {method!r}")
    if method == "gaussian" and not (isinstance(sigma, (float, Real)) and sigma > 0):
        raise ValueError(f"sigma must be a number above 0, not {sigma!r}")
    if not (isinstance(min_score, (float, Real)) and min_score >= -math.inf):
        raise ValueError(f"min_score must be a number, not {min_score!r}")
    boxes, scores = widened(boxes), widened(scores)
    if scores.dtype != boxes.dtype:
        boxes, scores = boxes.double(), scores.double()
    # The backends take a sigma of 0 for the linear method.
    options = float(iou_threshold), float(sigma) if method == "gaussian" else 0.0, float(min_score), most
    run = _soft_nms_op if needs_registered_op() else _soft_nms
    return run(boxes, scores, classes, *options, takes_cpu_kernel(backend, boxes, from_any_device=True))


def _check(boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None, limit: int | None) -> int:
    """Returns the most rows to keep."""
    check_rows("boxes", boxes)
    check_column("scores", scores, FLOATS, boxes)
    if not (isinstance(threshold, (float, Real)) and threshold >= 0):
        raise ValueError(f"iou_threshold must be a number, 0 or more, not {threshold!r}")
    if classes is not None:
        check_column("classes", classes, LABELS, boxes)
    if limit is None:
        return MAX_ROWS * MAX_ROWS
    if not (isinstance(limit, (int, Integral)) and limit >= 0):
        raise ValueError(f"limit must be None or an int, 0 or more, not {limit!r}")
    return int(min(limit, MAX_ROWS * MAX_ROWS))


def _nms(
    boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None, limit: int, fused: bool
) -> Tensor:
    return (_kernels() if fused else reference).nms(boxes, scores, threshold, classes, limit)


def _soft_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    limit: int,
    fused: bool,
) -> tuple[Tensor, Tensor]:
    return (_kernels() if fused else reference).soft_nms(
        boxes, scores, classes, threshold, sigma, min_score, limit
    )


_nms_op = torch.library.custom_op("reploss::nms", _nms, mutates_args=())
_soft_nms_op = torch.library.custom_op("reploss::soft_nms", _soft_nms, mutates_args=())


@_nms_op.register_fake
def _nms_shape(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_soft_nms_op.register_fake
def _soft_nms_shapes(boxes: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    rows = _nms_shape(boxes)
    return rows, boxes.new_empty(rows.shape)
