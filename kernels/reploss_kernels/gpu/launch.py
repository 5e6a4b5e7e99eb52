"""Compiles a kernel once for each dtype and device, and launches it with little Python."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.compiler import ASTSource
from triton.runtime import driver

from .. import formulas as shared_formulas
from ..fused import INTERPRETED

bind = partial(shared_formulas.bind, tl, triton.jit)

POINTERS = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.int64: "*i64"}
SCALARS = {int: "i32", float: "fp32"}


def signature(tensors: Sequence[Tensor], scalars: Sequence[float]) -> list[str]:
    return [POINTERS[tensor.dtype] for tensor in tensors] + [SCALARS[type(scalar)] for scalar in scalars]


class Kernel:
    """A Triton function with its tile sizes. Only its first tensor may vary in dtype.

    At usual sizes the host's time is the whole cost, and most of `function[grid](...)` goes on
    specialising for sizes and alignments. Nothing is specialised here, so no new N ever compiles.
    """

    def __init__(self, function: Any, warps: int, registers: int = 128, **constants: int) -> None:
        self.function = function
        # Without a stated ceiling, ptxas may spill a register or two to reach a round number.
        self.options = {"num_warps": warps, "maxnreg": registers, "enable_fp_fusion": True}
        self.constants = {name: constants[name] for name in function.arg_names if name in constants}
        self.compiled: dict[tuple[int, torch.dtype], Any] = {}

    def compile(self, tensors: Sequence[Tensor], scalars: Sequence[float], target: Any = None) -> Any:
        kinds = signature(tensors, scalars) + ["constexpr"] * len(self.constants)
        source = ASTSource(
            self.function, dict(zip(self.function.arg_names, kinds, strict=True)), self.constants
        )
        return triton.compile(source, target, self.options)

    def __call__(
        self, images: int, programs: int, tensors: Sequence[Tensor], scalars: Sequence[float]
    ) -> None:
        if INTERPRETED:
            return self.function[images, programs](*tensors, *scalars, **self.constants)
        device = tensors[0].get_device()
        if device != torch.cuda.current_device():
            with torch.cuda.device(device):
                return self(images, programs, tensors, scalars)
        key = device, tensors[0].dtype
        if key not in self.compiled:  # Replacing another thread's would unload it while it runs.
            self.compiled.setdefault(key, self.compile(tensors, scalars))
        # Given addresses, Triton does not ask the driver about each tensor.
        self.compiled[key][images, programs, 1](
            *map(Tensor.data_ptr, tensors),
            *scalars,
            *self.constants.values(),
            stream=driver.active.get_current_stream(device),
        )
