"""Refuses boxes that cannot be left, top, width and height in pixels, and would only score badly."""

import numpy as np

from reploss.datasets.structures import Annotations, Detections, Ints
from reploss.errors import UserError

_LARGEST_SHARE = 2  # A full-body box can be larger than its image.
_FEWEST_TO_JUDGE = 20


def check_box_format(annotations: Annotations, detections: Detections, image_index: Ints) -> None:
    """`image_index` gives each detection's position among the images."""
    boxes = detections.boxes
    if 0 < boxes.max(initial=0) <= _LARGEST_SHARE < annotations.boxes.max(initial=0):
        looks = f"lie within {_LARGEST_SHARE} pixels, so they look like shares of the image"
    elif _are_corners(annotations, detections, image_index):
        looks = "look like x1, y1, x2, y2: read as sizes, many lie far outside their image"
    else:
        return
    raise UserError(
        f"{detections.place(0)}: this box and all others {looks}; give left, top, width and height in pixels"
    )


def _are_corners(annotations: Annotations, detections: Detections, image_index: Ints) -> bool:
    x, y, width, height = detections.boxes.T
    if len(x) < _FEWEST_TO_JUDGE or (width < x).any() or (height < y).any():
        return False
    # Large objects also have w > x and h > y, but they stay inside their image.
    image_widths = annotations.image_sizes[image_index, 0]
    return bool(np.mean((image_widths > 0) & (x + width > 1.1 * image_widths)) > 0.25)
