"""The tensors that a fused backend fills, and how a reduction is put to its kernels."""

import torch
from torch import Tensor


def new_outputs(values: Tensor, terms: int, saved_width: int, reduction: str) -> tuple[Tensor, ...]:
    """Each term, and then what the backward pass needs. Not views, so a term can be scaled in place."""
    images, empty = values.shape[0], values.new_empty
    shape = (images,) if reduction == "none" else ()
    first, saved = empty(shape, dtype=torch.float32), empty((images, saved_width), dtype=torch.float32)
    return (first, saved) if terms == 1 else (first, torch.empty_like(first), saved)


def reduction_scalars(images: int, reduction: str) -> tuple[float, int]:
    """The factor on every image, and whether each image has an output of its own."""
    return 1 / images if reduction == "mean" else 1.0, int(reduction == "none" or images == 1)


def step_between_images(upstream: Tensor) -> int:
    """A scalar has no stride, and the gradient of a sum has a stride of 0."""
    return sum(upstream.stride())
