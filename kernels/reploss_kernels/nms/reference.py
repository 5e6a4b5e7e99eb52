"""The definitions, in PyTorch and torchvision. The loops are scripted while tracing, so they stay loops."""

import torch
from torch import Tensor

from ..modes import reading_back_is_free
from ..routing import is_exported


def nms(boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor | None, limit: int) -> Tensor:
    import torchvision  # noqa: F401 (registers its op; the CPU kernel does without this slow import)

    if scores.dtype != boxes.dtype:
        scores = ranks(scores).to(boxes.dtype)
    if classes is None:
        return torch.ops.torchvision.nms(boxes, scores, threshold)[:limit]
    if is_exported():  # torch.export takes no such loop. Float64 has room to move the classes apart.
        span = torch.cat([boxes.flatten(), boxes.new_ones(1)]).double().nan_to_num(0, 0, 0).abs().max()
        apart = boxes.double() + 3 * span * classes[:, None]
        return torch.ops.torchvision.nms(apart, scores.double(), threshold)[:limit]
    rows = _kept_by_class(boxes, scores, classes, threshold).nonzero()[:, 0]
    return rows[falling(scores[rows])][:limit]


def falling(scores: Tensor) -> Tensor:
    if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
        return scores.argsort(descending=True)  # ONNX's sort is stable, but the exporter knows no `stable`.
    return scores.argsort(descending=True, stable=True)


def ranks(scores: Tensor) -> Tensor:
    """Distinct integers in the order of the scores."""
    return -falling(scores).argsort()


@torch.jit.script_if_tracing
def _kept_by_class(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """One call a class. Moving the classes apart, as `batched_nms` does, would round the corners."""
    kept = torch.zeros_like(classes, dtype=torch.int64)
    for label in torch.unique(classes):
        rows = (classes == label).nonzero()[:, 0]
        found = torch.ops.torchvision.nms(boxes[rows], scores[rows], threshold)
        rows = rows[found.long().view(-1)]  # In a loop, the ONNX exporter forgets its type and shape.
        kept = kept.scatter(0, rows, torch.ones_like(rows))
    return kept


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    limit: int,
) -> tuple[Tensor, Tensor]:
    if reading_back_is_free(scores):
        check_finite(scores)
    labels = torch.zeros_like(scores) if classes is None else classes
    final = _rescore(boxes, scores.clamp(min=0), labels, threshold, sigma, max(min_score, 0.0), limit)
    rows = (final > min_score).nonzero()[:, 0]
    rows = rows[falling(final[rows])][:limit]
    return rows, final[rows]


def check_finite(scores: Tensor) -> None:
    if not scores.isfinite().all():
        row = int((~scores.isfinite()).nonzero()[0])
        raise ValueError(f"Soft-NMS needs finite scores, and row {row} has {float(scores[row])}")


@torch.jit.script_if_tracing
def _rescore(
    boxes: Tensor, scores: Tensor, labels: Tensor, threshold: float, sigma: float, floor: float, limit: int
) -> Tensor:
    """Fixes the best remaining score and decays the others, until none is above the floor."""
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(1)
    final, fixed = torch.zeros_like(scores), 0
    while fixed < limit and bool((scores > floor).sum() > 0):
        best = scores.argmax().view(1)
        final = final.scatter(0, best, scores[best])
        shared = (torch.minimum(high, high[best]) - torch.maximum(low, low[best])).clamp(min=0).prod(1)
        iou = shared / (areas + areas[best] - shared)
        decay = torch.exp(-(iou * iou) / sigma) if sigma > 0 else 1 - iou
        scores = torch.where((iou > threshold) & (labels == labels[best]), scores * decay, scores)
        scores = scores.scatter(0, best, torch.zeros_like(scores[best]))
        fixed += 1
    return final
