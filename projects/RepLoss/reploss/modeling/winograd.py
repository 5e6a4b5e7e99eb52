"""3 x 3 convolutions in a quarter of the multiplications (Lavin and Gray, arXiv 1509.09308).

With AVX2 a direct convolution already runs at the processor's peak, so only fewer operations are faster.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

# Below these, moving the tiles costs more than it saves. Wider vectors have not been measured.
FEWEST_CHANNELS, FEWEST_CELLS = 128, 1500
IS_FASTER = torch.backends.cpu.get_cpu_capability() == "AVX2"


def _in_both_axes(*rows: list[float]) -> Tensor:
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


# The paper's B, G and A of F(4 x 4, 3 x 3), for the points 0, 1, -1, 2, -2 and infinity.
_INPUT = _in_both_axes(
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
)
_KERNEL = _in_both_axes([6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]) / 24**2
_OUTPUT = _in_both_axes([1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1])


def suits(layer: torch.nn.Conv2d, x: Tensor) -> bool:
    geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
    return (
        IS_FASTER
        and geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
        and min(layer.in_channels, layer.out_channels) >= FEWEST_CHANNELS
        and x.numel() >= FEWEST_CELLS * layer.in_channels
        and x.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _tiles(maps: Tensor, margin: int, transform: Tensor) -> Tensor:
    """[B, C, H, W] -> [36, tiles, C]: each 4 x 4 block with this margin, transformed."""
    _, channels, height, width = maps.shape
    padding = 0, 0, margin, margin + -width % 4, margin, margin + -height % 4
    side = 4 + 2 * margin
    blocks = F.pad(maps.permute(0, 2, 3, 1), padding).unfold(1, side, 4).unfold(2, side, 4)
    return (transform @ blocks.permute(4, 5, 0, 1, 2, 3).reshape(side * side, -1)).view(36, -1, channels)


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    (images, _, height, width), (outputs, inputs, *_) = x.shape, weight.shape
    kernels = (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, inputs, outputs)
    blocks = _OUTPUT @ torch.bmm(_tiles(x, 1, _INPUT), kernels).view(36, -1)
    rows, columns = -(-height // 4), -(-width // 4)
    cells = blocks.view(4, 4, images, rows, columns, outputs).permute(2, 3, 0, 4, 1, 5)
    return cells.reshape(images, 4 * rows, 4 * columns, outputs)[:, :height, :width].permute(0, 3, 1, 2)


class Convolution(torch.autograd.Function):
    """`F.conv2d(x, weight, bias, padding=1)`, channels last."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        result = _convolve(x, weight)
        return (
            result.clone() if bias is None else result + bias[:, None, None]
        )  # No view, so ReLU may be in place.

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        of_weight = None
        if for_weight:
            products = torch.bmm(_tiles(upstream, 0, _OUTPUT.T).mT, _tiles(x, 1, _INPUT))
            of_weight = (_KERNEL.T @ products.view(36, -1)).view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)
        return (
            _convolve(upstream, weight.flip(2, 3).transpose(0, 1)) if for_x else None,
            of_weight,
            upstream.sum(dim=(0, 2, 3)) if for_bias else None,
        )
