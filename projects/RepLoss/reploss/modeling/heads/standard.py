"""Faster and Mask R-CNN's box head, with RepLoss, OR-CNN, ignore regions and hard example mining."""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.structures import Instances
from torch import Tensor
from torch.nn import functional as F

from reploss.errors import UserError

from ..batching import labelled_boxes, of_class
from ..box_coding import encode
from ..iou_scores import iou_score_loss
from ..part_pooling import PARTS, PartPooling, visibility
from ..sizes import by_image
from ..visible_boxes import VisibleBoxes
from .base import CrowdROIHeads, probabilities, regressed

EVERY_PROPOSAL = 2**30


class _Outputs(NamedTuple):
    predictions: tuple[Tensor, Tensor]
    """The class logits and the deltas."""
    part_logits: Tensor | None
    visible_deltas: Tensor | None


@ROI_HEADS_REGISTRY.register()
class RepLossROIHeads(CrowdROIHeads, StandardROIHeads):
    """With every option off, and no ignore regions, this gives `StandardROIHeads`' losses.

    Losses: `loss_cls`, `loss_box_reg` (attraction), and when on, `loss_rep_gt`, `loss_rep_box`, `loss_com`
    and `loss_occ`. With part pooling, detections have `part_scores`, [5] each.

    Args:
        ohem: whether to train on the RoIs of highest loss instead of a random sample.
        visible_nms: whether to learn visible boxes too, as `loss_visible_box`, and have NMS compare those.
        iou_scores: whether `loss_cls` trains each score towards its regressed box's IoU.
        second_look: whether detecting runs the head again on its own boxes, and averages the two scores.
    """

    acts_on = (
        *CrowdROIHeads.acts_on,
        "MODEL.ORCNN.PART_POOLING",
        "MODEL.ROI_HEADS.OHEM",
        "MODEL.ROI_HEADS.VISIBLE_NMS",
        "MODEL.ROI_HEADS.IOU_SCORES",
        "MODEL.ROI_HEADS.SECOND_LOOK",
    )

    @configurable
    def __init__(
        self,
        *,
        part_pooling: PartPooling | None = None,
        occlusion_weight: float = 1.0,
        ohem: bool = False,
        visible_nms: bool = False,
        iou_scores: bool = False,
        second_look: bool = False,
        **kwargs: Any,
    ) -> None:
        self.hard_examples = kwargs["batch_size_per_image"] if ohem else None
        if ohem:
            kwargs.update(batch_size_per_image=EVERY_PROPOSAL, positive_fraction=1.0)
        super().__init__(**kwargs)
        self.part_pooling = part_pooling
        self.iou_scores, self.second_look = iou_scores, second_look
        if iou_scores and getattr(self.box_predictor, "use_sigmoid_ce", False):
            raise UserError("MODEL.ROI_HEADS.IOU_SCORES needs the softmax; set USE_SIGMOID_CE to False")
        self.occlusion_weight = occlusion_weight
        self.visible_boxes = VisibleBoxes(self.box_predictor.bbox_pred.in_features) if visible_nms else None

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        shared = super().from_config(cfg, input_shape)
        channels = input_shape[shared["box_in_features"][0]].channels
        return shared | {
            "part_pooling": PartPooling(channels, cfg.MODEL.ORCNN.PART_GATE)
            if cfg.MODEL.ORCNN.PART_POOLING
            else None,
            "occlusion_weight": cfg.MODEL.ORCNN.OCCLUSION_WEIGHT,
            "ohem": cfg.MODEL.ROI_HEADS.OHEM,
            "visible_nms": cfg.MODEL.ROI_HEADS.VISIBLE_NMS,
            "iou_scores": cfg.MODEL.ROI_HEADS.IOU_SCORES,
            "second_look": cfg.MODEL.ROI_HEADS.SECOND_LOOK,
        }

    def _predict(self, maps: list[Tensor], rois: list[Instances]) -> _Outputs:
        boxes = [each.proposal_boxes for each in rois]
        if self.part_pooling is None:
            pooled, part_logits = self.box_pooler(maps, boxes), None
        else:
            pooled, part_logits = self.part_pooling(self.box_pooler, maps, boxes)
            # The next layer absorbs this constant. Without it, that layer learns from the sum of six regions
            # up to 36 times as fast as from one, and its units die at the usual rates.
            pooled = pooled / (1 + len(PARTS)) if self.part_pooling.gate is None else pooled
        features = self.box_head(pooled)
        visible = None if self.visible_boxes is None else self.visible_boxes(features)
        return _Outputs(self.box_predictor(features), part_logits, visible)

    def box_losses(
        self, features: dict[str, Tensor], rois: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        maps = self.box_maps(features)
        if self.hard_examples is not None:
            rois = self._hardest(maps, rois, self.hard_examples)
        predictions, part_logits, visible = self._predict(maps, rois)
        losses = self.box_predictor.losses(predictions, rois)
        if self.iou_scores:
            losses["loss_cls"] = iou_score_loss(self.box_predictor, predictions, rois)
        losses |= self.crowd_loss.of_rois(self.box_predictor, predictions, rois, targets)
        if self.part_pooling is not None and part_logits is not None:
            occlusion = self.part_pooling.loss(part_logits, rois, self.num_classes)
            losses["loss_occ"] = self.occlusion_weight * occlusion
        if visible is not None:
            losses["loss_visible_box"] = VisibleBoxes.loss(visible, rois, self.box_predictor)
        return losses

    @torch.no_grad()
    def _hardest(self, maps: list[Tensor], rois: list[Instances], count: int) -> list[Instances]:
        """OHEM (Shrivastava et al., arXiv 1604.03540): each image's RoIs of highest class plus box loss."""
        logits, deltas = self._predict(maps, rois).predictions
        # Autocast would reuse the weights it has just cast, which carry no gradient.
        torch.clear_autocast_cache()
        classes, boxes, people = labelled_boxes(rois)
        box_loss = F.smooth_l1_loss(
            of_class(deltas.float(), classes),
            encode(self.box_predictor.box2box_transform, boxes, people),
            beta=self.box_predictor.smooth_l1_beta,
            reduction="none",
        ).sum(dim=1)
        loss = F.cross_entropy(logits, classes, reduction="none") + box_loss * (classes != self.num_classes)
        per_image = zip(rois, by_image(loss, rois), strict=True)
        return [each[losses.topk(min(count, len(each))).indices] for each, losses in per_image]

    def candidates(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        maps = self.box_maps(features)
        (logits, deltas), part_logits, visible = self._predict(maps, proposals)
        scores = probabilities(self.box_predictor, logits, proposals)
        if self.second_look:
            likeliest = of_class(deltas, logits[:, :-1].argmax(dim=1))
            proposals = self.as_rois(regressed(self.box_predictor, likeliest, proposals), proposals)
            (logits, deltas), part_logits, visible = self._predict(maps, proposals)
            again = probabilities(self.box_predictor, logits, proposals)
            scores = [(first + second) / 2 for first, second in zip(scores, again, strict=True)]
        boxes = regressed(self.box_predictor, deltas, proposals)
        fields = {}
        if part_logits is not None:
            fields["part_scores"] = by_image(visibility(part_logits), proposals)
        if visible is not None:
            fields["visible_boxes"] = regressed(self.box_predictor, visible, proposals)
        return [
            self.image_candidates(
                boxes[image],
                scores[image],
                each.image_size,
                **{name: rows[image] for name, rows in fields.items()},
            )
            for image, each in enumerate(proposals)
        ]
