"""Decides whether a fused backend runs, and which."""

import os
import warnings
from importlib.util import find_spec

import torch
from torch import Tensor

from .checks import check_backend
from .modes import is_transformed
from .trial import triton_fault

HAS_TRITON = find_spec("triton") is not None
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
AUTOMATIC = {"cuda": "triton", "cpu": "cpu"}

_IN_CAPTURE = "it cannot be tried during graph capture; call a loss or resolve_backend before capturing"
_warned: set[str] = set()


def resolve_backend(
    backend: str = "auto", device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32
) -> str:
    """The backend that the losses will use for such tensors: "triton", "cpu" or "reference".

    The first question about a GPU tries the kernels on it. If they fail, "auto" warns once and gives
    "reference". A backend asked for by name raises, with the cause and the fix: ValueError if it is
    not for this device, TypeError if it is not for this dtype, and RuntimeError if it does not work.
    """
    check_backend(backend)
    return _resolve(backend, torch.device(device), dtype)


def choose_backend(name: str, values: Tensor) -> str:
    """The backend for one call."""
    if name == "reference" or not is_transformed():
        return _resolve(name, values.device, values.dtype)
    if name != "auto":
        raise RuntimeError(
            f"backend '{name}' cannot run under torch.func or forward-mode differentiation; "
            'use backend="reference" or "auto"'
        )
    return "reference"


def _resolve(name: str, device: torch.device, dtype: torch.dtype) -> str:
    if name == "auto":
        backend = "reference" if dtype == torch.float64 else AUTOMATIC.get(device.type, "reference")
    else:
        backend = name
        _check_suits(name, device, dtype)
    if backend != "triton":
        return backend
    if torch.compiler.is_compiling():
        from .compiling import obstacle_while_compiling

        obstacle = obstacle_while_compiling(device, name)
    else:
        obstacle = find_obstacle(device, name)
    if obstacle and name != "auto":
        raise RuntimeError(f"backend 'triton' cannot run on {device}: {obstacle}, or use backend='auto'")
    return "reference" if obstacle else backend


def _check_suits(name: str, device: torch.device, dtype: torch.dtype) -> None:
    if name == "reference":
        return
    if dtype == torch.float64:
        raise TypeError(
            f"backend '{name}' computes in float32; for float64 use backend='reference' or 'auto'"
        )
    if name == "triton" and not HAS_TRITON:
        raise RuntimeError("backend 'triton' needs Triton; run `pip install triton`, or use backend='auto'")
    if AUTOMATIC.get(device.type) != name and not (name == "triton" and INTERPRETED and device.type == "cpu"):
        needs = "CPU" if name == "cpu" else "CUDA"
        raise ValueError(
            f"backend '{name}' needs {needs} tensors, and these are on {device}; "
            "move them, or use backend='auto'"
        )


def find_obstacle(device: torch.device, name: str) -> str:
    """Why Triton is not to be used, with the fix, or "". For "auto" it also says so, once."""
    obstacle = triton_fault(device)
    if obstacle is None:  # Untried. Whoever asked for it by name gets it.
        obstacle = _IN_CAPTURE if name == "auto" else ""
    if obstacle and name == "auto" and obstacle not in _warned:
        _warned.add(obstacle)
        message = f"The losses use the slower reference backend on {device}, not Triton: {obstacle}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return obstacle
