"""Joins the two fused backends to autograd and to torch.compile.

A backend's forward functions return the loss terms and then one `saved` tensor, which already
holds the gradient; its backward pass only scales that by the upstream gradients.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from .outputs import new_outputs

HAS_TRITON = find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def choose_backend(name: str, values: Tensor) -> str:
    """Resolves "auto". A backend asked for by name runs or raises."""
    if name == "reference":
        return name
    double = values.dtype == torch.float64
    if name == "auto":
        if values.is_cuda and HAS_TRITON and not double:
            return "triton"
        return "cpu" if values.is_cpu and not double else "reference"
    if double:
        raise TypeError(
            f"backend '{name}' computes in float32; for float64 use backend='reference' or 'auto'"
        )
    if name == "triton" and not HAS_TRITON:
        raise RuntimeError("backend 'triton' needs Triton; run `pip install triton`, or use backend='auto'")
    if not (values.is_cpu if name == "cpu" else values.is_cuda or INTERPRETED):
        needs = "CPU" if name == "cpu" else "CUDA"
        raise ValueError(
            f"backend '{name}' needs {needs} tensors, and these are on {values.device}; "
            "move them, or use backend='auto'"
        )
    return name


@cache
def _load(backend: str) -> Any:
    """On first use, so that nobody waits for a compiler they do not need."""
    return import_module(".gpu" if backend == "triton" else ".cpu", __package__)


def repulsion(backend: str, pred: Tensor, inputs: tuple) -> tuple[Tensor, Tensor]:
    if torch.compiler.is_compiling():
        return _repulsion_op(backend, pred, *inputs)[:2]
    kernels = _load(backend)
    return _run(pred, kernels.repulsion.forward, kernels.backward.scale, inputs)


def compactness(backend: str, residuals: Tensor, inputs: tuple) -> Tensor:
    if torch.compiler.is_compiling():
        return _compactness_op(backend, residuals, *inputs)[0]
    kernels = _load(backend)
    return _run(residuals, kernels.compactness.forward, kernels.backward.scale, inputs)[0]


def _run(values: Tensor, forward: Callable, backward: Callable, inputs: tuple) -> Any:
    if values.requires_grad and torch.is_grad_enabled():
        return _Fused.apply(values, (forward, backward, inputs))
    return forward(values, *inputs)[:-1]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, call: tuple) -> tuple[Tensor, ...]:
        forward, ctx.scale_gradient, inputs = call
        outputs = forward(values, *inputs)
        ctx.rows, ctx.dtype = values.shape[1], values.dtype
        ctx.save_for_backward(outputs[-1])
        return outputs[:-1]

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.scale_gradient(ctx.saved_tensors[0], upstream, ctx.rows, ctx.dtype)
        if torch.is_grad_enabled():
            gradient = _NoSecondDerivative.apply(gradient.requires_grad_())
        return gradient, None


class _NoSecondDerivative(torch.autograd.Function):
    """`once_differentiable` lets a second derivative pass as zero when the upstream is a constant."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise RuntimeError("the fused kernels have no second derivative; use backend='reference'")


# torch.compile needs registered ops. They cost twice as much to call, so eager code avoids them.


@torch.library.custom_op("reploss::repulsion", mutates_args=())
def _repulsion_op(
    backend: str,
    values: Tensor,
    truth: Tensor,
    target: Tensor,
    proposals: Tensor | None,
    classes: Tensor | None,
    weights: Tensor | None,
    sigma_gt: float,
    sigma_box: float,
    reduction: str,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = _contiguous(truth, target, proposals, classes, weights)
    return _load(backend).repulsion.forward(values, *inputs, sigma_gt, sigma_box, reduction)


@torch.library.custom_op("reploss::compactness", mutates_args=())
def _compactness_op(
    backend: str,
    values: Tensor,
    target: Tensor,
    weights: Tensor | None,
    num_targets: int,
    beta: float,
    reduction: str,
) -> tuple[Tensor, Tensor]:
    return _load(backend).compactness.forward(
        values, *_contiguous(target, weights), num_targets, beta, reduction
    )


@torch.library.custom_op("reploss::backward", mutates_args=())
def _backward_op(
    backend: str, saved: Tensor, upstream: list[Tensor], rows: int, dtype: torch.dtype
) -> Tensor:
    return _load(backend).backward.scale(saved, upstream, rows, dtype)


def _contiguous(*tensors: Tensor | None) -> list[Tensor | None]:
    """A compiler is free to lay out an op's inputs as it likes."""
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


@_repulsion_op.register_fake
def _repulsion_shapes(backend: str, values: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    return new_outputs(values, 2, _load(backend).repulsion.saved_width(values.shape[1]), inputs[-1])


@_compactness_op.register_fake
def _compactness_shapes(backend: str, values: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
    *_, num_targets, _, reduction = inputs
    return new_outputs(
        values, 1, _load(backend).compactness.saved_width(values.shape[1], num_targets), reduction
    )


@_backward_op.register_fake
def _backward_shape(
    backend: str, saved: Tensor, upstream: list[Tensor], rows: int, dtype: torch.dtype
) -> Tensor:
    return saved.new_empty((saved.shape[0], rows, 4), dtype=dtype)


def _save(ctx: Any, inputs: tuple, output: tuple) -> None:
    ctx.backend, values, *constants = inputs
    ctx.rows, ctx.dtype, ctx.constants = values.shape[1], values.dtype, len(constants)
    ctx.mark_non_differentiable(output[-1])
    ctx.save_for_backward(output[-1])


def _differentiate(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
    gradient = _backward_op(ctx.backend, ctx.saved_tensors[0], list(upstream[:-1]), ctx.rows, ctx.dtype)
    return None, gradient, *[None] * ctx.constants


_repulsion_op.register_autograd(_differentiate, setup_context=_save)
_compactness_op.register_autograd(_differentiate, setup_context=_save)
