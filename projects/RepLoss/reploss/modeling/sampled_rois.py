"""A batch's sampled RoIs as the padded tensors that the fused losses take.

Shapes: B images, N RoIs in the image that has most, R RoIs in all, K classes.
"""

import torch
from detectron2.structures import Instances
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def stack_padded(rows: list[Tensor], fill: int = 0) -> Tensor:
    """Stacks tensors of different lengths. Equal lengths, the usual case, take a single launch."""
    if len({row.shape[0] for row in rows}) == 1:
        return torch.stack(rows)
    return pad_sequence(rows, batch_first=True, padding_value=fill)


def matched_boxes(rois: list[Instances]) -> Tensor:
    """[R, 4] each RoI's target. In an image without people the RoI stands in for it."""
    return torch.cat(
        [(each.gt_boxes if each.has("gt_boxes") else each.proposal_boxes).tensor for each in rois]
    )


def of_class(values: Tensor, classes: Tensor) -> Tensor:
    """[..., 4] the deltas or box of each RoI's class, out of [..., 4K]. Background gets the last."""
    count = values.shape[-1] // 4
    if count == 1:
        return values
    chosen = classes.clamp(max=count - 1)[..., None, None].expand(*classes.shape, 1, 4)
    return values.unflatten(-1, (count, 4)).gather(-2, chosen).squeeze(-2)


class SampledRoIs:
    """The RoIs, padded with background to the same number in every image.

    Attributes:
        boxes: [B, N, 4] the RoIs.
        deltas: [B, N, 4] the predicted deltas of each RoI's class.
        target_index: [B, N] each positive's person; -1 elsewhere.
    """

    def __init__(self, rois: list[Instances], deltas: Tensor, background: int) -> None:
        fields = [each.get_fields() for each in rois]
        labels = [each["gt_classes"] for each in fields]
        # An image without people has no index; its classes, all masked as background, fill the place.
        indices = [each.get("gt_index", each["gt_classes"]) for each in fields]
        classes, index = stack_padded(labels + indices, background).chunk(2)
        self.counts = [each.shape[0] for each in labels]
        self.boxes = stack_padded([each["proposal_boxes"].tensor for each in fields])
        self.deltas = of_class(self.by_image(deltas), classes)
        self.target_index = index.masked_fill_(classes == background, -1)
        self._positives = (classes != background).sum(dim=1)

    def image_weights(self, scale: float) -> Tensor:
        """[B] `scale` times each image's positives over the batch's RoIs.

        Detectron2 divides its box loss by RoIs and the papers by positives, so this keeps their balance.
        """
        return self._positives * (scale / max(sum(self.counts), 1))

    def by_image(self, rows: Tensor) -> Tensor:
        """[R, C] -> [B, N, C]."""
        if len(set(self.counts)) == 1:
            return rows.view(len(self.counts), self.counts[0], rows.shape[1])
        return stack_padded(list(rows.split(self.counts)))
