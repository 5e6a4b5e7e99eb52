"""A region proposal network that knows ignore regions, full-body boxes and OR-CNN's options."""

from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor

from reploss_kernels import compactness_loss

from .matching import compensate_scale, is_ignored, match
from .targets import ignore_regions


class AnchorTargets(NamedTuple):
    """For one image's A anchors: [A] each one's person, [A, 4] their box, and the number of people."""

    person: Tensor
    boxes: Tensor
    people: int


@PROPOSAL_GENERATOR_REGISTRY.register()
class CrowdRPN(RPN):
    """Detectron2's RPN, which never samples a non-positive anchor that an ignore region half covers.

    Args:
        clip_boxes: whether proposals end at the image's edge. Full-body boxes do not.
        scale_compensation: whether to match anchors as S3FD does.
        compactness_weight: weight of OR-CNN's L_com.
        backend: the loss's backend.
    """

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
        # The matcher sees only each anchor's highest IoU; `match` finds each person's best anchors.
        self.anchor_matcher.allow_low_quality_matches = False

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
        labelled = [self._label_anchors(all_anchors, targets) for targets in gt_instances]
        return [self._subsample_labels(labels) for labels, _ in labelled], [found for _, found in labelled]

    def _label_anchors(self, anchors: Boxes, targets: Instances) -> tuple[Tensor, AnchorTargets]:
        people = targets.gt_boxes
        matches, is_best = match(people, anchors)
        _, labels = self.anchor_matcher(matches.iou[None])
        positive, person = (labels == 1) | is_best, matches.index
        if self.scale_compensation and len(people):
            positive, person = compensate_scale(people, anchors, matches, positive)

        labels.masked_fill_(is_ignored(ignore_regions(targets).gt_boxes, anchors), -1)
        labels.masked_fill_(positive, 1)
        if self.anchor_boundary_thresh >= 0:
            labels.masked_fill_(~anchors.inside_box(targets.image_size, self.anchor_boundary_thresh), -1)
        boxes = people.tensor[person] if len(people) else anchors.tensor
        return labels, AnchorTargets(person, boxes, len(people))

    def losses(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        labels: list[Tensor],
        deltas: list[Tensor],
        targets: list[AnchorTargets],
    ) -> dict[str, Tensor]:
        losses = super().losses(anchors, logits, labels, deltas, [image.boxes for image in targets])
        if self.compactness_weight:
            compactness = self._compactness(Boxes.cat(anchors), torch.stack(labels), cat(deltas, 1), targets)
            losses["loss_rpn_com"] = self.compactness_weight * compactness
        return losses

    def _compactness(
        self, anchors: Boxes, labels: Tensor, deltas: Tensor, targets: list[AnchorTargets]
    ) -> Tensor:
        # The highest labels hold every sampled positive, in a fixed shape and with no host sync.
        top_labels, rows = labels.float().topk(min(self.batch_size_per_image, len(anchors)), dim=1)
        images = torch.arange(len(rows), device=rows.device)[:, None]
        positive = top_labels == 1
        person = torch.stack([image.person for image in targets])[images, rows]
        boxes = torch.stack([image.boxes for image in targets])[images, rows]
        wanted = self.box2box_transform.get_deltas(anchors.tensor[rows].flatten(0, 1), boxes.flatten(0, 1))
        return compactness_loss(
            deltas[images, rows] - wanted.view_as(boxes),
            person.masked_fill_(~positive, -1),
            max(image.people for image in targets),
            beta=self.smooth_l1_beta,
            image_weights=positive.sum(dim=1) / (self.batch_size_per_image * len(targets)),
            reduction="sum",
            backend=self.backend,
        )

    def predict_proposals(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        if self.clip_boxes:
            return super().predict_proposals(anchors, logits, deltas, image_sizes)
        # The stock call always clips, so it is shown each image in the middle of a wider canvas.
        margin = max(max(size) for size in image_sizes)
        shifted = [Boxes(level.tensor + margin) for level in anchors]
        canvases = [(height + 2 * margin, width + 2 * margin) for height, width in image_sizes]
        return [
            Instances(
                size,
                proposal_boxes=Boxes(found.proposal_boxes.tensor - margin),
                objectness_logits=found.objectness_logits,
            )
            for size, found in zip(
                image_sizes, super().predict_proposals(shifted, logits, deltas, canvases), strict=True
            )
        ]
