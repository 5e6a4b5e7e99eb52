"""The box loss of a YOLO-style dense head, with RepGT and RepBox."""

import torch
from torch import Tensor
from torchvision.ops import complete_box_iou_loss

from reploss_kernels import repulsion_loss

BOX_GAIN = 7.5
# CIoU pulls on a box about an eighth as hard as the paper's Smooth L1, so its 0.5 shrinks by as much.
ALPHA = BETA = BOX_GAIN * 0.5 / 8


def box_losses(
    pred_boxes: Tensor, gt_boxes: Tensor, gt_classes: Tensor, assigned: Tensor, is_positive: Tensor
) -> dict[str, Tensor]:
    """For A anchors: decoded boxes [B, A, 4], zero-padded truth [B, M, 4] and the assigner's [B, A] output.

    Boxes must be in the image's pixels, not in each level's strides, or boxes of two levels cannot meet.
    """
    positives = is_positive.sum().clamp(min=1)
    targets = gt_boxes[torch.nonzero(is_positive)[:, 0], assigned[is_positive]]
    attraction = complete_box_iou_loss(pred_boxes[is_positive], targets, reduction="sum") / positives
    # All anchors go in, since the time follows the positives. The predictions pick their own neighbours.
    rep_gt, rep_box = repulsion_loss(
        pred_boxes,
        gt_boxes,
        assigned.masked_fill(~is_positive, -1),
        gt_classes=gt_classes,
        image_weights=is_positive.sum(1) / positives,
        reduction="sum",
    )
    return {"box": BOX_GAIN * attraction, "rep_gt": ALPHA * rep_gt, "rep_box": BETA * rep_box}
