"""The one piece that gives any head RepLoss, OR-CNN's compactness loss and ignore regions.

Shapes: B images, N boxes in the image that has most.
"""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import FastRCNNOutputLayers, ROIHeads
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from reploss_kernels import compactness_loss, repulsion_loss

from .batching import Regression, stack_padded
from .box_coding import decode, encode
from .matching import label_boxes
from .targets import ignore_regions, people_with_ignored

# What a shift by a share of the box's size costs, for each unit of that share.
FASTER_RCNN_SLOPE = 10.0
IOU_LOSS_SLOPE = 2.0


def attraction_strength(transform: Box2BoxTransform, loss_type: str) -> float:
    """How hard a box loss pulls, against Smooth L1 on the deltas of Faster R-CNN, (10, 10, 5, 5)."""
    return (transform.weights[0] if loss_type == "smooth_l1" else IOU_LOSS_SLOPE) / FASTER_RCNN_SLOPE


def compactness_term(
    regression: Regression,
    targets: list[Instances],
    transform: Box2BoxTransform,
    beta: float,
    weight: float,
    backend: str,
) -> Tensor:
    """L_com, with `weight` for each positive."""
    boxes, deltas, target_index = regression
    # The row that is added is the one that -1 finds, even in a batch without people.
    people = F.pad(stack_padded([each.gt_boxes.tensor for each in targets]), (0, 0, 0, 1))
    images = torch.arange(len(people), device=people.device)[:, None]
    return compactness_loss(
        deltas - encode(transform, boxes, people[images, target_index]),
        target_index,
        people.shape[1] - 1,
        beta=beta,
        image_weights=(target_index >= 0).sum(dim=1) * weight,
        reduction="sum",
        backend=backend,
    )


class CrowdLoss(nn.Module):
    """Built as `CrowdLoss(cfg)`. It has no weights, and returns only the terms that are on.

    A head on RoIs calls `sample_rois` and `of_rois`. A dense head calls `label_boxes`, and then `of_deltas`,
    or this module itself on decoded boxes.

    Args:
        repel_ignored_people: whether real people outside the training subset are neighbours too.
    """

    acts_on = ("MODEL.REPLOSS.ALPHA", "MODEL.REPLOSS.BETA", "MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT")
    label_boxes = staticmethod(label_boxes)

    @configurable
    def __init__(
        self,
        *,
        alpha: float = 0.5,
        beta: float = 0.5,
        sigma_gt: float = 0.9,
        sigma_box: float = 0.0,
        repel_ignored_people: bool = False,
        compactness_weight: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self.alpha, self.beta = alpha, beta
        self.sigma_gt, self.sigma_box = sigma_gt, sigma_box
        self.repel_ignored_people = repel_ignored_people
        self.compactness_weight = compactness_weight
        self.backend = backend

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.REPLOSS
        return {
            "alpha": options.ALPHA,
            "beta": options.BETA,
            "sigma_gt": options.SIGMA_GT,
            "sigma_box": options.SIGMA_BOX,
            "repel_ignored_people": options.REPEL_IGNORED_PEOPLE,
            "compactness_weight": cfg.MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT,
            "backend": options.BACKEND,
        }

    def forward(
        self,
        pred_boxes: Tensor,
        target_index: Tensor,
        targets: list[Instances],
        weight: float,
        proposals: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """`loss_rep_gt` and `loss_rep_box`.

        Args:
            pred_boxes, proposals: [B, N, 4] the regressed boxes, and those they were regressed from.
            target_index: [B, N] each positive's person; -1 elsewhere.
            weight: what the head's own box loss gives one positive, such as 1 over their number.
        """
        people = [people_with_ignored(each) for each in targets] if self.repel_ignored_people else targets
        # The kernel applies the larger weight for free, so equal weights take no further launch.
        scale = max(self.alpha, self.beta)
        if not scale:
            return {}
        rep_gt, rep_box = repulsion_loss(
            pred_boxes,
            stack_padded([each.gt_boxes.tensor for each in people]),
            target_index,
            proposals=proposals,
            gt_classes=stack_padded([each.gt_classes for each in people]),
            sigma_gt=self.sigma_gt,
            sigma_box=self.sigma_box,
            image_weights=(target_index >= 0).sum(dim=1) * (scale * weight),
            reduction="sum",
            backend=self.backend,
        )
        terms = (("loss_rep_gt", self.alpha, rep_gt), ("loss_rep_box", self.beta, rep_box))
        return {name: term if own == scale else term * (own / scale) for name, own, term in terms if own}

    @property
    def is_on(self) -> bool:
        return bool(self.alpha or self.beta or self.compactness_weight)

    def of_deltas(
        self,
        regression: Regression,
        targets: list[Instances],
        transform: Box2BoxTransform,
        *,
        weight: float,
        strength: float = 1.0,
        smooth_l1_beta: float = 0.0,
    ) -> dict[str, Tensor]:
        """Both repulsion terms, times `strength` (see `attraction_strength`), and `loss_com`."""
        losses = {}
        if self.alpha or self.beta:
            boxes, deltas, target_index = regression
            losses = self(decode(transform, deltas, boxes), target_index, targets, weight * strength, boxes)
        if self.compactness_weight:
            losses["loss_com"] = compactness_term(
                regression, targets, transform, smooth_l1_beta, weight * self.compactness_weight, self.backend
            )
        return losses

    @torch.no_grad()
    def sample_rois(
        self, heads: ROIHeads, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        """`heads.label_and_sample_proposals`, without the ignored proposals and with a `gt_index`."""
        usable, numbered = [], []
        for found, people in zip(proposals, targets, strict=True):
            if len(ignore_regions(people)):
                labels, _ = label_boxes(found.proposal_boxes, people, heads.proposal_matcher)
                found = found[(labels >= 0).nonzero()[:, 0]]
            usable.append(found)
            # The stock sampler forgets each RoI's person, but forwards any `gt_` field.
            index = torch.arange(len(people), device=people.gt_boxes.device)
            numbered.append(Instances(people.image_size, **people.get_fields(), gt_index=index))
        return heads.label_and_sample_proposals(usable, numbered)

    def of_rois(
        self,
        predictor: FastRCNNOutputLayers,
        predictions: tuple[Tensor, Tensor],
        rois: list[Instances],
        targets: list[Instances],
        strength: float = 1.0,
    ) -> dict[str, Tensor]:
        """The terms to add to `predictor.losses(predictions, rois)`, which divides by all the RoIs."""
        if not self.is_on:
            return {}
        _, deltas = predictions
        return self.of_deltas(
            Regression.of_rois(rois, deltas, predictor.num_classes),
            targets,
            predictor.box2box_transform,
            weight=1 / max(len(deltas), 1),
            strength=strength,
            smooth_l1_beta=predictor.smooth_l1_beta,
        )
