"""The public function: its checks, and the choice of a backend."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from ..checks import FLOATS, LABELS, check_tensor
from ..routing import check_column, check_device, check_rows, takes_cpu_kernel, widened
from . import derivatives, reference

MAX_SAMPLING_RATIO = 1024


def roi_align(
    input: Tensor | Sequence[Tensor],
    boxes: Tensor | Sequence[Tensor],
    output_size: int | Sequence[int],
    spatial_scale: float | Sequence[float] = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    *,
    levels: Tensor | None = None,
    channels_last: bool = False,
    backend: str = "auto",
) -> Tensor:
    """RoIAlign (He et al., arXiv 1703.06870) as in `torchvision.ops.roi_align`, on one map or a pyramid.

    Returns [K, C, height, width] in the maps' dtype, summed in fp32 or wider. Only the maps get a gradient.

    Args:
        input: a map [B, C, H, W], or a list of maps that differ only in H and W. Channels last is fastest.
        boxes: [K, 5] image, x1, y1, x2, y2, or a list with each image's [rows, 4]. A box gives NaN if a
            corner is NaN or lies more than 16,384 cells outside its map.
        output_size: the bins, as one number or (height, width).
        spatial_scale: a map's cells for each unit of the boxes; with a list of maps, one for each.
        sampling_ratio: samples along each side of a bin; if 0 or less, one for each cell, rounded up.
        aligned: whether a cell's centre is at +0.5, as in Detectron2.
        levels: [K] each box's place in the list of maps.
        channels_last: the result's layout. Convolutions want it; a linear layer's `flatten` does not.
        backend: "cpu", "reference" (torchvision's kernel) or "auto".
    """
    maps = list(input) if isinstance(input, Sequence) else [input]
    scales = list(spatial_scale) if isinstance(spatial_scale, Sequence) else [spatial_scale]
    size = list(output_size) if isinstance(output_size, Sequence) else [output_size] * 2
    rois = _as_rois(boxes)
    _check_maps(maps, rois)
    if len(scales) != len(maps) or not all(isinstance(x, (float, Real)) and 0 < x < math.inf for x in scales):
        raise ValueError(f"spatial_scale must be a number above 0 for each map, not {spatial_scale!r}")
    if len(size) != 2 or not all(isinstance(bins, (int, Integral)) and bins > 0 for bins in size):
        raise ValueError(f"output_size must be an int above 0, or two, not {output_size!r}")
    if not (isinstance(sampling_ratio, (int, Integral)) and sampling_ratio <= MAX_SAMPLING_RATIO):
        raise ValueError(f"sampling_ratio must be an int up to {MAX_SAMPLING_RATIO}, not {sampling_ratio!r}")
    if levels is not None:
        check_column("levels", levels, LABELS, rois)
    elif len(maps) > 1:
        raise ValueError("with several maps, `levels` must say which one each box is pooled from")

    sampling = reference.Sampling(
        [float(scale) for scale in scales], [int(bins) for bins in size], int(sampling_ratio), bool(aligned)
    )
    pool = derivatives.pool if takes_cpu_kernel(backend, maps[0]) else reference.pool
    return pool(maps, rois, levels, sampling, bool(channels_last))


def _as_rois(boxes: Tensor | Sequence[Tensor]) -> Tensor:
    if not isinstance(boxes, Sequence):
        check_rows("boxes", boxes, 5)
        return widened(boxes)
    if not boxes:
        raise ValueError("boxes must have a tensor for each image, and the list is empty")
    for each in boxes:
        check_rows("each image's boxes", each)
    corners = [widened(each) for each in boxes]
    images = [torch.full_like(each[:, :1], image) for image, each in enumerate(corners)]
    return torch.cat([torch.cat(images), torch.cat(corners)], dim=1)


def _check_maps(maps: list[Tensor], rois: Tensor) -> None:
    if not maps:
        raise ValueError("input must have at least one map")
    for each in maps:
        check_tensor("input", each, FLOATS)
        check_device("input", each, rois)
        if each.ndim != 4 or (not torch.jit.is_tracing() and 0 in each.shape[1:]):
            raise ValueError(f"input must have shape [B, C, H, W], with cells, not {list(each.shape)}")
        if each.dtype != maps[0].dtype or (
            not torch.jit.is_tracing() and each.shape[:2] != maps[0].shape[:2]
        ):
            found = ", ".join(f"{list(each.shape)} {each.dtype}" for each in maps)
            raise ValueError(f"the maps must have the same images, channels and dtype, not {found}")
