"""The definition: torchvision's kernel, called once a level, and shown no box that it cannot take."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..modes import is_traced, is_transformed, reading_back_is_free

# How many cells a corner may lie outside its map. The samples, and so the time, grow with a box's size.
REACH = 2**14


class Sampling(NamedTuple):
    scales: list[float]
    size: list[int]
    ratio: int
    aligned: bool


def pool(
    maps: list[Tensor], rois: Tensor, levels: Tensor | None, sampling: Sampling, channels_last: bool
) -> Tensor:
    if is_transformed():
        raise RuntimeError(
            "torchvision's RoIAlign has no forward mode and no torch.func; "
            "pass CPU maps in float32 or narrower, with backend='auto'"
        )
    # Elsewhere a look at the values would stall the device or break the graph, and such a box gives NaN.
    if reading_back_is_free(rois):
        check_indices(rois, levels, len(maps[0]), len(maps))
    if levels is None:
        pooled = _pool_level(maps[0], rois, sampling.scales[0], sampling)
    else:
        pooled = maps[0].new_full((rois.shape[0], maps[0].shape[1], *sampling.size), torch.nan)
        for features, scale, rows in zip(
            maps, sampling.scales, _rows_by_level(levels, len(maps)), strict=True
        ):
            pooled.index_put_((rows,), _pool_level(features, rois[rows], scale, sampling))
    if channels_last and not torch.jit.is_tracing():  # ONNX has no layouts.
        return pooled.contiguous(memory_format=torch.channels_last)
    return pooled


def _rows_by_level(levels: Tensor, count: int) -> list[Tensor]:
    """Waits for a GPU once, where `nonzero` waits once a level. A graph must keep the sizes open."""
    if is_traced():
        return [(levels == level).nonzero()[:, 0] for level in range(count)]
    elsewhere = levels != torch.arange(count, device=levels.device)[:, None]
    orders = elsewhere.byte().argsort(dim=1, stable=True)
    return [order[:size] for order, size in zip(orders, (~elsewhere).sum(dim=1).tolist(), strict=True)]


def _pool_level(features: Tensor, rois: Tensor, scale: float, sampling: Sampling) -> Tensor:
    from torchvision.ops import roi_align  # The import takes a second, which the CPU kernels do without.

    real = torch.float64 if features.dtype == torch.float64 else torch.float32
    rois = rois.to(real)
    images, _, height, width = features.shape
    image, cells = rois[:, :1], rois[:, 1:] * scale
    inside = [image >= 0, image < images, cells >= -REACH]
    inside += [cells[:, 0::2] <= width + REACH, cells[:, 1::2] <= height + REACH]
    sound = torch.cat(inside, dim=1).all(dim=1, keepdim=True)
    if sampling.aligned and sampling.ratio <= 0:  # An inverted side has no samples, not a negative number.
        rois = torch.cat([rois[:, :3], torch.maximum(rois[:, 1:3], rois[:, 3:])], dim=1)
    pooled = roi_align(
        features.to(real), torch.where(sound, rois, 0), sampling.size, scale, sampling.ratio, sampling.aligned
    )
    return torch.where(sound[:, :, None, None], pooled.to(features.dtype), torch.nan)


def check_indices(rois: Tensor, levels: Tensor | None, images: int, maps: int) -> None:
    for name, indices, count in (("image", rois[:, 0], images), ("level", levels, maps)):
        if indices is not None and not (known := (indices >= 0) & (indices < count)).all():
            row = int((~known).nonzero()[0])
            raise ValueError(
                f"box {row} has {name} {indices[row].item():g}, but the input has {count} {name}(s)"
            )
