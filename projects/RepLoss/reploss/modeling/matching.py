"""Matches anchors and proposals to people and ignore regions, in bounded memory.

Shapes: M people or regions, A anchors or proposals. The whole [M, A] matrix is never built, because
400 people against a 1024 x 2048 image's anchors take gigabytes.
"""

import torch
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

from reploss_kernels import Matches, match_boxes

from .targets import ignore_regions

IGNORED_COVER = 0.5
# The two stages of scale compensation in S3FD (Zhang et al., arXiv 1708.05237).
LOWERED_IOU = 0.35
TOP_UP_IOU = 0.1
TOP_UP_PAIRS = 2**22


def compensate_scale(
    people: Boxes, anchors: Boxes, matches: Matches, positive: Tensor
) -> tuple[Tensor, Tensor]:
    """S3FD's matching: lower the threshold, then top up people with fewer anchors than the image's mean.

    Returns [A] whether each anchor is now positive, and [A] its person.
    """
    positive = positive | (matches.iou >= LOWERED_IOU)
    person = matches.truth_index
    counts = person.new_zeros(len(people)).index_add_(0, person, positive.long())
    quota = max(round(int(counts.sum()) / len(people)), 1)
    short = (counts < quota).nonzero()[:, 0]
    free = (~positive & (matches.iou > TOP_UP_IOU)).nonzero()[:, 0]
    if len(short) == 0 or len(free) == 0:
        return positive, person

    # An anchor that several people ask for goes to the one it overlaps most; the earlier wins a tie.
    spare, highest, taker = anchors[free], matches.iou.new_zeros(len(free)), person[free]
    rank = torch.arange(min(quota, len(free)), device=free.device)
    for block in short.split(max(TOP_UP_PAIRS // len(free), 1)):
        iou = pairwise_iou(people[block], spare)
        best, columns = iou.topk(len(rank), dim=1)
        taken = (rank < quota - counts[block, None]) & (best > TOP_UP_IOU)
        offer, row = iou.zero_().scatter_(1, columns, best * taken).max(dim=0)
        taker, highest = torch.where(offer > highest, block[row], taker), torch.maximum(offer, highest)
    return positive.index_copy(0, free, highest > 0), person.index_copy(0, free, taker)


@torch.no_grad()
def label_boxes(
    boxes: Boxes, targets: Instances, matcher: Matcher, scale_compensation: bool = False
) -> tuple[Tensor, Tensor]:
    """Labels one image's anchors or RoIs as `matcher` would, and leaves out those in ignore regions.

    Returns [A] 1 for a positive, 0 for background or -1 for neither, and [A] each positive's person or -1.
    """
    people = targets.gt_boxes
    matches = match_boxes(people.tensor, boxes.tensor, ignore_regions(targets).gt_boxes.tensor)
    labels = torch.full_like(matches.truth_index, matcher.labels[0], dtype=torch.int8)
    for label, lowest in zip(matcher.labels[1:], matcher.thresholds[1:], strict=False):
        labels.masked_fill_(matches.iou >= lowest, label)
    positive, person = labels == 1, matches.truth_index
    if matcher.allow_low_quality_matches:
        positive |= matches.is_best
    if scale_compensation and len(people):
        positive, person = compensate_scale(people, boxes, matches, positive)
    labels.masked_fill_(matches.coverage > IGNORED_COVER, -1)
    return labels.masked_fill_(positive, 1), person.masked_fill(~positive, -1)


def classes_and_boxes(
    boxes: Boxes, targets: Instances, labels: Tensor, person: Tensor, background: int
) -> tuple[Tensor, Tensor]:
    """`label_boxes`' result as Detectron2's losses take it: [A] classes or -1, and [A, 4] wanted boxes."""
    others = torch.where(labels == 0, background, -1)
    if len(targets) == 0:
        return others, boxes.tensor
    return torch.where(labels == 1, targets.gt_classes[person], others), targets.gt_boxes.tensor[person]
