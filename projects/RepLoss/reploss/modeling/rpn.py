"""A region proposal network that knows ignore regions, full-body boxes and OR-CNN's options."""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .batching import Regression
from .box_coding import clipped, decode_chosen
from .crowd_loss import compactness_term
from .matching import label_boxes
from .sizes import at_most, longest_side
from .suppression import hard_nms


class AnchorTargets(NamedTuple):
    """One image's people, and [A] each positive anchor's person or -1."""

    people: Instances
    person: Tensor


@PROPOSAL_GENERATOR_REGISTRY.register()
class CrowdRPN(RPN):
    """Detectron2's RPN, which never samples a non-positive anchor that an ignore region half covers.

    Args:
        clip_boxes: whether proposals end at the image's edge. Full-body boxes do not.
        scale_compensation: whether to match anchors as S3FD does.
        compactness_weight: weight of OR-CNN's L_com.
        backend: the loss's backend.
    """

    acts_on = ("MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT", "MODEL.ORCNN.SCALE_COMPENSATION")

    @configurable
    def __init__(
        self,
        *,
        clip_boxes: bool = False,
        scale_compensation: bool = False,
        compactness_weight: float = 0.0,
        backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.clip_boxes = clip_boxes
        self.scale_compensation = scale_compensation
        self.compactness_weight = compactness_weight
        self.backend = backend

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {
            "clip_boxes": cfg.MODEL.CLIP_BOXES,
            "scale_compensation": cfg.MODEL.ORCNN.SCALE_COMPENSATION,
            "compactness_weight": cfg.MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT,
            "backend": cfg.MODEL.REPLOSS.BACKEND,
        }

    @torch.no_grad()
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[AnchorTargets]]:
        all_anchors = Boxes.cat(anchors)
        sampled, found = [], []
        for people in gt_instances:
            labels, person = label_boxes(all_anchors, people, self.anchor_matcher, self.scale_compensation)
            if self.anchor_boundary_thresh >= 0:
                labels.masked_fill_(
                    ~all_anchors.inside_box(people.image_size, self.anchor_boundary_thresh), -1
                )
            sampled.append(self._subsample_labels(labels))
            found.append(AnchorTargets(people, person.masked_fill_(sampled[-1] != 1, -1)))
        return sampled, found

    def losses(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        labels: list[Tensor],
        deltas: list[Tensor],
        targets: list[AnchorTargets],
    ) -> dict[str, Tensor]:
        all_anchors = Boxes.cat(anchors).tensor
        wanted = [
            people.gt_boxes.tensor[person] if len(people) else all_anchors for people, person in targets
        ]
        losses = super().losses(anchors, logits, labels, deltas, wanted)
        if self.compactness_weight:
            index = torch.stack([image.person for image in targets])
            losses["loss_rpn_com"] = compactness_term(
                Regression.of_anchors(all_anchors, cat(deltas, 1), index, self.batch_size_per_image),
                [image.people for image in targets],
                self.box2box_transform,
                self.smooth_l1_beta,
                self.compactness_weight / (self.batch_size_per_image * len(targets)),
                self.backend,
            )
        return losses

    @torch.no_grad()
    def predict_proposals(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        """Decodes only the best anchors of each level, and stops NMS at the last proposal wanted."""
        best = [self._best_of_level(*level) for level in zip(anchors, logits, deltas, strict=True)]
        levels = torch.cat([torch.full_like(each[1][0], level).long() for level, each in enumerate(best)])
        boxes, scores = (torch.cat(field, dim=1) for field in zip(*best, strict=True))
        finite = boxes.isfinite().all(dim=2) & scores.isfinite()
        if self.training and not finite.all():
            raise FloatingPointError("The RPN's boxes or scores are not finite")
        # Even a full-body box ends somewhere: pooling takes time in proportion to its size.
        margin = 0 if self.clip_boxes else longest_side(image_sizes)
        proposals = []
        for image, size in enumerate(image_sizes):
            found = clipped(boxes[image], size, margin)
            rows = (finite[image] & found.nonempty(self.min_box_size)).nonzero()[:, 0]
            inputs = found.tensor[rows], scores[image][rows], self.nms_thresh, levels[rows]
            rows = rows[hard_nms(*inputs, self.post_nms_topk[self.training])]
            proposals.append(
                Instances(size, proposal_boxes=found[rows], objectness_logits=scores[image][rows])
            )
        return proposals

    def _best_of_level(self, anchors: Boxes, logits: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor]:
        """[B, k, 4] boxes and their [B, k] logits, in the anchors' order, which settles ties in NMS."""
        count = at_most(logits.shape[1], self.pre_nms_topk[self.training])
        rows = logits.topk(count, dim=1, sorted=False).indices.sort(dim=1).values
        return decode_chosen(self.box2box_transform, deltas, anchors, rows), logits.gather(1, rows).float()
