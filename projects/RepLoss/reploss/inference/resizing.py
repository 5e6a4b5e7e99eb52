"""The Predictor's resizing as tensor operations, for a graph that takes any size.

ONNX's own Resize is a grey level off on a hundredth of the pixels, which is enough to change what NMS keeps.
Single numbers are tensors of shape [1], because the exporter computes those of shape [] in float32.
"""

import torch
from torch import Tensor


def resized_shape(shape: Tensor, short_side: int, longest: int) -> Tensor:
    """[2] height and width after Detectron2's `ResizeShortestEdge`, rounded in the same steps."""
    # A Python number over a tensor would become a product with the reciprocal.
    short, most = (torch.tensor([side], dtype=torch.float64) for side in (short_side, longest))
    sides = shape.double()
    least = sides.amin(0, keepdim=True)
    sides = torch.where(sides == least, short, short / least * sides)
    greatest = sides.amax(0, keepdim=True)
    return (torch.where(greatest > most, most / greatest * sides, sides) + 0.5).long()


def resize(pixels: Tensor, shape: Tensor) -> Tensor:
    """[H, W, C] uint8 -> [C, height, width], with the bits of Pillow's bilinear filter."""
    columns = _resample(pixels.permute(1, 2, 0), shape[1:])
    return _resample(columns.permute(2, 1, 0), shape[:1]).permute(1, 0, 2)


def _resample(lines: Tensor, count: Tensor) -> Tensor:
    """Along the first axis, by a triangle that widens as the picture shrinks."""
    length = torch._shape_as_tensor(lines)[:1]
    scale = length.double() / count.double()
    reach = torch.maximum(scale, torch.ones_like(scale))
    centres = (torch.arange(count[0]).double() + 0.5) * scale  # type: ignore[call-overload]
    first = (centres - reach + 0.5).long().clamp(min=0)
    end = torch.minimum((centres + reach + 0.5).long(), length)
    taps = first + torch.arange((end - first).max())[:, None]
    weights = (1 - ((taps.double() - centres + 0.5) / reach).abs()) * (taps < end).double()
    weights = (weights / weights.sum(0) * 2**22 + 0.5).int()  # Pillow sums in fixed point.
    total = _weighted_sum(lines, torch.minimum(taps, length - 1), weights[:, :, None, None])
    return torch.div(total + 2**21, 2**22, rounding_mode="trunc").to(torch.uint8)


@torch.jit.script_if_tracing
def _weighted_sum(lines: Tensor, taps: Tensor, weights: Tensor) -> Tensor:
    """A loop, because all taps at once would take 700 MB for a phone's photograph."""
    total = lines.index_select(0, taps[0]).int() * weights[0]
    for tap in range(1, taps.size(0)):
        total = total + lines.index_select(0, taps[tap]).int() * weights[tap]
    return total
