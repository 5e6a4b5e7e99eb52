"""`Box2BoxTransform`'s two directions, and clipping, in a few launches and with no host sync."""

from functools import cache
from typing import Any

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
from detectron2.structures import Boxes
from torch import Tensor
from torch.nn import functional as F


@cache
def _constants(weights: tuple[float, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    """The inverse weights, and where a box's corners lie from its centre. Each copy to a GPU would sync."""
    with torch.inference_mode(False):
        return 1 / torch.tensor(weights, device=device), torch.tensor([[-0.5], [0.5]], device=device)


def decode(transform: Box2BoxTransform, deltas: Tensor, boxes: Tensor) -> Tensor:
    """As `apply_deltas`."""
    inverse_weights, sides = _constants(tuple(transform.weights), boxes.device)
    low, high = boxes.unflatten(-1, (2, 2)).chunk(2, dim=-2)
    shift, log_growth = (deltas * inverse_weights).unflatten(-1, (2, 2)).chunk(2, dim=-2)
    # hardtanh is clamp with a backward pass of one launch.
    growth = F.hardtanh(log_growth, -torch.inf, transform.scale_clamp).exp()
    return torch.addcmul(low.lerp(high, 0.5), torch.addcmul(shift, growth, sides), high - low).flatten(-2)


def decode_chosen(transform: Box2BoxTransform, deltas: Tensor, anchors: Boxes, rows: Tensor) -> Tensor:
    """[B, k, 4] the boxes of [B, k] rows, out of [B, A, 4] deltas. They have `apply_deltas`' own bits."""
    chosen = deltas.gather(1, rows[..., None].expand(-1, -1, 4))
    boxes = transform.apply_deltas(chosen.flatten(0, 1), anchors.tensor.index_select(0, rows.flatten()))
    return boxes.view_as(chosen)


def clipped(boxes: Tensor, size: tuple[int, int], margin: Any = 0) -> Boxes:
    """[N, 4] boxes cut at `margin` pixels outside the image. `Boxes.clip` waits for a GPU to check them."""
    height, width = size
    x = boxes[:, 0::2].clamp(min=-margin).clamp(max=width + margin)
    y = boxes[:, 1::2].clamp(min=-margin).clamp(max=height + margin)
    return Boxes(torch.stack([x, y], dim=2).flatten(1))


def encode(transform: Box2BoxTransform, boxes: Tensor, wanted: Tensor) -> Tensor:
    """As `get_deltas`, whose check of the boxes waits for the GPU."""
    inverse_weights, _ = _constants(tuple(transform.weights), boxes.device)
    (low, high), (wanted_low, wanted_high) = boxes.chunk(2, dim=-1), wanted.chunk(2, dim=-1)
    size = high - low
    shift = (wanted_low.lerp(wanted_high, 0.5) - low.lerp(high, 0.5)) / size
    return torch.cat([shift, ((wanted_high - wanted_low) / size).log()], dim=-1) / inverse_weights
