"""A record's annotations as one array, which is what the mapper works on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.structures import BoxMode

from reploss.errors import UserError

BOX, VISIBLE, CLASS, IS_REGION, IGNORE = slice(0, 4), slice(4, 8), 8, 9, 10
_NO_BOX = (np.nan,) * 4


class BoxTable(Sequence[dict[str, Any]]):
    """To Detectron2's own code, it reads as the usual list of dictionaries.

    Attributes:
        rows: [N, 11] the full and the visible box as x, y, w, h, the class, whether it marks a region, and
            whether it is anything but a target.
    """

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows

    @classmethod
    def of(cls, annotations: Sequence[dict[str, Any]]) -> "BoxTable":
        """A table as it is, or one made from the annotations of a data set that other code registered."""
        if isinstance(annotations, BoxTable):
            return annotations
        rows = np.zeros((len(annotations), IGNORE + 1))
        for row, each in zip(rows, annotations, strict=True):
            if each["bbox_mode"] not in (BoxMode.XYWH_ABS, BoxMode.XYXY_ABS):
                raise UserError(f"bbox_mode must be XYWH_ABS or XYXY_ABS, not {each['bbox_mode']!r}")
            region = bool(each.get("iscrowd"))
            label = each.get("category_id", 0) if region else each["category_id"]
            ignore = region or bool(each.get("ignore"))
            row[:] = *each["bbox"], *each.get("vis_bbox", _NO_BOX), label, region, ignore
        corners = np.array([each["bbox_mode"] == BoxMode.XYXY_ABS for each in annotations], dtype=bool)
        rows[corners, 2:4] -= rows[corners, 0:2]
        rows[corners, 6:8] -= rows[corners, 4:6]
        return cls(rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return BoxTable(self.rows[index])
        row = self.rows[index].tolist()
        return {
            "bbox": row[BOX],
            "vis_bbox": row[VISIBLE],
            "bbox_mode": BoxMode.XYWH_ABS,
            "category_id": int(row[CLASS]),
            "iscrowd": int(row[IS_REGION]),
            "ignore": bool(row[IGNORE]),
        }
