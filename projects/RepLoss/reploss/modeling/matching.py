"""BestPeople anchors and proposals to people and ignore regions, in bounded memory.

Shapes: M people or regions, A anchors or proposals. The whole [M, A] matrix is never built, because
400 people against a 1024 x 2048 image's anchors take gigabytes.
"""

from collections.abc import Iterator

import torch
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, Instances
from torch import Tensor

from .targets import ignore_regions

# A CPU is fastest on blocks that stay in its cache, and a GPU on few launches.
CPU_BLOCK_PAIRS = 2**20
GPU_BLOCK_PAIRS = 2**25

IGNORED_COVER = 0.5
# The two stages of scale compensation in S3FD (Zhang et al., arXiv 1708.05237).
LOWERED_IOU = 0.35
TOP_UP_IOU = 0.1


def _intersections(boxes: Boxes, anchors: Boxes) -> Iterator[tuple[slice, Tensor]]:
    """Yields some rows of `boxes` and their [rows, A] areas of intersection, until all are done."""
    pairs = CPU_BLOCK_PAIRS if anchors.device.type == "cpu" else GPU_BLOCK_PAIRS
    step = max(pairs // max(len(anchors), 1), 1)
    left, top, right, bottom = anchors.tensor.t().contiguous()
    for start in range(0, len(boxes), step):
        rows = slice(start, start + step)
        x1, y1, x2, y2 = boxes.tensor[rows].split(1, dim=1)
        width = torch.minimum(x2, right).sub_(torch.maximum(x1, left)).relu_()
        height = torch.minimum(y2, bottom).sub_(torch.maximum(y1, top)).relu_()
        yield rows, width.mul_(height)


def _ious(people: Boxes, anchors: Boxes) -> Iterator[tuple[slice, Tensor]]:
    people_area, anchor_area = people.area()[:, None], anchors.area()
    for rows, overlap in _intersections(people, anchors):
        yield rows, overlap.div_((people_area[rows] + anchor_area).sub_(overlap))


def is_ignored(regions: Boxes, anchors: Boxes) -> Tensor:
    """[A] whether a single ignore region covers more than half of each anchor."""
    covered = anchors.tensor.new_zeros(len(anchors))
    for _, overlap in _intersections(regions, anchors):
        covered = torch.maximum(covered, overlap.amax(dim=0))
    return covered > IGNORED_COVER * anchors.area()


class BestPeople:
    """Each anchor's person of highest IoU; the earlier person wins a tie.

    Attributes:
        iou: [A] that IoU, or 0.
        index: [A] that person, or 0.
    """

    def __init__(self, anchors: Boxes) -> None:
        self.iou = anchors.tensor.new_zeros(len(anchors))
        self.index = torch.zeros_like(self.iou, dtype=torch.int64)

    def update(self, rows: slice, iou: Tensor) -> None:
        best, row = iou.max(dim=0)
        self.index = torch.where(best > self.iou, row + rows.start, self.index)
        self.iou = torch.maximum(best, self.iou)


def match(people: Boxes, anchors: Boxes) -> tuple[BestPeople, Tensor]:
    """The matches, and [A] whether each anchor is the best that some person has."""
    matches = BestPeople(anchors)
    is_best = torch.zeros_like(matches.iou, dtype=torch.bool)
    for rows, iou in _ious(people, anchors):
        matches.update(rows, iou)
        # The floor stops a person whom no anchor touches from tying with all of them.
        best = iou.amax(dim=1, keepdim=True).clamp_(min=torch.finfo(iou.dtype).tiny)
        is_best |= (iou == best).any(dim=0)
    return matches, is_best


def compensate_scale(
    people: Boxes, anchors: Boxes, matches: BestPeople, positive: Tensor
) -> tuple[Tensor, Tensor]:
    """S3FD's matching: lower the threshold, then top up people with fewer anchors than the image's mean.

    Returns [A] whether each anchor is now positive, and [A] its person.
    """
    positive = positive | (matches.iou >= LOWERED_IOU)
    counts = torch.bincount(matches.index[positive], minlength=len(people))
    quota = max(round(int(counts.sum()) / len(people)), 1)
    (short,) = (counts < quota).nonzero(as_tuple=True)
    if len(short) == 0:
        return positive, matches.index

    wanted = (quota - counts[short])[:, None]
    rank = torch.arange(quota, device=wanted.device)
    extra = BestPeople(anchors)
    for rows, iou in _ious(people[short], anchors):
        best, columns = iou.masked_fill_(positive, 0).topk(quota, dim=1)
        taken = (rank < wanted[rows]) & (best > TOP_UP_IOU)
        extra.update(rows, iou.zero_().scatter_(1, columns, best * taken))
    topped_up = extra.iou > 0
    return positive | topped_up, torch.where(topped_up, short[extra.index], matches.index)


@torch.no_grad()
def label_boxes(
    boxes: Boxes, targets: Instances, matcher: Matcher, scale_compensation: bool = False
) -> tuple[Tensor, Tensor]:
    """Labels one image's anchors or RoIs as `matcher` would, and leaves out those in ignore regions.

    Returns [A] 1 for a positive, 0 for background or -1 for neither, and [A] each positive's person or -1.
    """
    people = targets.gt_boxes
    matches, is_best = match(people, boxes)
    labels = torch.full_like(matches.index, matcher.labels[0], dtype=torch.int8)
    for label, lowest in zip(matcher.labels[1:], matcher.thresholds[1:], strict=False):
        labels.masked_fill_(matches.iou >= lowest, label)
    positive, person = labels == 1, matches.index
    if matcher.allow_low_quality_matches:
        positive |= is_best
    if scale_compensation and len(people):
        positive, person = compensate_scale(people, boxes, matches, positive)
    labels.masked_fill_(is_ignored(ignore_regions(targets).gt_boxes, boxes), -1)
    return labels.masked_fill_(positive, 1), person.masked_fill(~positive, -1)


def classes_and_boxes(
    boxes: Boxes, targets: Instances, labels: Tensor, person: Tensor, background: int
) -> tuple[Tensor, Tensor]:
    """`label_boxes`' result as Detectron2's losses take it: [A] classes or -1, and [A, 4] wanted boxes."""
    others = torch.where(labels == 0, background, -1)
    if len(targets) == 0:
        return others, boxes.tensor
    return torch.where(labels == 1, targets.gt_classes[person], others), targets.gt_boxes.tensor[person]
