"""Faster forms of Detectron2's layers on a CPU, with the same weights and, to rounding, the same results."""

from collections.abc import Mapping
from typing import Any

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

HAS_ONEDNN = torch.backends.mkldnn.is_available()


def specialise(model: nn.Module, subclasses: Mapping[type, type]) -> None:
    """Gives each module of exactly these classes its subclass. Names, weights and hooks stay as they are."""
    for module in model.modules():
        module.__class__ = subclasses.get(type(module), type(module))


def runs_on_cpu(x: Tensor) -> bool:
    """False for a graph that is being recorded, whose own runtime knows best."""
    return x.is_cpu and not (torch.jit.is_tracing() or torch.compiler.is_compiling())


class FoldedConv2d(Conv2d):
    """Scales its weights by a frozen batch norm, which would take two more passes over the features."""

    def forward(self, x: Tensor) -> Tensor:
        norm = self.norm
        if type(norm) is not FrozenBatchNorm2d or not runs_on_cpu(x):
            return super().forward(x)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        weight, bias = self.weight * scale[:, None, None, None], norm.bias - shift * scale
        x = F.conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        return x if self.activation is None else self.activation(x)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # What torch.compile calls. The public way, through `to_mkldnn`, copies and takes half as long again.
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        upstream = upstream.contiguous()
        return (
            _OneDnnLinear.apply(upstream, weight.t(), None) if for_x else None,
            _OneDnnLinear.apply(upstream.t(), x.t(), None) if for_weight else None,
            upstream.sum(dim=0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, which in fp32 runs in BLAS. oneDNN, where convolutions run, is up to twice as fast."""
    is_plain = runs_on_cpu(x) and x.ndim == 2 and x.dtype == torch.float32 and x.numel() > 0
    if is_plain and HAS_ONEDNN and torch.backends.mkldnn.enabled and not torch.is_autocast_enabled("cpu"):
        return _OneDnnLinear.apply(x.contiguous(), weight.contiguous(), bias)
    return F.linear(x, weight, bias)


class FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)
