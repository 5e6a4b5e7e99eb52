"""Tries, once for each device, that the Triton kernels build, launch and agree with the reference."""

import os
import shutil
import sys
import sysconfig
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from threading import Lock

import torch
from torch import Tensor

from .loss import LOSSES, Loss, kernels

_REINSTALL = "take Triton from PyPI: `pip install --force-reinstall --no-deps triton==3.6.0` (or up to 3.9)"

_faults: dict[torch.device, str] = {}
_lock = Lock()


def triton_fault(device: torch.device) -> str | None:
    """The cause and the fix, or "" if all is well. None in a graph capture, which a trial would break."""
    if device in _faults:
        return _faults[device]
    if device.type == "cuda" and torch.cuda.is_available():
        if device.index is None:
            return triton_fault(torch.device("cuda", torch.cuda.current_device()))
        if torch.cuda.is_current_stream_capturing():
            return None
    # A new thread has none of the caller's modes: no_grad, autocast, checkpointing, fake tensors.
    with _lock, ThreadPoolExecutor(1) as thread:
        if device not in _faults:
            _faults[device] = thread.submit(_find_fault, device).result()
    return _faults[device]


def _find_fault(device: torch.device) -> str:
    if find_spec("triton") is None:
        return "Triton is not installed; run `pip install triton`"
    with ExitStack() as restore:
        if device.type == "cuda":
            if not torch.cuda.is_available() or device.index >= torch.cuda.device_count():
                return "PyTorch finds no such GPU; install a CUDA build of PyTorch and check the driver"
            if torch.cuda.get_device_capability(device) < (7, 0):
                return "the kernels need compute capability 7.0 or later; use a newer GPU"
            if mode := torch.cuda.get_sync_debug_mode():
                restore.callback(torch.cuda.set_sync_debug_mode, mode)
                torch.cuda.set_sync_debug_mode(0)
        has_compiler = _offer_compiler()
        try:
            wrong = [loss.package for loss in LOSSES.values() if not _agrees(loss, device)]
        except Exception as error:  # Triton's failures have no common class.
            cause = f"{type(error).__name__}: {textwrap.shorten(str(error), 300)}"
            fix = _likely_fix(has_compiler)
            return f"the kernels do not build or launch ({cause}); {fix}"
    return f"{' and '.join(wrong)} gave wrong values; {_REINSTALL}" if wrong else ""


def _likely_fix(has_compiler: bool) -> str:
    if not has_compiler:
        return "install gcc, or set CC to a C compiler"
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        return "install Python's headers (python3-dev)"
    return _REINSTALL


def _offer_compiler() -> bool:
    """Triton looks for one on PATH only, which misses that of an environment that was not activated."""
    if "CC" in os.environ:
        return shutil.which(os.environ["CC"]) is not None
    if shutil.which("gcc") or shutil.which("clang"):
        return True
    if own := shutil.which("gcc", path=Path(sys.prefix, "bin")):
        os.environ["CC"] = own
    return own is not None


def _agrees(loss: Loss, device: torch.device) -> bool:
    example = loss.example(torch.Generator().manual_seed(0))
    values, *inputs = _placed(example, torch.device("cpu"))
    terms = [term.sum() for term in loss.reference(values.requires_grad_(), *inputs)]
    wanted = *terms, *torch.autograd.grad(terms, values)

    triton = kernels(loss.package, "triton")
    *terms, saved = triton.forward(*_placed(example, device), None, "sum")
    gradient = triton.backward(saved, [saved.new_ones(())] * len(terms), values.shape[1], torch.float32)
    pairs = zip((*terms, gradient), wanted, strict=True)
    return all((actual.cpu() - true).norm() <= 1e-3 * true.norm() for actual, true in pairs)


def _placed(arguments: tuple, device: torch.device) -> list:
    """In fp32, whatever the default dtype is."""
    return [
        value.to(device, torch.float32 if value.is_floating_point() else None, copy=True)
        if isinstance(value, Tensor)
        else value
        for value in arguments
    ]
