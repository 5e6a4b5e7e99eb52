"""OR-CNN's part occlusion-aware RoI pooling.

Shapes: R RoIs, C channels, and five parts.
"""

import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn
from torch.nn import functional as F

from .pooling import locate, pool
from .targets import visible_boxes_of

# x1, y1, x2, y2 as shares of the whole box.
PARTS = {
    "head": (0.15, 0.0, 0.85, 0.23),
    "torso_left": (0.0, 0.23, 0.5, 0.59),
    "torso_right": (0.5, 0.23, 1.0, 0.59),
    "thighs": (0.15, 0.54, 0.85, 0.77),
    "calves": (0.15, 0.77, 0.85, 1.0),
}
RESOLUTION = 7
VISIBLE_SHARE = 0.5
UNLABELLED = -1


class PartPooling(nn.Module):
    """Adds each part's features to the whole box's, weighted by the occlusion unit's visibility score.

    Args:
        gated: whether each part and channel also has a learnt weight, which starts at 0.
    """

    shares: Tensor

    def __init__(self, channels: int, gated: bool = False) -> None:
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(len(PARTS), channels)) if gated else None
        self.register_buffer("shares", torch.tensor(list(PARTS.values())), persistent=False)
        self.occlusion_unit = nn.Sequential(
            nn.Conv2d(channels, 128, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(128, 32, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 2, 3),
        )

    def part_boxes(self, boxes: Tensor) -> Tensor:
        """[R, 4] -> [R, 5, 4]."""
        low, high = boxes[:, None].chunk(2, dim=-1)
        return low.repeat(1, 1, 2) + self.shares * (high - low).repeat(1, 1, 2)

    def labels(self, boxes: Tensor, visible_boxes: Tensor) -> Tensor:
        """[R, 5] whether more than half of each part is in the visible box; UNLABELLED if that is NaN."""
        low, high = self.part_boxes(boxes).chunk(2, dim=-1)
        visible_low, visible_high = visible_boxes[:, None].chunk(2, dim=-1)
        seen = (torch.minimum(high, visible_high) - torch.maximum(low, visible_low)).relu().prod(dim=-1)
        labels = (seen > VISIBLE_SHARE * (high - low).prod(dim=-1)).long()
        return labels.masked_fill_(visible_boxes[:, :1].isnan(), UNLABELLED)

    def forward(self, pooler: ROIPooler, features: list[Tensor], boxes: list[Boxes]) -> tuple[Tensor, Tensor]:
        """[R, C, 7, 7] the combined features, and [R, 5, 2] each part's logits of hidden and visible."""
        rois, levels = locate(pooler, boxes)
        whole = pool(pooler, features, rois, levels, channels_last=True)
        # A part is pooled from the whole box's level.
        images = rois[:, None, :1].expand(-1, len(PARTS), 1)
        part_rois = torch.cat([images, self.part_boxes(rois[:, 1:])], dim=2).flatten(0, 1)
        part_levels = None if levels is None else levels[:, None].expand(-1, len(PARTS)).flatten()
        parts = pool(pooler, features, part_rois, part_levels, channels_last=True)
        logits = self.occlusion_unit(parts).reshape(-1, len(PARTS), 2).float()
        channels = features[0].shape[1]
        rows = parts.permute(0, 2, 3, 1).reshape(-1, len(PARTS), RESOLUTION**2 * channels)
        if self.gate is not None:
            rows = rows * self.gate.repeat(1, RESOLUTION**2).to(rows.dtype)
        weighted = visibility(logits).to(rows.dtype)[:, None] @ rows
        return whole + weighted.view(-1, RESOLUTION, RESOLUTION, channels).permute(0, 3, 1, 2), logits

    def loss(self, logits: Tensor, rois: list[Instances], background: int) -> Tensor:
        """L_occ: log loss over the parts of positives with a visible box, over the number of RoIs."""
        boxes = torch.cat([each.proposal_boxes.tensor for each in rois])
        visible_boxes = visible_boxes_of(rois)
        is_background = torch.cat([each.gt_classes for each in rois]) == background
        labels = self.labels(boxes, visible_boxes).masked_fill_(is_background[:, None], UNLABELLED)
        total = F.cross_entropy(
            logits.flatten(0, 1), labels.flatten(), ignore_index=UNLABELLED, reduction="sum"
        )
        return total / max(len(boxes), 1)


def visibility(logits: Tensor) -> Tensor:
    """[R, 5, 2] -> [R, 5] the paper's score o."""
    return logits.softmax(dim=-1)[..., 1]
