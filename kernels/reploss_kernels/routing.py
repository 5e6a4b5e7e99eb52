"""Chooses between the CPU kernel and the reference, for the ops that have no Triton kernel."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from .checks import FLOATS, check_tensor
from .modes import is_traced, is_transformed


def takes_cpu_kernel(backend: str, values: Tensor, *, from_any_device: bool = False) -> bool:
    """Resolves "auto". A backend asked for by name runs or raises."""
    if backend == "reference":
        return False
    if backend not in ("auto", "cpu"):
        raise ValueError(f"backend must be 'auto', 'cpu' or 'reference', not {backend!r}")
    if is_recorded():
        obstacle = "cannot be traced or exported"
    elif values.dtype == torch.float64:
        obstacle = "computes in float32, and this input is float64"
    elif not (values.is_cpu or from_any_device):
        obstacle = f"needs CPU tensors, and these are on {values.device}"
    else:
        return True
    if backend == "cpu":
        raise ValueError(f"backend 'cpu' {obstacle}; use backend='auto'")
    return False


def is_exported() -> bool:
    # Where this flag exists, as in PyTorch 2.10, torch.compile takes `is_exporting()` for True.
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def is_recorded() -> bool:
    """Whether the graph is to run without this package, as a traced or exported one does."""
    return torch.jit.is_tracing() or is_exported()


def needs_registered_op() -> bool:
    """torch.compile and torch.func hide a tensor's memory from all else. Eager code spares the cost."""
    return (is_traced() or is_transformed()) and not torch.jit.is_tracing()


def lazy_kernels(package: str) -> Callable[[], Any]:
    """Imports an op's CPU backend on first use, so that nobody waits for a compiler they do not need."""
    return cache(lambda: import_module(".cpu", package))


def check_rows(name: str, tensor: Tensor, columns: int = 4) -> None:
    check_tensor(name, tensor, FLOATS)
    # A tracer's sizes are tensors, and it warns when one is compared.
    if tensor.ndim != 2 or (not torch.jit.is_tracing() and tensor.shape[1] != columns):
        raise ValueError(f"{name} must have shape [rows, {columns}], not {list(tensor.shape)}")


def check_column(name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], boxes: Tensor) -> None:
    """For an input with one value for each box."""
    check_tensor(name, tensor, dtypes)
    if tensor.ndim != 1 or (not torch.jit.is_tracing() and tensor.shape[0] != boxes.shape[0]):
        raise ValueError(f"{name} must have shape [{len(boxes)}], one for each box, not {list(tensor.shape)}")
    check_device(name, tensor, boxes)


def check_device(name: str, tensor: Tensor, boxes: Tensor) -> None:
    if not (tensor.is_cpu and boxes.is_cpu) and tensor.device != boxes.device:
        raise ValueError(
            f"{name} is on {tensor.device} but the boxes are on {boxes.device}; use .to('{boxes.device}')"
        )


def widened(values: Tensor) -> Tensor:
    """Detached, and never a half type: the area of a 300 x 300 box overflows fp16."""
    if values.requires_grad:
        values = values.detach()
    return values if values.dtype in (torch.float32, torch.float64) else values.float()
