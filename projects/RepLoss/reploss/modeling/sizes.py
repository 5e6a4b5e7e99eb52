"""Sizes that stay open in a traced graph, where they are tensors. `len`, `min` and `max` would fix them."""

from collections.abc import Iterable
from typing import Any

import torch
from detectron2.structures import Instances
from torch import Tensor


def at_most(size: Any, limit: int) -> Any:
    return size.clamp(max=limit) if isinstance(size, Tensor) else min(size, limit)


def longest_side(image_sizes: Iterable[Any]) -> Any:
    sides = [side for size in image_sizes for side in (size[0], size[1])]
    return torch.stack(sides).max() if isinstance(sides[0], Tensor) else max(sides)


def by_image(values: Tensor, rois: list[Instances]) -> list[Tensor]:
    """Splits a row for each RoI into each image's rows."""
    return list(values.split([each.proposal_boxes.tensor.shape[0] for each in rois]))
