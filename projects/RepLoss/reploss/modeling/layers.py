"""Faster forms of Detectron2's layers on a CPU, with the same weights and, to rounding, the same results."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from torch import Tensor, nn
from torch.nn import functional as F

from . import winograd

HAS_ONEDNN = torch.backends.mkldnn.is_available()


def specialise(model: nn.Module, subclasses: Mapping[type, type]) -> None:
    """Gives each module of exactly these classes its subclass. Names, weights and hooks stay as they are."""
    for module in model.modules():
        module.__class__ = subclasses.get(type(module), type(module))


def runs_on_cpu(x: Tensor) -> bool:
    """False for a graph that is being recorded, whose own runtime knows best."""
    return x.is_cpu and not (torch.jit.is_tracing() or torch.compiler.is_compiling())


class _KeepsHalfWeights(nn.Module):
    """Keeps its weights in autocast's type between images, until they change or `eval` is called."""

    _kept: tuple[Any, tuple[Tensor, Tensor | None]] | None = None

    def train(self, mode: bool = True) -> Self:
        self._kept = None
        return super().train(mode)

    def weights(self) -> tuple[Tensor, Tensor | None]:
        raise NotImplementedError

    def ready_weights(self) -> tuple[Tensor, Tensor | None]:
        if self.training or torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu"):
            return self.weights()
        dtype, sources = torch.get_autocast_dtype("cpu"), [*self.parameters(), *self.buffers()]
        if any(each.is_inference() for each in sources):  # These do not count their changes.
            return self.weights()
        state = dtype, [(each.data_ptr(), each._version) for each in sources]
        if self._kept is None or self._kept[0] != state:
            weight, bias = self.weights()
            self._kept = state, (weight.to(dtype), None if bias is None else bias.to(dtype))
        return self._kept[1]


class FoldedConv2d(_KeepsHalfWeights, Conv2d):
    """Scales its weights by a frozen batch norm, which would take two more passes over the features."""

    def weights(self: Any) -> tuple[Tensor, Tensor | None]:
        if self.norm is None:
            return self.weight, self.bias
        scale = self.norm.weight * (self.norm.running_var + self.norm.eps).rsqrt()
        shift = self.norm.running_mean if self.bias is None else self.norm.running_mean - self.bias
        return self.weight * scale[:, None, None, None], self.norm.bias - shift * scale

    def forward(self: Any, x: Tensor) -> Tensor:
        if not (runs_on_cpu(x) and (self.norm is None or type(self.norm) is FrozenBatchNorm2d)):
            return super().forward(x)
        weight, bias = self.ready_weights()
        if winograd.suits(self, x):
            x = winograd.Convolution.apply(x, weight, bias)
        else:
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


class FastLinear(_KeepsHalfWeights, nn.Linear):
    def weights(self) -> tuple[Tensor, Tensor | None]:
        return self.weight, self.bias

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, *self.ready_weights()) if runs_on_cpu(x) else super().forward(x)
