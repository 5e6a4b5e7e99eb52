"""A head's boxes as the padded tensors that the fused losses take.

Shapes: B images, N boxes in the image that has most, R boxes in all, K classes.
"""

from typing import NamedTuple

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def stack_padded(rows: list[Tensor], fill: int = 0) -> Tensor:
    """Stacks tensors of different lengths. Equal lengths, the usual case, take a single launch."""
    if len({row.shape[0] for row in rows}) == 1:
        return torch.stack(rows)
    return pad_sequence(rows, batch_first=True, padding_value=fill)


def of_class(values: Tensor, classes: Tensor) -> Tensor:
    """[..., 4] the deltas or box of each RoI's class, out of [..., 4K]. Background gets the last."""
    count = values.shape[-1] // 4
    if count == 1:
        return values
    chosen = classes.clamp(max=count - 1)[..., None, None].expand(*classes.shape, 1, 4)
    return values.unflatten(-1, (count, 4)).gather(-2, chosen).squeeze(-2)


class Regression(NamedTuple):
    """What a head regressed, and from where.

    Attributes:
        boxes: [B, N, 4] the anchors or RoIs.
        deltas: [B, N, 4] the predicted deltas.
        target_index: [B, N] each positive's person; -1 elsewhere.
    """

    boxes: Tensor
    deltas: Tensor
    target_index: Tensor

    @classmethod
    def of_rois(cls, rois: list[Instances], deltas: Tensor, background: int) -> "Regression":
        """From sampled RoIs that have a `gt_index`, and their [R, 4] or [R, 4K] deltas."""
        fields = [each.get_fields() for each in rois]
        labels = [each["gt_classes"] for each in fields]
        # An image without people has no index; its classes, all masked as background, fill the place.
        indices = [each.get("gt_index", each["gt_classes"]) for each in fields]
        classes, index = stack_padded(labels + indices, background).chunk(2)
        counts = [each.shape[0] for each in labels]
        if len(set(counts)) == 1:
            by_image = deltas.view(len(counts), counts[0], deltas.shape[1])
        else:
            by_image = stack_padded(list(deltas.split(counts)))
        boxes = stack_padded([each["proposal_boxes"].tensor for each in fields])
        return cls(boxes, of_class(by_image, classes), index.masked_fill_(classes == background, -1))

    @classmethod
    def of_anchors(cls, anchors: Tensor, deltas: Tensor, target_index: Tensor, most: int) -> "Regression":
        """The positives among [A, 4] anchors, of which no image has more than `most`."""
        target_index, rows = target_index.topk(min(most, len(anchors)), dim=1)
        return cls(anchors[rows], deltas.gather(1, rows[..., None].expand(-1, -1, 4)), target_index)


def labelled_boxes(rois: list[Instances]) -> tuple[Tensor, Tensor, Tensor]:
    """Each RoI's class, box and person. In an image without people, a RoI stands in for its person."""
    return (
        torch.cat([each.gt_classes for each in rois]),
        torch.cat([each.proposal_boxes.tensor for each in rois]),
        torch.cat([each.get_fields().get("gt_boxes", each.proposal_boxes).tensor for each in rois]),
    )
