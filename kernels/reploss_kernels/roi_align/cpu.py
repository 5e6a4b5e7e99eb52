"""RoIAlign on the CPU, vectorised over channels.

One thread makes the whole of each sum, in a fixed order, so the bits do not depend on the threads:
pooling shares out the boxes, and spreading the gradient shares out images and channels.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..cpu import lanes
from ..cpu.compiler import inlined, kernel
from ..cpu.lanes import WIDTH
from ..cpu.threads import run_parts
from .derivatives import Layout, new_features, new_maps
from .memory import aligned_floats, copy, flat, read, read_one, whole, with_huge_pages, write, write_one
from .reference import Sampling, check_indices
from .taps import X, Y, extent, find_taps, new_taps

GROUP = 4 * WIDTH  # Channels summed at once, which spreads the cost of a tap.
VALUES_PER_THREAD = 2**18  # Less work than this is done before another thread would wake.
RUN = 256  # Cells turned at once.


def pool(
    maps: Sequence[Tensor], rois: Tensor, levels: Tensor | None, sampling: Sampling, channels_last: bool
) -> Tensor:
    images, channels = maps[0].shape[:2]
    boxes, order, starts = _group(rois, levels, images, len(maps))
    pooled = with_huge_pages(new_features(maps[0], (len(boxes), channels, *sampling.size), channels_last))
    bins = sampling.size[0] * sampling.size[1]
    for level, features in enumerate(maps):
        rows = order[starts[level * images] : starts[(level + 1) * images]]
        if len(rows) == 0:
            continue
        features, last = _dense(features)
        # Vectors need the channels last. For a few boxes, it is cheaper to turn only the cells beneath them.
        if not last and channels >= WIDTH:
            few = _cells_beneath(boxes, rows, sampling.scales[level]) * channels < features.numel()
            features, last = (features, False) if few else (_turned(features), True)
        source = flat(features), tuple(features.shape), last
        parts = min(len(rows), _parts(len(rows) * bins * channels))
        run_parts(_pool, parts, *source, boxes, rows, _of_level(sampling, level), flat(pooled), channels_last)
    return pooled


def spread(
    upstream: Tensor, rois: Tensor, levels: Tensor | None, sampling: Sampling, layout: Layout
) -> list[Tensor]:
    images, channels = layout.images, upstream.shape[1]
    boxes, order, starts = _group(rois, levels, images, len(layout.heights))
    upstream, upstream_last = _dense(upstream)
    gradients = new_maps(upstream, layout)
    for level, gradient in enumerate(gradients):
        own = starts[level * images : (level + 1) * images + 1]
        target = flat(with_huge_pages(gradient)), tuple(gradient.shape), layout.channels_last[level]
        parts = min(images * -(-channels // GROUP), _parts(gradient.numel() + upstream.numel()))
        if parts:
            run_parts(
                _spread,
                parts,
                *target,
                boxes,
                order,
                own,
                _of_level(sampling, level),
                flat(upstream),
                upstream_last,
            )
    return gradients


def _group(rois: Tensor, levels: Tensor | None, images: int, maps: int) -> tuple[ndarray, ndarray, ndarray]:
    """The boxes, their rows in order of level and image, and where each level's each image starts."""
    boxes = rois.contiguous().numpy(force=True)
    image, level = boxes[:, 0], np.int64(0) if levels is None else levels.long().numpy()
    if not ((image >= 0) & (image < images) & (level >= 0) & (level < maps)).all():
        check_indices(rois, levels, images, maps)
    group = level * images + image.astype(np.int64)
    order = np.lexsort((boxes[:, 1], group))  # From left to right, so that neighbours share the cache.
    return boxes, order, np.searchsorted(group[order], np.arange(maps * images + 1))


def _of_level(sampling: Sampling, level: int) -> tuple:
    return np.float32(sampling.scales[level]), tuple(sampling.size), sampling.ratio, sampling.aligned


def _parts(values: int) -> int:
    return values // VALUES_PER_THREAD + 1


def _dense(features: Tensor) -> tuple[Tensor, bool]:
    """In one of the two layouts, and whether that is channels last."""
    if features.stride(1) == 1:
        return features.contiguous(memory_format=torch.channels_last), True
    return features.contiguous(), False


def _turned(features: Tensor) -> Tensor:
    """Several times as fast as `contiguous(memory_format=torch.channels_last)`."""
    turned = with_huge_pages(new_features(features, features.shape, True))
    run_parts(_turn, _parts(features.numel()), flat(features), tuple(features.shape), flat(turned))
    return turned


@kernel
def _cells_beneath(rois: ndarray, rows: ndarray, scale: float) -> float:
    cells = 0.0
    for row in rows:
        width, height = abs(rois[row, 3] - rois[row, 1]) * scale, abs(rois[row, 4] - rois[row, 2]) * scale
        cells += (width + WIDTH) * (height + 2)
    return cells


@kernel
def _turn(first: int, step: int, source: ndarray, shape: tuple, target: ndarray) -> None:
    images, channels, height, width = shape
    cells = height * width
    runs = -(-cells // RUN)
    for part in range(images * runs * first // step, images * runs * (first + 1) // step):
        origin, cell = part // runs * cells * channels, part % runs * RUN
        copy(
            source,
            origin + cell,
            cells,
            target,
            origin + cell * channels,
            channels,
            channels,
            min(RUN, cells - cell),
            np.bool_(True),
        )


@kernel
def _pool(
    first: int,
    step: int,
    source: ndarray,
    shape: tuple,
    source_last: bool,
    rois: ndarray,
    rows: ndarray,
    sampling: tuple,
    pooled: ndarray,
    pooled_last: bool,
) -> None:
    _, channels, height, width = shape
    size = sampling[1]
    bins = size[Y] * size[X]
    taps, tile = new_taps(size, height, width), aligned_floats(bins * channels)
    for row in rows[first::step]:
        origin = int(rois[row, 0]) * channels * height * width
        if not find_taps(rois, row, sampling, height, width, taps):
            tile[:] = np.nan
        elif channels >= WIDTH and source_last:
            _pool_vectors(source, origin, channels, width, size, taps, tile)
        elif channels >= WIDTH:
            (top, bottom), (left, right) = extent(taps, Y, size), extent(taps, X, size)
            across = min(max(right - left, WIDTH), width)
            left = min(left, width - across)
            window = np.empty(max(bottom - top, 0) * across * channels, source.dtype)
            for y in range(top, bottom):
                to = (y - top) * across * channels
                copy(
                    source,
                    origin + y * width + left,
                    height * width,
                    window,
                    to,
                    channels,
                    channels,
                    across,
                    not source_last,
                )
            _pool_vectors(window, -(top * across + left) * channels, channels, across, size, taps, tile)
        else:
            plane, apart = (1, channels) if source_last else (height * width, 1)
            for channel in range(channels):
                _pool_channel(
                    source, origin + channel * plane, apart, width, size, taps, tile, channel, channels
                )
        copy(
            tile,
            np.intp(0),
            channels,
            pooled,
            row * len(tile),
            channels if pooled_last else bins,
            bins,
            channels,
            not pooled_last,
        )


@kernel
def _pool_vectors(
    source: ndarray, origin: int, channels: int, width: int, size: tuple, taps: tuple, tile: ndarray
) -> None:
    counts, cells, weights = taps
    for down in range(size[Y]):
        for across in range(size[X]):
            for channel in range(0, channels, GROUP):
                a, b = whole(channel, channels), whole(channel + WIDTH, channels)
                c, d = whole(channel + 2 * WIDTH, channels), whole(channel + 3 * WIDTH, channels)
                sum_a = sum_b = sum_c = sum_d = lanes.full(0)
                for y in range(counts[Y, down]):
                    line, share = origin + cells[Y, down, y] * width * channels, weights[Y, down, y]
                    for x in range(counts[X, across]):
                        at, weight = line + cells[X, across, x] * channels, share * weights[X, across, x]
                        sum_a = sum_a + read(source, at + a) * weight
                        sum_b = sum_b + read(source, at + b) * weight
                        sum_c = sum_c + read(source, at + c) * weight
                        sum_d = sum_d + read(source, at + d) * weight
                at = (down * size[X] + across) * channels
                write(tile, at + a, sum_a)
                write(tile, at + b, sum_b)
                write(tile, at + c, sum_c)
                write(tile, at + d, sum_d)


@inlined
def _pool_channel(
    source: ndarray,
    origin: int,
    apart: int,
    width: int,
    size: tuple,
    taps: tuple,
    tile: ndarray,
    channel: int,
    channels: int,
) -> None:
    counts, cells, weights = taps
    for down in range(size[Y]):
        for across in range(size[X]):
            total = np.float32(0)
            for y in range(counts[Y, down]):
                line, part = origin + cells[Y, down, y] * width * apart, np.float32(0)
                for x in range(counts[X, across]):
                    part += read_one(source, line + cells[X, across, x] * apart) * weights[X, across, x]
                total += part * weights[Y, down, y]
            write_one(tile, (down * size[X] + across) * channels + channel, total)


@kernel
def _spread(
    first: int,
    step: int,
    target: ndarray,
    shape: tuple,
    target_last: bool,
    rois: ndarray,
    order: ndarray,
    starts: ndarray,
    sampling: tuple,
    upstream: ndarray,
    upstream_last: bool,
) -> None:
    """Sums a group of an image's channels in fp32, and then writes them in the map's dtype and layout."""
    images, channels, height, width = shape
    size, zero = sampling[1], np.intp(0)
    bins, cells, groups = size[Y] * size[X], height * width, -(-channels // GROUP)
    depth = GROUP if channels > WIDTH else WIDTH
    taps, tile, sums = (
        new_taps(size, height, width),
        np.zeros(bins * depth, np.float32),
        aligned_floats(cells * depth),
    )
    for part in range(first, images * groups, step):
        image, channel = part // groups, part % groups * GROUP
        count = min(GROUP, channels - channel)
        sums[:] = 0
        for row in order[starts[image] : starts[image + 1]]:
            if find_taps(rois, row, sampling, height, width, taps):
                origin = row * channels * bins
                if upstream_last:
                    copy(
                        upstream,
                        origin + channel,
                        channels,
                        tile,
                        zero,
                        depth,
                        bins,
                        count,
                        not upstream_last,
                    )
                else:
                    copy(
                        upstream,
                        origin + channel * bins,
                        bins,
                        tile,
                        zero,
                        depth,
                        count,
                        bins,
                        not upstream_last,
                    )
                _spread_box(tile, depth, width, size, taps, sums)
        to, stride = (channel, channels) if target_last else (channel * cells, cells)
        copy(sums, zero, depth, target, image * channels * cells + to, stride, cells, count, not target_last)


@inlined
def _spread_box(tile: ndarray, depth: int, width: int, size: tuple, taps: tuple, sums: ndarray) -> None:
    counts, cells, weights = taps
    for down in range(size[Y]):
        for across in range(size[X]):
            at = (down * size[X] + across) * depth
            a = b = c = d = read(tile, at)
            if depth == GROUP:
                b, c, d = read(tile, at + WIDTH), read(tile, at + 2 * WIDTH), read(tile, at + 3 * WIDTH)
            for y in range(counts[Y, down]):
                line, share = cells[Y, down, y] * width * depth, weights[Y, down, y]
                for x in range(counts[X, across]):
                    at, weight = line + cells[X, across, x] * depth, share * weights[X, across, x]
                    write(sums, at, read(sums, at) + a * weight)
                    if depth == GROUP:
                        write(sums, at + WIDTH, read(sums, at + WIDTH) + b * weight)
                        write(sums, at + 2 * WIDTH, read(sums, at + 2 * WIDTH) + c * weight)
                        write(sums, at + 3 * WIDTH, read(sums, at + 3 * WIDTH) + d * weight)
