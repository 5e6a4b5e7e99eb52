"""Adds RepGT and RepBox to any torchvision Faster R-CNN. Its checkpoints stay as they were."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.roi_heads import RoIHeads

from reploss_kernels import repulsion_loss

ALPHA = BETA = 0.5


def padded(rows: Sequence[Tensor]) -> Tensor:
    return pad_sequence(list(rows), batch_first=True)


class RepulsiveHeads(RoIHeads):
    def select_training_samples(self, proposals: list[Tensor], targets: Any) -> Any:
        self.samples = super().select_training_samples(proposals, targets)
        return self.samples

    def forward(self, features: Any, proposals: Any, image_shapes: Any, targets: Any = None) -> Any:
        deltas: list[Tensor] = []
        with self.box_predictor.register_forward_hook(lambda _, inputs, outputs: deltas.append(outputs[1])):
            detections, losses = super().forward(features, proposals, image_shapes, targets)
        if self.training:
            rois, matched, labels, _ = self.samples
            label = torch.cat(labels)
            own_boxes = self.box_coder.decode(deltas[0].float(), rois)[torch.arange(len(label)), label]
            target_index = padded(matched).masked_fill(padded(labels) == 0, -1)
            rep_gt, rep_box = repulsion_loss(
                padded(own_boxes.split([len(each) for each in rois])),
                padded([each["boxes"] for each in targets]),
                target_index,
                proposals=padded(rois),
                gt_classes=padded([each["labels"] for each in targets]),
                # torchvision divides its box loss by all sampled RoIs, where the paper divides by positives.
                image_weights=(target_index >= 0).sum(1) / len(label),
                reduction="sum",
            )
            losses |= {"loss_rep_gt": ALPHA * rep_gt, "loss_rep_box": BETA * rep_box}
        return detections, losses


def add_repulsion(model: FasterRCNN) -> FasterRCNN:
    model.roi_heads.__class__ = RepulsiveHeads
    return model
