"""OR-CNN's denser anchors for small people."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import ANCHOR_GENERATOR_REGISTRY
from detectron2.modeling.anchor_generator import BufferList, DefaultAnchorGenerator
from torch import Tensor

# The centres of a cell's four quarters, in strides, as shifts of an xyxy box.
QUARTERS = torch.tensor([[x, y, x, y] for y in (-0.25, 0.25) for x in (-0.25, 0.25)])


def _densify(anchors: Tensor, stride: int, below_height: float) -> Tensor:
    small = anchors[:, 3] - anchors[:, 1] < below_height
    return torch.cat([(anchors[small, None] + stride * QUARTERS).flatten(0, 1), anchors[~small]])


@ANCHOR_GENERATOR_REGISTRY.register()
class DenseAnchorGenerator(DefaultAnchorGenerator):
    """Gives anchors lower than `below_height` pixels 2 x 2 centres in each cell."""

    acts_on = ("MODEL.ORCNN.DENSE_ANCHORS_BELOW",)

    @configurable
    def __init__(self, *, below_height: float = 100.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        levels = list(zip(self.cell_anchors, self.strides, strict=True))
        dense = [_densify(anchors, stride, below_height) for anchors, stride in levels]
        if len({len(anchors) for anchors in dense}) > 1:
            # A pyramid's levels share one head, so they need equally many anchors. Coarse levels add few.
            dense = [_densify(anchors, stride, torch.inf) for anchors, stride in levels]
        self.cell_anchors: BufferList = BufferList(dense)

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: list[ShapeSpec]) -> dict[str, Any]:
        return super().from_config(cfg, input_shape) | {"below_height": cfg.MODEL.ORCNN.DENSE_ANCHORS_BELOW}
