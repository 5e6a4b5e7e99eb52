"""RepGT and RepBox on a box head's predictions."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from reploss_kernels import repulsion_loss

from .sampled_rois import SampledRoIs, stack_padded
from .targets import people_with_ignored


class BoxDecoder(nn.Module):
    """`Box2BoxTransform.apply_deltas` for [..., 4] tensors in seven launches, where that takes dozens."""

    inverse_weights: Tensor
    sides: Tensor

    def __init__(self, transform: Box2BoxTransform) -> None:
        super().__init__()
        self.scale_clamp = transform.scale_clamp
        self.register_buffer("inverse_weights", 1 / torch.tensor(transform.weights), persistent=False)
        self.register_buffer("sides", torch.tensor([[-0.5], [0.5]]), persistent=False)

    def forward(self, deltas: Tensor, boxes: Tensor) -> Tensor:
        pairs = (*boxes.shape[:-1], 2, 2)
        low, high = boxes.view(pairs).chunk(2, dim=-2)
        shift, log_growth = (deltas * self.inverse_weights).view(pairs).chunk(2, dim=-2)
        # hardtanh is clamp with a backward pass of one launch.
        growth = F.hardtanh(log_growth, -torch.inf, self.scale_clamp).exp()
        corners = torch.addcmul(shift, growth, self.sides)
        return torch.addcmul(low.lerp(high, 0.5), corners, high - low).view(boxes.shape)


class Repulsion(nn.Module):
    """alpha * L_RepGT and beta * L_RepBox, on the scale of Detectron2's box loss.

    Args:
        repel_ignored_people: whether real people outside the training subset are neighbours too.
    """

    def __init__(
        self,
        transform: Box2BoxTransform,
        num_classes: int,
        *,
        alpha: float = 0.5,
        beta: float = 0.5,
        sigma_gt: float = 0.9,
        sigma_box: float = 0.0,
        repel_ignored_people: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.decode = BoxDecoder(transform)
        self.num_classes = num_classes
        self.alpha, self.beta = alpha, beta
        self.sigma_gt, self.sigma_box = sigma_gt, sigma_box
        self.repel_ignored_people = repel_ignored_people
        self.backend = backend

    @classmethod
    def from_config(cls, cfg: CfgNode, transform: Box2BoxTransform) -> "Repulsion":
        options = cfg.MODEL.REPLOSS
        return cls(
            transform,
            cfg.MODEL.ROI_HEADS.NUM_CLASSES,
            alpha=options.ALPHA,
            beta=options.BETA,
            sigma_gt=options.SIGMA_GT,
            sigma_box=options.SIGMA_BOX,
            repel_ignored_people=options.REPEL_IGNORED_PEOPLE,
            backend=options.BACKEND,
        )

    def forward(self, rois: SampledRoIs, targets: list[Instances]) -> dict[str, Tensor]:
        people = [people_with_ignored(each) for each in targets] if self.repel_ignored_people else targets
        # The kernel applies the larger weight for free, so equal weights take no further launch.
        scale = max(self.alpha, self.beta)
        rep_gt, rep_box = repulsion_loss(
            self.decode(rois.deltas, rois.boxes),
            stack_padded([each.gt_boxes.tensor for each in people]),
            rois.target_index,
            proposals=rois.boxes,
            gt_classes=stack_padded([each.gt_classes for each in people]) if self.num_classes > 1 else None,
            sigma_gt=self.sigma_gt,
            sigma_box=self.sigma_box,
            image_weights=rois.image_weights(scale),
            reduction="sum",
            backend=self.backend,
        )
        terms = (("loss_rep_gt", self.alpha, rep_gt), ("loss_rep_box", self.beta, rep_box))
        return {
            name: term if weight == scale else term * (weight / scale)
            for name, weight, term in terms
            if weight
        }
