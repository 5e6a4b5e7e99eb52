"""The public function and module: check the arguments, give them one form, and hand them to a backend."""

import torch
from torch import Tensor, nn

from .. import checks
from ..arguments import arithmetic, batched, constant, zero
from ..checks import FLOATS, INDICES, LABELS, check_companion
from ..fused import choose_backend
from ..loss import Loss
from . import reference

# IoG is exactly 1 whenever a box encloses its neighbour, and -ln(1 - x) has no value there.
MAX_SIGMA = 0.999


def _example(random: torch.Generator) -> tuple:
    corner = 60 * torch.rand(2, 5, 2, generator=random)
    truth = torch.cat([corner, corner + 50], 2)
    target = torch.randint(-1, 5, (2, 14), generator=random)
    pred = reference.take_rows(truth, target.clamp(min=0)) + 5 * torch.randn(2, 14, 4, generator=random)
    return pred, truth, target, None, None, 0.9, 0.0


REPULSION = Loss(
    __package__,
    "Tensor truth, Tensor target, Tensor? proposals, Tensor? classes, float sigma_gt, float sigma_box",
    terms=2,
    reference=reference.repulsion,
    example=_example,
)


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
    backend = choose_backend(backend, pred_boxes)

    if not batch:
        pred_boxes, gt_boxes, target_index = pred_boxes[None], gt_boxes[None], target_index[None]
        proposals, gt_classes, image_weights = (
            batched(proposals),
            batched(gt_classes),
            batched(image_weights),
        )
        reduction = "sum"
    real = arithmetic(pred_boxes)
    if num_truths == 0 or 0 in shape:
        return zero(pred_boxes, real, reduction), zero(pred_boxes, real, reduction)

    truth, target = constant(gt_boxes, real), constant(target_index, torch.int64)
    proposals = None if proposals is None else constant(proposals, real)
    classes = None if gt_classes is None else constant(gt_classes, torch.int64)
    weights = None if image_weights is None else constant(image_weights, real)
    sigma_gt, sigma_box = min(float(sigma_gt), MAX_SIGMA), min(float(sigma_box), MAX_SIGMA)
    inputs = truth, target, proposals, classes, sigma_gt, sigma_box
    rep_gt, rep_box = REPULSION(backend, pred_boxes, inputs, weights, reduction)
    return rep_gt, rep_box


class RepulsionLoss(nn.Module):
    """See `repulsion_loss`."""

    def __init__(
        self, sigma_gt: float = 0.9, sigma_box: float = 0.0, reduction: str = "mean", backend: str = "auto"
    ) -> None:
        super().__init__()
        self.sigma_gt, self.sigma_box = sigma_gt, sigma_box
        self.reduction, self.backend = reduction, backend

    def forward(
        self,
        pred_boxes: Tensor,
        gt_boxes: Tensor,
        target_index: Tensor,
        proposals: Tensor | None = None,
        gt_classes: Tensor | None = None,
        image_weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        boxes = pred_boxes, gt_boxes, target_index, proposals, gt_classes
        return repulsion_loss(
            *boxes, self.sigma_gt, self.sigma_box, image_weights, self.reduction, self.backend
        )
