"""The visible box of each detection, for NMS to compare (Huang et al., arXiv 2003.12729).

Two people whose full boxes nearly coincide still show different parts. Shapes: R RoIs, D features.
"""

import torch
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn import functional as F

from .box_coding import encode
from .targets import visible_boxes_of

LOSS_WEIGHT = 0.5


class VisibleBoxes(nn.Module):
    """One more linear layer beside the box head's own, for all classes."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.bbox_pred = nn.Linear(features, 4)
        nn.init.normal_(self.bbox_pred.weight, std=0.001)
        nn.init.zeros_(self.bbox_pred.bias)

    def forward(self, features: Tensor) -> Tensor:
        """[R, D] -> [R, 4] deltas."""
        return self.bbox_pred(features.flatten(1))

    @staticmethod
    def loss(deltas: Tensor, rois: list[Instances], predictor: FastRCNNOutputLayers) -> Tensor:
        """Smooth L1 on the positives that have a visible box with area, over the number of RoIs."""
        boxes, visible = torch.cat([each.proposal_boxes.tensor for each in rois]), visible_boxes_of(rois)
        is_positive = torch.cat([each.gt_classes for each in rois]) != predictor.num_classes
        counts = (is_positive & (visible[:, 2:] > visible[:, :2]).all(dim=1))[:, None]
        wanted = torch.where(counts, encode(predictor.box2box_transform, boxes, visible), 0)
        total = F.smooth_l1_loss(
            deltas.float() * counts, wanted, beta=predictor.smooth_l1_beta, reduction="sum"
        )
        return LOSS_WEIGHT * total / max(len(boxes), 1)
