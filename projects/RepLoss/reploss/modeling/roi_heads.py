"""The box head: Detectron2's, with ignore regions, RepLoss, OR-CNN and hard example mining."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor
from torch.nn import functional as F

from reploss_kernels import compactness_loss

from .matching import is_ignored
from .part_pooling import PARTS, PartPooling, visibility
from .repulsion import Repulsion
from .sampled_rois import SampledRoIs, matched_boxes, of_class
from .suppression import Suppression
from .targets import ignore_regions

EVERY_PROPOSAL = 2**30


@ROI_HEADS_REGISTRY.register()
class RepLossROIHeads(StandardROIHeads):
    """With every option off, and no ignore regions, this gives `StandardROIHeads`' losses.

    Losses: `loss_cls`, `loss_box_reg` (attraction), and when on, `loss_rep_gt`, `loss_rep_box`, `loss_com`
    and `loss_occ`. With part pooling, detections have `part_scores`, [5] each.

    Args:
        suppression: makes detections of the candidate boxes; None returns the candidates.
        ohem: whether to train on the RoIs of highest loss instead of a random sample.
        clip_boxes: whether detections end at the image's edge. Full-body boxes do not.
        backend: the compactness loss's backend.
    """

    @configurable
    def __init__(
        self,
        *,
        suppression: Suppression | None,
        repulsion: Repulsion | None = None,
        part_pooling: PartPooling | None = None,
        compactness_weight: float = 0.0,
        occlusion_weight: float = 1.0,
        ohem: bool = False,
        clip_boxes: bool = False,
        backend: str = "auto",
        **kwargs: Any,
    ) -> None:
        self.hard_examples = kwargs["batch_size_per_image"] if ohem else None
        if ohem:
            kwargs.update(batch_size_per_image=EVERY_PROPOSAL, positive_fraction=1.0)
        super().__init__(**kwargs)
        self.suppression = suppression
        self.repulsion = repulsion
        self.part_pooling = part_pooling
        self.compactness_weight = compactness_weight
        self.occlusion_weight = occlusion_weight
        self.clip_boxes = clip_boxes
        self.backend = backend

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        stock = super().from_config(cfg, input_shape)
        reploss, orcnn = cfg.MODEL.REPLOSS, cfg.MODEL.ORCNN
        transform = stock["box_predictor"].box2box_transform
        channels = input_shape[stock["box_in_features"][0]].channels
        return stock | {
            "suppression": Suppression.from_config(cfg),
            "repulsion": Repulsion.from_config(cfg, transform) if reploss.ALPHA or reploss.BETA else None,
            "part_pooling": PartPooling(channels) if orcnn.PART_POOLING else None,
            "compactness_weight": orcnn.HEAD_COMPACTNESS_WEIGHT,
            "occlusion_weight": orcnn.OCCLUSION_WEIGHT,
            "ohem": cfg.MODEL.ROI_HEADS.OHEM,
            "clip_boxes": cfg.MODEL.CLIP_BOXES,
            "backend": reploss.BACKEND,
        }

    @property
    def _uses_fused_losses(self) -> bool:
        return self.repulsion is not None or bool(self.compactness_weight)

    @torch.no_grad()
    def label_and_sample_proposals(
        self, proposals: list[Instances], targets: list[Instances]
    ) -> list[Instances]:
        usable = [self._without_ignored(*image) for image in zip(proposals, targets, strict=True)]
        sampled = super().label_and_sample_proposals(
            usable, _numbered(targets) if self._uses_fused_losses else targets
        )
        for rois, people in zip(sampled, targets, strict=True):
            rois._people = people  # The stock forward pass hands `_forward_box` the RoIs alone.
        return sampled

    def _without_ignored(self, proposals: Instances, targets: Instances) -> Instances:
        regions = ignore_regions(targets).gt_boxes
        if len(regions) == 0:
            return proposals
        _, labels = self.proposal_matcher(pairwise_iou(targets.gt_boxes, proposals.proposal_boxes))
        (rows,) = ((labels == 1) | ~is_ignored(regions, proposals.proposal_boxes)).nonzero(as_tuple=True)
        return proposals[rows]

    def _forward_box(self, features: dict[str, Tensor], proposals: list[Instances]) -> Any:
        # Detectron2 casts RoIs to the features' type, and bfloat16 would move a box by up to 8 pixels.
        maps = [features[name].float() for name in self.box_in_features]
        return self._box_losses(maps, proposals) if self.training else self._detect(maps, proposals)

    def _predict(
        self, maps: list[Tensor], rois: list[Instances]
    ) -> tuple[tuple[Tensor, Tensor], Tensor | None]:
        """The class logits with the deltas, and the parts' logits."""
        boxes = [each.proposal_boxes for each in rois]
        if self.part_pooling is None:
            pooled, part_logits = self.box_pooler(maps, boxes), None
        else:
            pooled, part_logits = self.part_pooling(self.box_pooler, maps, boxes)
            # The next layer absorbs this constant. Without it, that layer learns from the sum of six regions
            # up to 36 times as fast as from one, and its units die at the usual rates.
            pooled = pooled / (1 + len(PARTS))
        return self.box_predictor(self.box_head(pooled)), part_logits

    def _box_losses(self, maps: list[Tensor], rois: list[Instances]) -> dict[str, Tensor]:
        targets = [each._people for each in rois]
        if self.hard_examples is not None:
            rois = self._hardest(maps, rois, self.hard_examples)
        predictions, part_logits = self._predict(maps, rois)
        losses = self.box_predictor.losses(predictions, rois)
        if self._uses_fused_losses:
            batch = SampledRoIs(rois, predictions[1], self.num_classes)
            if self.repulsion is not None:
                losses.update(self.repulsion(batch, targets))
            if self.compactness_weight:
                losses["loss_com"] = compactness_loss(
                    batch.deltas - batch.by_image(self._target_deltas(rois)),
                    batch.target_index,
                    max(len(people) for people in targets),
                    beta=self.box_predictor.smooth_l1_beta,
                    image_weights=batch.image_weights(self.compactness_weight),
                    reduction="sum",
                    backend=self.backend,
                )
        if self.part_pooling is not None and part_logits is not None:
            losses["loss_occ"] = self.occlusion_weight * self.part_pooling.loss(
                part_logits, rois, self.num_classes
            )
        return losses

    def _target_deltas(self, rois: list[Instances]) -> Tensor:
        boxes = torch.cat([each.proposal_boxes.tensor for each in rois])
        return self.box_predictor.box2box_transform.get_deltas(boxes, matched_boxes(rois))

    @torch.no_grad()
    def _hardest(self, maps: list[Tensor], rois: list[Instances], count: int) -> list[Instances]:
        """OHEM (Shrivastava et al., arXiv 1604.03540): each image's RoIs of highest class plus box loss."""
        (logits, deltas), _ = self._predict(maps, rois)
        # Autocast would reuse the weights it has just cast, which carry no gradient.
        torch.clear_autocast_cache()
        classes = torch.cat([each.gt_classes for each in rois])
        box_loss = F.smooth_l1_loss(
            of_class(deltas.float(), classes),
            self._target_deltas(rois),
            beta=self.box_predictor.smooth_l1_beta,
            reduction="none",
        ).sum(dim=1)
        loss = F.cross_entropy(logits, classes, reduction="none") + box_loss * (classes != self.num_classes)
        per_image = zip(rois, loss.split([len(each) for each in rois]), strict=True)
        return [each[losses.topk(min(count, len(each))).indices] for each, losses in per_image]

    def _detect(self, maps: list[Tensor], proposals: list[Instances]) -> list[Instances]:
        (logits, deltas), part_logits = self._predict(maps, proposals)
        predictions = (logits.float(), deltas)
        boxes = self.box_predictor.predict_boxes(predictions, proposals)
        scores = self.box_predictor.predict_probs(predictions, proposals)
        parts = (
            None if part_logits is None else visibility(part_logits).split([len(each) for each in proposals])
        )
        results = []
        for image, each in enumerate(proposals):
            found, rows = self._candidates(boxes[image], scores[image][:, :-1], each.image_size)
            if parts is not None:
                found.part_scores = parts[image][rows]
            results.append(found if self.suppression is None else self.suppression(found))
        return results

    def _candidates(self, boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> tuple[Instances, Tensor]:
        """Each class's boxes that pass the score floor and reach into the image, and their RoIs' rows."""
        passed = (scores > self.box_predictor.test_score_thresh) & boxes.isfinite().all(dim=1, keepdim=True)
        rows, classes = passed.nonzero(as_tuple=True)
        whole = Boxes(of_class(boxes[rows], classes))
        clipped = whole.clone()
        clipped.clip(size)
        found = Instances(
            size,
            pred_boxes=clipped if self.clip_boxes else whole,
            scores=scores[rows, classes],
            pred_classes=classes,
        )
        (inside,) = clipped.nonempty().nonzero(as_tuple=True)
        return found[inside], rows[inside]


def _numbered(targets: list[Instances]) -> list[Instances]:
    """Copies with `gt_index`. The stock sampler forgets each RoI's person, but forwards any `gt_` field."""
    counts = [len(people) for people in targets]
    numbers = torch.arange(max(counts), device=targets[0].gt_boxes.device)
    return [
        Instances(people.image_size, **people.get_fields(), gt_index=numbers[:count])
        for people, count in zip(targets, counts, strict=True)
    ]
