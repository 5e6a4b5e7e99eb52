"""Turns a data set's record into an image and its targets."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper, transforms
from detectron2.data.detection_utils import (
    annotations_to_instances,
    convert_PIL_to_numpy,
    transform_instance_annotations,
)
from detectron2.data.transforms import AugInput, Transform
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor

from reploss.datasets.images import read_picture
from reploss.engine.data.box_table import BOX, CLASS, IGNORE, IS_REGION, VISIBLE, BoxTable
from reploss.engine.data.patches import ResizedPatch
from reploss.errors import UserError
from reploss.modeling import CrowdTargets
from reploss.modeling.targets import NOT_A_PERSON

# A person of whom a crop leaves less than this share becomes an ignore region.
MIN_SHARE_AFTER_CROP = 0.5


def read_image_of(record: dict[str, Any]) -> Image.Image:
    # Detectron2's own call reads a 16-bit image as white.
    picture = read_picture(Path(record["file_name"]))
    width, height = record.get("width", picture.width), record.get("height", picture.height)
    if picture.size != (width, height):
        raise UserError(
            f"{record['file_name']}: not the {width} x {height} pixels that its annotations say "
            "(use the original image, or correct their size)"
        )
    return picture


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
        stock = super().from_config(cfg, is_train)
        if is_train and cfg.INPUT.PATCH_SIZE:
            size = tuple(cfg.INPUT.PATCH_SIZE)
            stock["augmentations"] = [
                ResizedPatch(each, size) if isinstance(each, transforms.ResizeShortestEdge) else each
                for each in stock["augmentations"]
            ]
        return stock | {"clip_boxes": cfg.MODEL.CLIP_BOXES}

    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        picture = read_image_of(record)
        record = {"width": picture.width, "height": picture.height} | record
        pixels = AugInput(convert_PIL_to_numpy(picture, self.image_format))
        transform = self.augmentations(pixels)
        record["image"] = torch.from_numpy(pixels.image.transpose(2, 0, 1).copy())
        if self.is_train and "annotations" in record:
            record["instances"] = self._targets(record, transform, pixels.image.shape[:2])
        record.pop("annotations", None)
        return record

    def _targets(self, record: dict[str, Any], transform: Transform, size: tuple[int, int]) -> CrowdTargets:
        table = BoxTable.of(record["annotations"]).rows
        boxes = Boxes(torch.from_numpy(transform.apply_box(_corners(table[:, BOX]))))
        visible = _clip(torch.from_numpy(transform.apply_box(_corners(table[:, VISIBLE]))).float(), size)
        classes = torch.from_numpy(np.where(table[:, IS_REGION], NOT_A_PERSON, table[:, CLASS])).long()

        inside = Boxes(_clip(boxes.tensor, size))
        original = Boxes(torch.from_numpy(_corners(table[:, BOX])))
        share_before = (
            Boxes(_clip(original.tensor, (record["height"], record["width"]))).area() / original.area()
        )
        is_target = torch.from_numpy(table[:, IGNORE] == 0)
        is_target &= inside.area() / boxes.area() >= MIN_SHARE_AFTER_CROP * share_before
        targets, ignored = inside.nonempty() & is_target, inside.nonempty() & ~is_target
        if self.clip_boxes:
            boxes = inside
        found = CrowdTargets(
            size,
            Instances(size, gt_boxes=boxes[ignored], gt_classes=classes[ignored]),
            gt_boxes=boxes[targets],
            gt_classes=classes[targets],
            gt_visible_boxes=visible[targets],
        )
        if self.use_instance_mask and len(found):
            found.gt_masks = self._masks(record, targets.nonzero()[:, 0].tolist(), transform, size)
        return found

    def _masks(
        self, record: dict[str, Any], rows: list[int], transform: Transform, size: tuple[int, int]
    ) -> Any:
        chosen = [dict(record["annotations"][row]) for row in rows]
        if not all(each.get("segmentation") for each in chosen):
            raise UserError(
                f"MODEL.MASK_ON needs a segmentation for each target, and {record['file_name']} lacks one; "
                "register data with masks through Detectron2's register_coco_instances"
            )
        moved = [transform_instance_annotations(each, transform, size) for each in chosen]
        return annotations_to_instances(moved, size, self.instance_mask_format).gt_masks


def _clip(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Unlike `Boxes.clip`, this lets NaN through."""
    height, width = size
    return boxes.clamp(min=0).minimum(boxes.new_tensor([width, height, width, height]))


def _corners(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
