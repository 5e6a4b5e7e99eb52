"""A loss with its three backends, joined to autograd and to torch.compile.

The loss's package has a module for each fused backend, `cpu` and `gpu`, which holds:
- `forward(values, *inputs, weights, reduction)`: the terms, then one `saved` tensor with their gradients;
- `backward(saved, upstream, rows, dtype)`, which only scales those by the upstream gradients;
- `saved_width(rows, *inputs)`.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .arguments import arithmetic
from .modes import is_batch_of_gradients, is_traced, is_transformed
from .outputs import new_outputs

LOSSES: dict[str, "Loss"] = {}


class Loss:
    def __init__(
        self,
        package: str,
        schema: str,
        terms: int,
        reference: Callable[..., tuple[Tensor, ...]],
        example: Callable[[torch.Generator], tuple],
    ) -> None:
        """
        Args:
            schema: the inputs after `values`, as torch.library spells them.
            terms: one or two.
            reference: takes `(values, *inputs)` and gives each term for each image.
            example: makes a small `(values, *inputs)` on the CPU, to try the kernels with.
        """
        self.package, self.terms, self.reference, self.example = package, terms, reference, example
        LOSSES[package] = self
        # Tracers need a registered op. It costs twice as much to call, so eager code avoids it.
        self.op = torch.library.custom_op(
            f"reploss::{package.rpartition('.')[2]}",
            self._run_op,
            mutates_args=(),
            schema=f"(str backend, Tensor values, {schema}, Tensor? weights, str reduction)"
            f" -> ({', '.join(['Tensor'] * (terms + 1))})",
        )
        self.op.register_fake(self._shapes)
        self.op.register_autograd(self._differentiate_op, setup_context=self._set_up_op)

    def __call__(
        self, backend: str, values: Tensor, inputs: tuple, weights: Tensor | None, reduction: str
    ) -> tuple[Tensor, ...]:
        if backend == "reference":
            constants = [value.detach() if isinstance(value, Tensor) else value for value in inputs]
            terms = self.reference(values.to(arithmetic(values)), *constants)
            return tuple(_reduce(term, weights, reduction) for term in terms)
        if is_traced():
            return self.op(backend, values, *inputs, weights, reduction)[:-1]
        if values.requires_grad and torch.is_grad_enabled():
            return _Fused.apply(values, (self.package, backend, (*inputs, weights, reduction)))[:-1]
        return kernels(self.package, backend).forward(values, *inputs, weights, reduction)[:-1]

    def _run_op(self, backend: str, values: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
        # A compiler is free to lay out an op's inputs as it likes.
        packed = [value.contiguous() if isinstance(value, Tensor) else value for value in inputs]
        return kernels(self.package, backend).forward(values, *packed)

    def _shapes(self, backend: str, values: Tensor, *inputs: Any) -> tuple[Tensor, ...]:
        width = kernels(self.package, backend).saved_width(values.shape[1], *inputs[:-2])
        return new_outputs(values, self.terms, width, inputs[-1])

    def _set_up_op(self, ctx: Any, inputs: tuple, output: tuple) -> None:
        _set_up(ctx, self.package, inputs[0], inputs[1], output[-1])

    def _differentiate_op(self, ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, _gradient(ctx, upstream[:-1]), *[None] * (len(ctx.needs_input_grad) - 2)


@cache
def kernels(package: str, backend: str) -> Any:
    """On first use, so that nobody waits for a compiler they do not need."""
    return import_module(".gpu" if backend == "triton" else ".cpu", package)


def _reduce(per_image: Tensor, weights: Tensor | None, reduction: str) -> Tensor:
    if weights is not None:
        per_image = per_image * weights.detach()
    if reduction == "none":
        return per_image
    return per_image.mean() if reduction == "mean" else per_image.sum()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, call: tuple) -> tuple[Tensor, ...]:
        package, backend, inputs = call
        outputs = kernels(package, backend).forward(values, *inputs)
        _set_up(ctx, package, backend, values, outputs[-1])
        return outputs

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, None]:
        return _gradient(ctx, upstream[:-1]), None


def _set_up(ctx: Any, package: str, backend: str, values: Tensor, saved: Tensor) -> None:
    """`saved` stays a differentiable output: it is what ties a gradient to `values` in the graph."""
    ctx.call = package, backend, values.shape[1], values.dtype
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(saved)


def _gradient(ctx: Any, upstream: Sequence[Tensor | None]) -> Tensor | None:
    package, backend, rows, dtype = ctx.call
    (saved,) = ctx.saved_tensors
    used = [factor for factor in upstream if factor is not None]
    if not used:
        return None
    traced = is_traced()
    if torch.is_grad_enabled() or is_transformed() or (not traced and any(map(is_batch_of_gradients, used))):
        return _open_gradient(package, backend, saved, upstream, rows, dtype)
    if len(used) < len(upstream):
        used = [torch.zeros_like(used[0]) if factor is None else factor for factor in upstream]
    if traced:
        return _backward_op(package, backend, rows, dtype, saved, *used)
    return kernels(package, backend).backward(saved, used, rows, dtype)


def _open_gradient(
    package: str,
    backend: str,
    saved: Tensor,
    upstream: Sequence[Tensor | None],
    rows: int,
    dtype: torch.dtype,
) -> Tensor:
    """The gradient is linear in the upstream, so plain products let PyTorch batch or differentiate that."""
    parts = []
    for term, factor in enumerate(upstream):
        if factor is not None:
            only = [saved.new_full((), other == term) for other in range(len(upstream))]
            unit = _backward_op(package, backend, rows, torch.float32, saved, *only)
            parts.append(factor.reshape(-1, 1, 1) * unit)
    return sum(parts[1:], parts[0]).to(dtype)


@torch.library.custom_op("reploss::backward", mutates_args=())
def _backward_op(
    package: str,
    backend: str,
    rows: int,
    dtype: torch.dtype,
    saved: Tensor,
    first: Tensor,
    second: Tensor | None = None,
) -> Tensor:
    """The upstream is not a list, which PyTorch could not batch."""
    return kernels(package, backend).backward(
        saved, [first] if second is None else [first, second], rows, dtype
    )


@_backward_op.register_fake
def _backward_shape(
    package: str, backend: str, rows: int, dtype: torch.dtype, saved: Tensor, *upstream: Tensor
) -> Tensor:
    return saved.new_empty((saved.shape[0], rows, 4), dtype=dtype)


def _refuse(ctx: Any, upstream: Tensor) -> None:
    raise RuntimeError('the fused kernels have no second derivative; use backend="reference"')


_backward_op.register_autograd(_refuse)
