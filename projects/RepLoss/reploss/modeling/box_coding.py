"""`Box2BoxTransform`'s two directions for [..., 4] tensors, in a few launches and with no host sync."""

from functools import cache

import torch
from detectron2.modeling.box_regression import Box2BoxTransform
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


def encode(transform: Box2BoxTransform, boxes: Tensor, wanted: Tensor) -> Tensor:
    """As `get_deltas`, whose check of the boxes waits for the GPU."""
    inverse_weights, _ = _constants(tuple(transform.weights), boxes.device)
    (low, high), (wanted_low, wanted_high) = boxes.chunk(2, dim=-1), wanted.chunk(2, dim=-1)
    size = high - low
    shift = (wanted_low.lerp(wanted_high, 0.5) - low.lerp(high, 0.5)) / size
    return torch.cat([shift, ((wanted_high - wanted_low) / size).log()], dim=-1) / inverse_weights
