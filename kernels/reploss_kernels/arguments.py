"""Gives a loss's arguments the one form that its backends take."""

import torch
from torch import Tensor


def arithmetic(values: Tensor) -> torch.dtype:
    """Never a half type: the area of a 300 x 300 box overflows fp16."""
    return torch.float64 if values.dtype == torch.float64 else torch.float32


def batched(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor[None]


def constant(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # Asking first is several times cheaper than a call that changes nothing.
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype, memory_format=torch.contiguous_format)
    return tensor.contiguous()


def zero(values: Tensor, dtype: torch.dtype, reduction: str) -> Tensor:
    """A sum over no rows: attached to the graph, and untouched by any NaN in `values`."""
    return values[:, :0].sum((1, 2) if reduction == "none" else (0, 1, 2), dtype=dtype)
