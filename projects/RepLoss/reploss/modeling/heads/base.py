"""What the heads on RoIs share: the order of their steps, and detections that may cross the image's edge."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import FastRCNNOutputLayers, StandardROIHeads
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import ImageList, Instances
from torch import Tensor

from reploss.errors import UserError

from ..batching import of_class
from ..box_coding import clipped
from ..crowd_loss import CrowdLoss
from ..layers import specialise
from ..pooling import PyramidPooler
from ..sizes import by_image, longest_side
from ..suppression import Suppression, as_candidates


def regressed(predictor: FastRCNNOutputLayers, deltas: Tensor, rois: list[Instances]) -> list[Tensor]:
    """As `predict_boxes`, which would fix the number of RoIs in a traced graph."""
    boxes = torch.cat([each.proposal_boxes.tensor for each in rois])
    return by_image(predictor.box2box_transform.apply_deltas(deltas, boxes), rois)


def probabilities(predictor: FastRCNNOutputLayers, logits: Tensor, rois: list[Instances]) -> list[Tensor]:
    """As `predict_probs`, likewise, and in fp32. Detectron2 0.6 has only the softmax."""
    logits = logits.float()
    return by_image(
        logits.sigmoid() if getattr(predictor, "use_sigmoid_ce", False) else logits.softmax(1), rois
    )


class CrowdROIHeads(StandardROIHeads):
    """A subclass gives `box_losses` and `candidates`. A mask head is Detectron2's own.

    Args:
        suppression: makes detections of the candidates.
        clip_boxes: whether boxes end at the image's edge. Full-body boxes do not.
    """

    acts_on: tuple[str, ...] = ("MODEL.ROI_HEADS.NMS_METHOD",)

    @configurable
    def __init__(
        self, *, crowd_loss: CrowdLoss, suppression: Suppression, clip_boxes: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if self.train_on_pred_boxes and self.mask_on:
            raise UserError("MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES is not supported; set it to False")
        specialise(self, {ROIPooler: PyramidPooler})
        if not type(self)._forward_box.__module__.startswith("detectron2."):
            raise UserError(
                f"{type(self).__name__} replaces _forward_box, which this head never calls; "
                "replace box_losses and candidates instead"
            )
        self.crowd_loss = crowd_loss
        self.suppression = suppression
        self.clip_boxes = clip_boxes

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "crowd_loss": CrowdLoss(cfg),
            "suppression": Suppression.from_config(cfg, cfg.MODEL.ROI_HEADS),
            "clip_boxes": cfg.MODEL.CLIP_BOXES,
        }

    def box_losses(
        self, features: dict[str, Tensor], rois: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        raise NotImplementedError

    def candidates(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        """Each image's boxes before NMS."""
        raise NotImplementedError

    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        proposals: list[Instances],
        targets: list[Instances] | None = None,
    ) -> tuple[list[Instances], dict[str, Tensor]]:
        if not self.training:
            found = [self.suppression(each) for each in self.candidates(features, proposals)]
            return self.forward_with_given_boxes(features, found), {}
        assert targets is not None
        rois = self.crowd_loss.sample_rois(self, proposals, targets)
        losses = self.box_losses(features, rois, targets)
        return rois, losses | self._forward_mask(features, rois) | self._forward_keypoint(features, rois)

    def box_maps(self, features: dict[str, Tensor]) -> list[Tensor]:
        return [features[name] for name in self.box_in_features]

    def as_rois(self, boxes: list[Tensor], rois: list[Instances]) -> list[Instances]:
        """The boxes that were regressed from `rois`, to be pooled in their turn."""
        # Even a full-body box ends somewhere: pooling takes time in proportion to its size.
        margin = 0 if self.clip_boxes else longest_side([each.image_size for each in rois])
        return [
            Instances(each.image_size, proposal_boxes=clipped(moved, each.image_size, margin))
            for moved, each in zip(boxes, rois, strict=True)
        ]

    def image_candidates(
        self, boxes: Tensor, scores: Tensor, size: tuple[int, int], **fields: Tensor
    ) -> Instances:
        """From one image's [R, 4] or [R, 4K] boxes, [R, K + 1] scores, and further fields of its RoIs."""
        rows, classes = (scores[:, :-1] > self.suppression.min_score).nonzero(as_tuple=True)
        return as_candidates(
            of_class(boxes[rows], classes),
            size,
            self.clip_boxes,
            scores=scores[rows, classes],
            pred_classes=classes,
            **{name: field[rows] for name, field in fields.items()},
        )
