"""Detectron2's RPN head, with a backward pass that visits only the sampled anchors' cells.

The loss reads some 256 anchors of an image, so nearly all of the head's gradient is zero.

Shapes: S cells with a gradient, C channels.
"""

from typing import Any

import torch
from detectron2.modeling.proposal_generator.rpn import StandardRPNHead
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .layers import linear, runs_on_cpu

# Cells times channels squared. Below this, the dense backward pass is the quicker.
SPARSE_FROM = 2**24


def _outputs(head: StandardRPNHead, features: Tensor) -> tuple[Tensor, Tensor]:
    hidden = head.conv(features)
    if not head.training:
        hidden = hidden.to(
            head.anchor_deltas.weight.dtype
        )  # Once, for both of the layers that detect in fp32.
    return head.objectness_logits(hidden), head.anchor_deltas(hidden)


class _Level(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, head: StandardRPNHead, features: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(features, *weights)
        return _outputs(head, features)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *upstream: Tensor) -> tuple:
        features, *weights = ctx.saved_tensors
        images, channels, height, width = features.shape
        outer = torch.cat(upstream, dim=1).permute(0, 2, 3, 1).flatten(0, 2)
        cells = outer.any(dim=1).nonzero()
        # [S, 9] the cells under the kernel. One outside the map reads its centre, and counts for nothing.
        down, right = torch.cartesian_prod(torch.arange(-1, 2), torch.arange(-1, 2)).unbind(1)
        y, x = cells // width % height + down, cells % width + right
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        under = (cells + (down * width + right) * inside).flatten()
        rows = features.permute(0, 2, 3, 1).flatten(0, 2)
        inputs = [each.detach().requires_grad_() for each in (rows[under], *weights)]
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            patches, kernel, bias, *last = inputs
            patches = (patches.to(kernel.dtype) * inside.view(-1, 1)).view(-1, 9 * channels)
            hidden = linear(patches, kernel.permute(0, 2, 3, 1).flatten(1), bias).relu()
            outputs = linear(hidden, torch.cat(last[0::2]).flatten(1), torch.cat(last[1::2]))
            of_patches, *of_weights = torch.autograd.grad(
                outputs, inputs, outer[cells[:, 0]].to(outputs.dtype)
            )
        of_rows = torch.zeros_like(rows).index_add_(0, under, of_patches)
        return None, of_rows.view(images, height, width, channels).permute(0, 3, 1, 2), *of_weights


class SparseRPNHead(StandardRPNHead):
    """It is the stock head if it has several convolutions, and on a GPU, which would wait for the cells."""

    def forward(self, features: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        if isinstance(self.conv, nn.Sequential) or not runs_on_cpu(features[0]):
            return super().forward(features)
        layers = self.conv, self.objectness_logits, self.anchor_deltas
        weights = [each for layer in layers for each in (layer.weight, layer.bias)]
        levels = [
            _Level.apply(self, level, *weights)
            if self.training and level.numel() * level.shape[1] >= SPARSE_FROM
            else _outputs(self, level)
            for level in features
        ]
        return [logits for logits, _ in levels], [deltas for _, deltas in levels]
