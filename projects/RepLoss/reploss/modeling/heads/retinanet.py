"""RetinaNet (Lin et al., arXiv 1708.02002), with RepLoss, ignore regions and full-body boxes."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, RetinaNet
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor

from ..batching import Regression
from ..box_coding import decode_chosen
from ..crowd_loss import CrowdLoss, attraction_strength
from ..detector import Detector
from ..matching import classes_and_boxes, label_boxes
from ..rescaling import as_outputs
from ..sizes import at_most
from ..suppression import Suppression, as_candidates


def _by_anchor(levels: list[Tensor], width: int) -> list[Tensor]:
    """[B, A * width, H, W] -> [B, H * W * A, width], in fp32."""
    return [level.permute(0, 2, 3, 1).reshape(level.shape[0], -1, width).float() for level in levels]


@META_ARCH_REGISTRY.register()
class RepLossRetinaNet(Detector, RetinaNet):
    """With every option off, and no ignore regions, this gives `RetinaNet`'s losses.

    Args:
        suppression: makes detections of the candidates.
        clip_boxes: whether detections end at the image's edge. Full-body boxes do not.
    """

    acts_on = ("MODEL.ROI_HEADS.NMS_METHOD", "TEST.DTYPE")

    @configurable
    def __init__(
        self, *, crowd_loss: CrowdLoss, suppression: Suppression, clip_boxes: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.crowd_loss = crowd_loss
        self.suppression = suppression
        self.clip_boxes = clip_boxes

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return super().from_config(cfg) | {
            "crowd_loss": CrowdLoss(cfg),
            "suppression": Suppression.from_config(cfg, cfg.MODEL.RETINANET),
            "clip_boxes": cfg.MODEL.CLIP_BOXES,
        }

    def forward(self, batched_inputs: list[dict[str, Any]]) -> Any:
        if self.training:
            return super().forward(batched_inputs)
        return as_outputs(
            [self.suppression(each) for each in self.candidates(batched_inputs)], batched_inputs
        )

    def forward_training(
        self,
        images: ImageList,
        features: list[Tensor],
        predictions: list[list[Tensor]],
        targets: list[Instances],
    ) -> dict[str, Tensor]:
        logits, deltas = _by_anchor(predictions[0], self.num_classes), _by_anchor(predictions[1], 4)
        levels = self.anchor_generator(features)
        anchors = Boxes.cat(levels)
        labelled = [label_boxes(anchors, people, self.anchor_matcher) for people in targets]
        wanted = [
            classes_and_boxes(anchors, people, *each, self.num_classes)
            for people, each in zip(targets, labelled, strict=True)
        ]
        losses = self.losses(
            levels, logits, [each[0] for each in wanted], deltas, [each[1] for each in wanted]
        )
        if self.crowd_loss.is_on:
            index = torch.stack([person for _, person in labelled])
            most = int((index >= 0).sum(dim=1).max())
            losses |= self.crowd_loss.of_deltas(
                Regression.of_anchors(anchors.tensor, torch.cat(deltas, dim=1), index, most),
                targets,
                self.box2box_transform,
                weight=1 / self.loss_normalizer,
                strength=attraction_strength(self.box2box_transform, self.box_reg_loss_type),
                smooth_l1_beta=self.smooth_l1_beta,
            )
        return losses

    def candidates(self, batched_inputs: list[dict[str, Any]]) -> list[Instances]:
        """Each image's boxes before NMS, in the pixels of the resized image."""
        images = self.preprocess_image(batched_inputs)
        with self.test_precision():
            features = self.backbone(images.tensor)
            maps = [features[name] for name in self.head_in_features]
            logits, deltas = self.head(maps)
        levels = [
            self._best_of_level(*level)
            for level in zip(
                self.anchor_generator(maps),
                _by_anchor(logits, self.num_classes),
                _by_anchor(deltas, 4),
                strict=True,
            )
        ]
        boxes, scores, classes = (torch.cat(field, dim=1) for field in zip(*levels, strict=True))
        found = []
        for image, size in enumerate(images.image_sizes):
            rows = (scores[image] > self.suppression.min_score).nonzero()[:, 0]
            fields = {"scores": scores[image][rows], "pred_classes": classes[image][rows]}
            found.append(as_candidates(boxes[image][rows], size, self.clip_boxes, **fields))
        return found

    def _best_of_level(self, anchors: Boxes, logits: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, k, 4] boxes, and their [B, k] scores and classes."""
        logits = logits.flatten(1)
        logits, places = logits.topk(at_most(logits.shape[1], self.test_topk_candidates), dim=1)
        boxes = decode_chosen(self.box2box_transform, deltas, anchors, places // self.num_classes)
        return boxes, logits.sigmoid(), places % self.num_classes
