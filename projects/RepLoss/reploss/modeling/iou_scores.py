"""Trains a RoI's score towards the IoU of its regressed box, so that a tight box outranks a loose one."""

import torch
from detectron2.modeling import FastRCNNOutputLayers
from detectron2.structures import Boxes, Instances
from detectron2.structures.boxes import matched_pairwise_iou
from torch import Tensor
from torch.nn import functional as F

from .batching import labelled_boxes, of_class
from .box_coding import decode

# The IoUs that deserve the scores 0 and 1.
WORST_IOU, BEST_IOU = 0.3, 0.9


def iou_score_loss(
    predictor: FastRCNNOutputLayers, predictions: tuple[Tensor, Tensor], rois: list[Instances]
) -> Tensor:
    """Log loss against a label that is part the RoI's class, and for the rest background."""
    logits, deltas = predictions
    classes, boxes, people = labelled_boxes(rois)
    moved = decode(predictor.box2box_transform, of_class(deltas.detach().float(), classes), boxes)
    iou = matched_pairwise_iou(Boxes(moved), Boxes(people))
    share = ((iou - WORST_IOU) / (BEST_IOU - WORST_IOU)).clamp(0, 1).nan_to_num()
    log_scores = F.log_softmax(logits.float(), dim=1)
    own = log_scores.gather(1, classes[:, None])[:, 0]
    return -torch.lerp(log_scores[:, -1], own, share).sum() / max(len(classes), 1)
