"""Joins the CPU kernels to autograd, torch.func and torch.compile.

Pooling is linear in the maps and spreading is its transpose, so each is the other's backward pass
and its own forward derivative, to any order.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..modes import is_batch_of_gradients, is_traced, is_transformed
from ..routing import lazy_kernels
from .reference import Sampling

_kernels = lazy_kernels(__package__)


class Layout(NamedTuple):
    """What a gradient must know of the maps."""

    images: int
    heights: list[int]
    widths: list[int]
    channels_last: list[bool]


def pool(
    maps: list[Tensor], rois: Tensor, levels: Tensor | None, sampling: Sampling, channels_last: bool
) -> Tensor:
    if maps[0].dtype == torch.float16:
        return pool([each.float() for each in maps], rois, levels, sampling, channels_last).half()
    if torch.compiler.is_compiling():
        if is_transformed():  # The compiler would skip the rules below, and take the derivative for zero.
            return torch.compiler.disable(pool)(maps, rois, levels, sampling, channels_last)
        return _pool_op(maps, rois.float(), levels, *sampling, channels_last)
    recorded = is_transformed() or (torch.is_grad_enabled() and any(each.requires_grad for each in maps))
    return (_Pool.apply if recorded else _Pool.forward)(rois.float(), levels, sampling, channels_last, *maps)


def _layout(maps: list[Tensor]) -> Layout:
    heights, widths = ([each.shape[axis] for each in maps] for axis in (2, 3))
    return Layout(maps[0].shape[0], heights, widths, [bool(each.stride(1) == 1) for each in maps])


def _fold(tensor: Tensor, axis: int | None, count: int) -> Tensor:
    """Makes vmap's axis a part of the channels."""
    return (
        tensor[:, None].expand(-1, count, -1, -1, -1) if axis is None else tensor.movedim(axis, 1)
    ).flatten(1, 2)


def _check_shared(axes: tuple) -> None:
    if axes[0] is not None or axes[1] is not None:
        raise RuntimeError(
            "roi_align cannot vmap over boxes; pass them all at once, each with its image's index"
        )


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(
        rois: Tensor, levels: Tensor | None, sampling: Sampling, channels_last: bool, *maps: Tensor
    ) -> Tensor:
        if is_traced():
            return _pool_op(list(maps), rois, levels, *sampling, channels_last)
        return _kernels().pool(maps, rois, levels, sampling, channels_last)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        rois, levels, ctx.sampling, ctx.channels_last, *maps = inputs
        ctx.layout = _layout(maps)
        ctx.save_for_backward(rois, levels)
        ctx.save_for_forward(rois, levels)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple:
        return *[None] * 4, *_Spread.apply(*ctx.saved_tensors, ctx.sampling, ctx.layout, upstream)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _Pool.apply(*ctx.saved_tensors, ctx.sampling, ctx.channels_last, *tangents[4:])

    @staticmethod
    def vmap(info: Any, axes: tuple, *inputs: Any) -> tuple:
        _check_shared(axes)
        maps = [_fold(each, axis, info.batch_size) for each, axis in zip(inputs[4:], axes[4:], strict=True)]
        return _Pool.apply(*inputs[:4], *maps).unflatten(1, (info.batch_size, -1)), 1


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(
        rois: Tensor, levels: Tensor | None, sampling: Sampling, layout: Layout, upstream: Tensor
    ) -> tuple[Tensor, ...]:
        if is_traced():
            return tuple(_spread_op(upstream, rois, levels, *sampling, *layout))
        if is_batch_of_gradients(upstream):
            raise RuntimeError("roi_align cannot take a batch of gradients this way; use torch.func.jacrev")
        return tuple(_kernels().spread(upstream, rois, levels, sampling, layout))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        rois, levels, ctx.sampling, ctx.layout, _ = inputs
        ctx.save_for_backward(rois, levels)
        ctx.save_for_forward(rois, levels)

    @staticmethod
    def backward(ctx: Any, *maps: Tensor) -> tuple:
        return *[None] * 4, _Pool.apply(*ctx.saved_tensors, ctx.sampling, False, *maps)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> tuple[Tensor, ...]:
        return _Spread.apply(*ctx.saved_tensors, ctx.sampling, ctx.layout, tangents[4])

    @staticmethod
    def vmap(info: Any, axes: tuple, *inputs: Any) -> tuple:
        _check_shared(axes)
        maps = _Spread.apply(*inputs[:4], _fold(inputs[4], axes[4], info.batch_size))
        return tuple(each.unflatten(1, (info.batch_size, -1)) for each in maps), 1


def new_maps(like: Tensor, layout: Layout) -> list[Tensor]:
    return [
        new_features(like, (layout.images, like.shape[1], height, width), channels_last)
        for height, width, channels_last in zip(*layout[1:], strict=True)
    ]


def new_features(like: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    order = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=order)


@torch.library.custom_op("reploss::roi_align", mutates_args=())
def _pool_op(
    maps: list[Tensor],
    rois: Tensor,
    levels: Tensor | None,
    scales: list[float],
    size: list[int],
    ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    return _kernels().pool(maps, rois, levels, Sampling(scales, size, ratio, aligned), channels_last)


@torch.library.custom_op("reploss::roi_align_backward", mutates_args=())
def _spread_op(
    upstream: Tensor,
    rois: Tensor,
    levels: Tensor | None,
    scales: list[float],
    size: list[int],
    ratio: int,
    aligned: bool,
    images: int,
    heights: list[int],
    widths: list[int],
    channels_last: list[bool],
) -> list[Tensor]:
    layout = Layout(images, heights, widths, channels_last)
    return _kernels().spread(upstream, rois, levels, Sampling(scales, size, ratio, aligned), layout)


@_pool_op.register_fake
def _pool_shape(maps: list[Tensor], rois: Tensor, *inputs: Any) -> Tensor:
    _, _, size, _, _, channels_last = inputs
    return new_features(maps[0], (rois.shape[0], maps[0].shape[1], *size), channels_last)


@_spread_op.register_fake
def _spread_shapes(upstream: Tensor, *inputs: Any) -> list[Tensor]:
    return new_maps(upstream, Layout(*inputs[-4:]))


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    maps, rois, levels, *ctx.sampling, _ = inputs
    ctx.layout = _layout(maps)
    ctx.save_for_backward(rois, levels)


def _differentiate(ctx: Any, upstream: Tensor) -> tuple:
    return _spread_op(upstream, *ctx.saved_tensors, *ctx.sampling, *ctx.layout), *[None] * 7


_pool_op.register_autograd(_differentiate, setup_context=_save)
