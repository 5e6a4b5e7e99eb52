"""Argument checks. They run on every call, so a message is built only once something is wrong."""

import math
from numbers import Integral, Real

import torch
from torch import Tensor

# The kernels hold counts and indices in fp32, which is exact up to here.
MAX_ROWS = 2**24

FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
INDICES = (torch.int64, torch.int32, torch.int16, torch.int8)
LABELS = (*INDICES, torch.uint8)


def check_tensor(name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(tensor).__name__}; use torch.as_tensor")
    if tensor.dtype not in dtypes:
        kind, fix = ("floating-point", ".float()") if dtypes is FLOATS else ("signed integer", ".long()")
        raise TypeError(f"{name} must have a {kind} dtype, not {tensor.dtype}; convert it with {fix}")


def check_boxes(name: str, boxes: Tensor) -> tuple[int, ...]:
    """Returns the shape, which is (B, rows, 4) or (rows, 4)."""
    check_tensor(name, boxes, FLOATS)
    shape = tuple(boxes.shape)
    if len(shape) not in (2, 3) or shape[-1] != 4:
        raise ValueError(
            f"{name} must have shape [B, rows, 4], or [rows, 4] for one image, not {list(shape)}"
        )
    if shape[-2] > MAX_ROWS:
        raise ValueError(f"{name} has {shape[-2]:,} rows an image; the limit is {MAX_ROWS:,}")
    return shape


def check_companion(
    name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], shape: tuple[int, ...], device: torch.device
) -> None:
    """For an input whose shape and device follow from the others."""
    check_tensor(name, tensor, dtypes)
    if tensor.shape != shape:
        raise ValueError(
            f"{name} must have shape {list(shape)} to match the other inputs, not {list(tensor.shape)}"
        )
    if tensor.device != device:
        raise ValueError(
            f"{name} is on {tensor.device} but the predictions are on {device}; use .to('{device}')"
        )


def check_sigma(name: str, sigma: float) -> None:
    if not (isinstance(sigma, (float, int, Real)) and 0 <= sigma <= 1):
        raise ValueError(f"{name} must be a number from 0 to 1, not {sigma!r}")


def check_beta(beta: float) -> None:
    if not (isinstance(beta, (float, int, Real)) and 0 <= beta < math.inf):
        raise ValueError(f"beta must be a finite number, 0 or more, not {beta!r}")


def check_num_targets(count: int) -> None:
    if not (isinstance(count, (int, torch.SymInt, Integral)) and 0 <= count <= MAX_ROWS):
        raise ValueError(f"num_targets must be an int from 0 to {MAX_ROWS:,}, not {count!r}")


def check_choices(reduction: str, backend: str) -> None:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    check_backend(backend)


def check_backend(backend: str) -> None:
    if backend not in ("auto", "triton", "cpu", "reference"):
        raise ValueError(f"backend must be 'auto', 'triton', 'cpu' or 'reference', not {backend!r}")


def check_targets_exist(target: Tensor, num_targets: int, truth: Tensor | None = None) -> None:
    """Reads values, so it is for CPU tensors only."""
    missing = target >= num_targets
    if truth is not None:
        padding = truth.isfinite().all(2) & (truth[..., 2:] <= truth[..., :2]).any(2)
        missing |= (target >= 0) & padding.gather(1, target.clamp(0, num_targets - 1))
    if missing.any():
        image, row = missing.nonzero()[0].tolist()
        index = int(target[image, row])
        cause = (
            f"out of range for {num_targets} ground truths"
            if index >= num_targets
            else "which points at padding (a box without area; boxes are x1, y1, x2, y2)"
        )
        raise ValueError(
            f"target_index is {index} in image {image}, row {row}, {cause}; "
            "use -1 where a row is not a positive"
        )
