"""Cascade R-CNN (Cai and Vasconcelos, arXiv 1712.00726), with RepLoss and ignore regions in every stage."""

import torch
from detectron2.modeling import ROI_HEADS_REGISTRY
from detectron2.modeling.roi_heads import CascadeROIHeads
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import get_event_storage
from torch import Tensor

from ..crowd_loss import attraction_strength
from ..matching import classes_and_boxes, label_boxes
from .base import CrowdROIHeads, probabilities, regressed


@ROI_HEADS_REGISTRY.register()
class RepLossCascadeROIHeads(CrowdROIHeads, CascadeROIHeads):
    """With every option off, clipping on and no ignore regions, this gives `CascadeROIHeads`' losses.

    Each loss's name ends in its stage, as in `loss_rep_gt_stage2`.
    """

    def box_losses(
        self, features: dict[str, Tensor], rois: list[Instances], targets: list[Instances]
    ) -> dict[str, Tensor]:
        maps = self.box_maps(features)
        losses: dict[str, Tensor] = {}
        for stage, predictor in enumerate(self.box_predictor):
            predictions = self._run_stage(maps, rois, stage)
            with get_event_storage().name_scope(f"stage{stage}"):
                terms = predictor.losses(predictions, rois)
            strength = attraction_strength(predictor.box2box_transform, predictor.box_reg_loss_type)
            terms |= self.crowd_loss.of_rois(predictor, predictions, rois, targets, strength)
            losses |= {f"{name}_stage{stage}": term for name, term in terms.items()}
            if stage + 1 < self.num_cascade_stages:
                refined = zip(self._refine(stage, predictions[1], rois), targets, strict=True)
                rois = [self._label(stage + 1, each.proposal_boxes, people) for each, people in refined]
        return losses

    def candidates(self, features: dict[str, Tensor], proposals: list[Instances]) -> list[Instances]:
        maps, scores = self.box_maps(features), []
        for stage, predictor in enumerate(self.box_predictor):
            logits, deltas = self._run_stage(maps, proposals, stage)
            scores.append(probabilities(predictor, logits, proposals))
            proposals = self._refine(stage, deltas, proposals)
        return [
            self.image_candidates(each.proposal_boxes.tensor, sum(by_stage) / len(by_stage), each.image_size)
            for each, *by_stage in zip(proposals, *scores, strict=True)
        ]

    @torch.no_grad()
    def _refine(self, stage: int, deltas: Tensor, rois: list[Instances]) -> list[Instances]:
        """A stage's boxes, which are the next one's RoIs."""
        return self.as_rois(regressed(self.box_predictor[stage], deltas, rois), rois)

    def _label(self, stage: int, boxes: Boxes, targets: Instances) -> Instances:
        labels, person = label_boxes(boxes, targets, self.proposal_matchers[stage])
        classes, wanted = classes_and_boxes(boxes, targets, labels, person, self.num_classes)
        rois = Instances(
            targets.image_size,
            proposal_boxes=boxes,
            gt_classes=classes,
            gt_boxes=Boxes(wanted),
            gt_index=person,
        )
        return rois[((labels >= 0) & boxes.nonempty()).nonzero()[:, 0]]
