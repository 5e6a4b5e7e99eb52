"""One image's training targets, with its ignore regions."""

from typing import Any

import torch
from detectron2.structures import Boxes, Instances

NOT_A_PERSON = -1


class CrowdTargets(Instances):
    """Detectron2's targets, plus ignore regions that travel beside them where stock code sees none.

    Fields: `gt_boxes`, `gt_classes` and `gt_visible_boxes` ([M, 4] xyxy, NaN where not annotated).

    Args:
        ignored: `gt_boxes` and `gt_classes` of the ignore regions. A real person outside the training
            subset keeps their class; any other region has the class `NOT_A_PERSON`.
    """

    def __init__(self, image_size: tuple[int, int], ignored: Instances, **fields: Any) -> None:
        super().__init__(image_size, **fields)
        self._ignored = ignored

    def to(self, *args: Any, **kwargs: Any) -> "CrowdTargets":
        fields = super().to(*args, **kwargs).get_fields()
        return CrowdTargets(self.image_size, self._ignored.to(*args, **kwargs), **fields)


def ignore_regions(targets: Instances) -> Instances:
    """The ignore regions of an image. Targets from Detectron2's own mapper have none."""
    if isinstance(targets, CrowdTargets):
        return targets._ignored
    return Instances(targets.image_size, gt_boxes=targets.gt_boxes[:0], gt_classes=targets.gt_classes[:0])


def people_with_ignored(targets: Instances) -> Instances:
    """The targets followed by the ignored people. Other ignore regions become boxes without area."""
    ignored = ignore_regions(targets)
    people = ignored.gt_boxes.tensor * (ignored.gt_classes != NOT_A_PERSON)[:, None]
    return Instances(
        targets.image_size,
        gt_boxes=Boxes(torch.cat([targets.gt_boxes.tensor, people])),
        gt_classes=torch.cat([targets.gt_classes, ignored.gt_classes]),
    )


def visible_boxes_of(rois: list[Instances]) -> torch.Tensor:
    """[R, 4] the visible box of each RoI's person; NaN where there is none."""
    return torch.cat(
        [
            each.gt_visible_boxes
            if each.has("gt_visible_boxes")
            else torch.full_like(each.proposal_boxes.tensor, torch.nan)
            for each in rois
        ]
    )
