"""Turns a data set's record into an image and its targets."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper
from detectron2.data.detection_utils import convert_PIL_to_numpy
from detectron2.data.transforms import AugInput, Transform
from detectron2.structures import Boxes, BoxMode, Instances
from torch import Tensor

from reploss.datasets.images import read_picture
from reploss.errors import UserError
from reploss.modeling import CrowdTargets
from reploss.modeling.targets import NOT_A_PERSON

NO_BOX = (np.nan,) * 4
# A person of whom a crop leaves less than this share becomes an ignore region.
MIN_SHARE_AFTER_CROP = 0.5


class CrowdMapper(DatasetMapper):
    """Detectron2's mapper, keeping ignore regions, visible boxes and the parts of boxes outside the image.

    Beside Detectron2's keys, an annotation may have `vis_bbox` (in its `bbox_mode`), and `ignore` for a real
    person who is not a target. `iscrowd` marks any other ignore region.
    """

    @configurable
    def __init__(self, is_train: bool, *, clip_boxes: bool = False, **kwargs: Any) -> None:
        super().__init__(is_train, **kwargs)
        self.clip_boxes = clip_boxes

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        return super().from_config(cfg, is_train) | {"clip_boxes": cfg.MODEL.CLIP_BOXES}

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        # The stock call reads a 16-bit image as white, and deep-copies every annotation.
        picture = read_picture(Path(record["file_name"]))
        record = {"width": picture.width, "height": picture.height} | record
        if picture.size != (record["width"], record["height"]):
            raise UserError(
                f"{record['file_name']}: not the {record['width']} x {record['height']} pixels that its "
                "annotations say; use the original image, or correct their size"
            )
        pixels = AugInput(convert_PIL_to_numpy(picture, self.image_format))
        transform = self.augmentations(pixels)
        record["image"] = torch.from_numpy(pixels.image.transpose(2, 0, 1).copy())
        if self.is_train and "annotations" in record:
            self._transform_annotations(record, transform, pixels.image.shape[:2])
        record.pop("annotations", None)
        return record

    def _transform_annotations(
        self, record: dict[str, Any], transform: Transform, size: tuple[int, int]
    ) -> None:
        table = _table(record["annotations"])
        boxes = Boxes(torch.from_numpy(transform.apply_box(table[:, :4].copy())))
        visible = _clip(torch.from_numpy(transform.apply_box(table[:, 4:8].copy())).float(), size)
        classes = torch.from_numpy(table[:, 8]).long()

        inside = Boxes(_clip(boxes.tensor, size))
        original = Boxes(torch.from_numpy(table[:, :4]))
        share_before = (
            Boxes(_clip(original.tensor, (record["height"], record["width"]))).area() / original.area()
        )
        is_target = torch.from_numpy(table[:, 9] == 0)
        is_target &= inside.area() / boxes.area() >= MIN_SHARE_AFTER_CROP * share_before
        targets, ignored = inside.nonempty() & is_target, inside.nonempty() & ~is_target
        if self.clip_boxes:
            boxes = inside
        record["instances"] = CrowdTargets(
            size,
            Instances(size, gt_boxes=boxes[ignored], gt_classes=classes[ignored]),
            gt_boxes=boxes[targets],
            gt_classes=classes[targets],
            gt_visible_boxes=visible[targets],
        )


def _clip(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Unlike `Boxes.clip`, this lets NaN through."""
    height, width = size
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def _table(annotations: list[dict[str, Any]]) -> np.ndarray:
    """[N, 10] the full and visible box as xyxy, the class, and whether it is ignored."""
    table = np.array(
        [
            (
                *each["bbox"],
                *each.get("vis_bbox", NO_BOX),
                NOT_A_PERSON if each.get("iscrowd") else each["category_id"],
                bool(each.get("iscrowd") or each.get("ignore")),
            )
            for each in annotations
        ],
        dtype=np.float64,
    ).reshape(-1, 10)
    sized = np.array([each["bbox_mode"] == BoxMode.XYWH_ABS for each in annotations], dtype=bool)
    table[sized, 2:4] += table[sized, 0:2]
    table[sized, 6:8] += table[sized, 4:6]
    return table
