"""The public functions: check the arguments, give them one form, and hand them to a backend."""

import torch
from torch import Tensor

from . import checks, fused, reference
from .checks import FLOATS, INDICES, LABELS, check_companion

# IoG is exactly 1 whenever a box encloses its neighbour, and -ln(1 - x) has no value there.
MAX_SIGMA = 0.999


def repulsion_loss(
    pred_boxes: Tensor,
    gt_boxes: Tensor,
    target_index: Tensor,
    proposals: Tensor | None = None,
    gt_classes: Tensor | None = None,
    sigma_gt: float = 0.9,
    sigma_box: float = 0.0,
    image_weights: Tensor | None = None,
    reduction: str = "mean",
    backend: str = "auto",
) -> tuple[Tensor, Tensor]:
    """RepGT and RepBox, from Wang et al., "Repulsion Loss" (CVPR 2018, arXiv 1711.07752).

    Boxes are (x1, y1, x2, y2). One image may be passed without the batch axis B.

    Args:
        pred_boxes: [B, N, 4] regressed boxes; the only input that gets a gradient.
        gt_boxes: [B, M, 4]; a box without area is padding.
        target_index: [B, N] index into M; a negative one marks a row that is not a positive.
        proposals: [B, N, 4] boxes that pick each row's neighbour; by default the predictions.
        gt_classes: [B, M] ids within 32 bits; when given, only boxes of one class repel each other.
        sigma_gt, sigma_box: where each term's Smooth_ln turns linear, from 0 to 1.
        image_weights: [B] factors for each image's terms.
        reduction: "mean" or "sum" over images, or "none" for [B].
        backend: "triton", "cpu" or "reference"; "auto" chooses by device and dtype.

    Returns:
        (rep_gt, rep_box), each normalised within its image, in fp32 (fp64 for fp64 predictions).
    """
    shape = checks.check_boxes("pred_boxes", pred_boxes)
    batch, device = shape[:-2], pred_boxes.device
    num_truths = checks.check_boxes("gt_boxes", gt_boxes)[-2]
    check_companion("gt_boxes", gt_boxes, FLOATS, (*batch, num_truths, 4), device)
    check_companion("target_index", target_index, INDICES, shape[:-1], device)
    if proposals is not None:
        check_companion("proposals", proposals, FLOATS, shape, device)
    if gt_classes is not None:
        check_companion("gt_classes", gt_classes, LABELS, (*batch, num_truths), device)
    if image_weights is not None:
        check_companion("image_weights", image_weights, FLOATS, batch, device)
    checks.check_sigma("sigma_gt", sigma_gt)
    checks.check_sigma("sigma_box", sigma_box)
    checks.check_choices(reduction, backend)
    backend = fused.choose_backend(backend, pred_boxes)

    if not batch:
        pred_boxes, gt_boxes, target_index = pred_boxes[None], gt_boxes[None], target_index[None]
        proposals, gt_classes, image_weights = (
            _batched(proposals),
            _batched(gt_classes),
            _batched(image_weights),
        )
        reduction = "sum"
    real = _arithmetic(pred_boxes)
    if num_truths == 0 or 0 in shape:
        return _zero(pred_boxes, real, reduction), _zero(pred_boxes, real, reduction)

    truth, target = _constant(gt_boxes, real), _constant(target_index, torch.int64)
    proposals = None if proposals is None else _constant(proposals, real)
    classes = None if gt_classes is None else _constant(gt_classes, torch.int64)
    weights = None if image_weights is None else _constant(image_weights, real)
    sigma_gt, sigma_box = min(float(sigma_gt), MAX_SIGMA), min(float(sigma_box), MAX_SIGMA)
    if backend != "reference":
        inputs = truth, target, proposals, classes, weights, sigma_gt, sigma_box, reduction
        return fused.repulsion(backend, pred_boxes, inputs)

    pred = pred_boxes.to(real)
    proposals = pred.detach() if proposals is None else proposals
    rep_gt, rep_box = reference.repulsion(pred, truth, target, proposals, classes, sigma_gt, sigma_box)
    return _reduce(rep_gt, weights, reduction), _reduce(rep_box, weights, reduction)


def compactness_loss(
    residuals: Tensor,
    target_index: Tensor,
    num_targets: int,
    beta: float = 1.0,
    image_weights: Tensor | None = None,
    reduction: str = "mean",
    backend: str = "auto",
) -> Tensor:
    """L_com, from Zhang et al., "Occlusion-aware R-CNN" (ECCV 2018, arXiv 1807.08407).

    The Smooth L1 of each target's mean residual, averaged over an image's targets that have more
    than one positive. One image may be passed without the batch axis B.

    Args:
        residuals: [B, N, 4] predicted minus target deltas; the only input that gets a gradient.
        target_index: [B, N] index below `num_targets`; negative where a row is not a positive.
        num_targets: the most ground truths in any image.
        beta: where Smooth L1 turns linear; 0 is plain L1.
        image_weights, reduction, backend: as in `repulsion_loss`.
    """
    shape = checks.check_boxes("residuals", residuals)
    batch, device = shape[:-2], residuals.device
    check_companion("target_index", target_index, INDICES, shape[:-1], device)
    if image_weights is not None:
        check_companion("image_weights", image_weights, FLOATS, batch, device)
    checks.check_num_targets(num_targets)
    checks.check_beta(beta)
    checks.check_choices(reduction, backend)
    backend = fused.choose_backend(backend, residuals)

    if not batch:
        residuals, target_index, image_weights = residuals[None], target_index[None], _batched(image_weights)
        reduction = "sum"
    real = _arithmetic(residuals)
    if num_targets == 0 or 0 in shape:
        return _zero(residuals, real, reduction)

    target = _constant(target_index, torch.int64)
    weights = None if image_weights is None else _constant(image_weights, real)
    if backend != "reference":
        return fused.compactness(
            backend, residuals, (target, weights, int(num_targets), float(beta), reduction)
        )
    per_image = reference.compactness(residuals.to(real), target, int(num_targets), float(beta))
    return _reduce(per_image, weights, reduction)


def _arithmetic(values: Tensor) -> torch.dtype:
    """Never a half type: the area of a 300 x 300 box overflows fp16."""
    return torch.float64 if values.dtype == torch.float64 else torch.float32


def _batched(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor[None]


def _constant(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # Asking first is several times cheaper than a call that changes nothing.
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype, memory_format=torch.contiguous_format)
    return tensor.contiguous()


def _zero(values: Tensor, dtype: torch.dtype, reduction: str) -> Tensor:
    """A sum over no rows: attached to the graph, and untouched by any NaN in `values`."""
    return values[:, :0].sum((1, 2) if reduction == "none" else (0, 1, 2), dtype=dtype)


def _reduce(per_image: Tensor, weights: Tensor | None, reduction: str) -> Tensor:
    if weights is not None:
        per_image = per_image * weights
    if reduction == "none":
        return per_image
    return per_image.mean() if reduction == "mean" else per_image.sum()
