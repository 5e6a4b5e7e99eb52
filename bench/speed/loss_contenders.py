"""What the loss benchmark compares. A contender turns a batch into a call that computes the terms."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from reploss_kernels import compactness_loss, repulsion_loss
from speed.loss_cases import Batch

Terms = tuple[Tensor, ...]
Contender = Callable[[Batch], Callable[[], Terms]]


def differentiable_input(loss: str, batch: Batch) -> Tensor:
    return (batch.pred if loss == "repulsion" else batch.residuals).requires_grad_()


def _terms(
    loss: str, backend: str, values: Tensor, truth: Tensor, target: Tensor, proposals: Tensor
) -> Terms:
    if loss == "repulsion":
        return repulsion_loss(values, truth, target, proposals, backend=backend)
    return (compactness_loss(values, target, truth.shape[1], backend=backend),)


def fused(loss: str, backend: str) -> Contender:
    """Takes the padded rows as they come."""
    return lambda batch: partial(
        _terms, loss, backend, differentiable_input(loss, batch), batch.truth, batch.target, batch.proposals
    )


def reference(loss: str, compiled: bool) -> Contender:
    """Is told where the positives are, and gets their targets and proposals gathered for free."""

    def on_positives(values: Tensor, index: Tensor, *others: Tensor) -> Terms:
        if index.shape != values.shape:
            values = values.gather(1, index)
        return _terms(loss, "reference", values, *others)

    function = torch.compile(on_positives, fullgraph=True, dynamic=False) if compiled else on_positives

    def prepare(batch: Batch) -> Callable[[], Terms]:
        index = batch.positive_rows[..., None].expand(-1, -1, 4)
        target, proposals = batch.target.gather(1, batch.positive_rows), batch.proposals.gather(1, index)
        return partial(function, differentiable_input(loss, batch), index, batch.truth, target, proposals)

    return prepare


class _Empty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, terms: int, *others: Tensor) -> Terms:
        ctx.save_for_backward(values)
        return tuple(values.new_empty(()) for _ in range(terms))

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return torch.empty_like(ctx.saved_tensors[0]), None, None, None, None


def floor(loss: str) -> Contender:
    """An op with the same inputs and outputs that computes and launches nothing."""
    terms = 2 if loss == "repulsion" else 1
    return lambda batch: partial(
        _Empty.apply, differentiable_input(loss, batch), terms, batch.truth, batch.target, batch.proposals
    )
