"""The losses as modules that hold their settings."""

from torch import Tensor, nn

from .losses import compactness_loss, repulsion_loss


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


class CompactnessLoss(nn.Module):
    """See `compactness_loss`."""

    def __init__(self, beta: float = 1.0, reduction: str = "mean", backend: str = "auto") -> None:
        super().__init__()
        self.beta, self.reduction, self.backend = beta, reduction, backend

    def forward(
        self, residuals: Tensor, target_index: Tensor, num_targets: int, image_weights: Tensor | None = None
    ) -> Tensor:
        return compactness_loss(
            residuals, target_index, num_targets, self.beta, image_weights, self.reduction, self.backend
        )
