"""The inputs of the benchmark of RoIAlign, NMS and matching, and who is timed on each.

A case takes the scenes and a generator, and returns a call for each contender, ours first.
"""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
import torchvision
from torch import Tensor

from reploss_kernels import match_boxes, nms, roi_align, soft_nms

from .loss_cases import jitter
from .measuring import Call

Contenders = dict[str, Call]
OURS = "ours"
STREET = (1024, 2048)  # The scenes' height and width.
PYRAMID = (4, 8, 16, 32)


def _people(scenes: list[Tensor], random: torch.Generator, count: int, streets: int = 1) -> Tensor:
    """Scenes laid over one another, in a square of streets x streets images, until they hold `count`."""
    drawn: list[Tensor] = []
    while sum(map(len, drawn)) < count:
        corner = torch.randint(streets, (2,), generator=random) * torch.tensor(STREET[::-1])
        drawn.append(scenes[int(torch.randint(len(scenes), (), generator=random))] + corner.tile(2))
    return torch.cat(drawn)[:count]


def _around(people: Tensor, random: torch.Generator, count: int, spread: float) -> Tensor:
    boxes = jitter(people[torch.randint(len(people), (count,), generator=random)], spread, random)
    low = boxes[:, :2].clamp(min=0)  # lsnms refuses negative corners and empty boxes.
    return torch.cat([low, torch.maximum(boxes[:, 2:], low + 1)], 1)


def pooling(
    scenes: list[Tensor],
    random: torch.Generator,
    *,
    boxes: int,
    images: int = 1,
    height: int = 360,
    channels: int = 256,
    strides: tuple[int, ...] = PYRAMID,
    size: int = 7,
    ratio: int = 0,
    narrow: bool = False,
    backward: bool = True,
) -> Contenders:
    """`narrow` gives us bf16 maps, channels last. torchvision, which has no bf16, gets fp32 NCHW."""
    width = height * 16 // 9
    corners = _around(_people(scenes, random, 30), random, boxes, 0.2)
    # A quarter are on people. The rest are background, from 3% to 60% of the image's height.
    sides = 0.03 * height * 20 ** torch.rand(boxes, 1, generator=random) * torch.tensor([0.3, 0.5])
    centres = torch.rand(boxes, 2, generator=random) * torch.tensor([width, height])
    background = torch.cat([centres - sides, centres + sides], 1)
    corners = torch.where(torch.arange(boxes)[:, None] % 4 == 0, corners * width / STREET[1], background)
    rois = torch.cat([torch.arange(boxes)[:, None] * images // boxes, corners], 1)
    levels = (2 + (torchvision.ops.box_area(corners).sqrt() / 224).log2()).clamp(0, len(strides) - 1).long()
    scales = [1 / stride for stride in strides]

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=random).bfloat16().float()

    maps = [noise(images, channels, height // stride, width // stride) for stride in strides]
    upstream = noise(boxes, channels, size, size)

    def ours(maps: list[Tensor]) -> Tensor:
        return roi_align(maps, rois, size, scales, ratio, True, levels=levels)

    def stock(maps: list[Tensor]) -> Tensor:
        if len(maps) == 1:
            return torchvision.ops.roi_align(maps[0], rois, size, scales[0], ratio, True)
        pooled = torch.zeros_like(upstream)  # As Detectron2's pooler does it.
        for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
            rows = (levels == level).nonzero()[:, 0]
            pooled[rows] = torchvision.ops.roi_align(features, rois[rows], size, scale, ratio, True)
        return pooled

    def passes(pool: Callable, maps: list[Tensor]) -> Call:
        if not backward:
            return partial(pool, maps)
        leaves, gradient = [each.detach().requires_grad_() for each in maps], upstream.to(maps[0].dtype)
        return lambda: (pooled := pool(leaves), *torch.autograd.grad(pooled, leaves, gradient))

    own = [each.to(torch.bfloat16, memory_format=torch.channels_last) for each in maps] if narrow else maps
    return {OURS: passes(ours, own), "torchvision": passes(stock, maps)}


def hard(
    scenes: list[Tensor],
    random: torch.Generator,
    *,
    boxes: int,
    people: int,
    threshold: float = 0.5,
    spread: float = 0.1,
    classes: int = 1,
    streets: int = 1,
) -> Contenders:
    corners = _around(_people(scenes, random, people, streets), random, boxes, spread)
    scores = (torch.randperm(boxes, generator=random) + 1) / boxes  # The rivals differ on ties.
    labels = torch.randint(classes, (boxes,), generator=random) if classes > 1 else None
    calls: Contenders = {OURS: partial(nms, corners, scores, threshold, labels)}
    if labels is None:
        calls["torchvision"] = partial(torchvision.ops.nms, corners, scores, threshold)
    else:
        calls["torchvision"] = partial(torchvision.ops.batched_nms, corners, scores, labels, threshold)
    if find_spec("lsnms"):
        import lsnms

        ids = None if labels is None else labels.numpy()
        calls["lsnms"] = partial(lsnms.nms, corners.numpy(), scores.numpy(), threshold, 0.0, ids)
    if find_spec("powerboxes"):
        import powerboxes

        apart = corners if labels is None else corners + labels[:, None] * (corners.max() + 1)
        arrays = apart.numpy(), scores.double().numpy()
        calls["powerboxes"] = partial(powerboxes.nms, *arrays, threshold, 0.0)
        calls["powerboxes, R-tree"] = partial(powerboxes.rtree_nms, *arrays, threshold, 0.0)
    return calls


def _soft_nms_on_matrices(
    boxes: Tensor, scores: Tensor, threshold: float, method: str, floor: float
) -> Tensor:
    """All decays at once in PyTorch, then a NumPy loop over the rows."""
    iou = torchvision.ops.box_iou(boxes, boxes)
    decay = (
        (1 - iou if method == "linear" else torch.exp(-iou.square() / 0.5))
        .masked_fill_(iou <= threshold, 1)
        .numpy()
    )
    final, remaining = np.zeros(len(scores), np.float32), scores.numpy().copy()
    while remaining[best := remaining.argmax()] > floor:
        final[best], remaining[best] = remaining[best], 0
        remaining *= decay[best]
    ranked, order = torch.from_numpy(final).sort(descending=True, stable=True)
    return order[ranked > floor]


def soft(
    scenes: list[Tensor], random: torch.Generator, *, boxes: int, people: int, method: str, threshold: float
) -> Contenders:
    corners = _around(_people(scenes, random, people), random, boxes, 0.1)
    scores, floor = torch.rand(boxes, generator=random), 0.001
    return {
        OURS: lambda: soft_nms(corners, scores, threshold, method=method, min_score=floor)[0],
        "N x N matrices": partial(_soft_nms_on_matrices, corners, scores, threshold, method, floor),
    }


def _anchors(height: int, width: int) -> Tensor:
    levels = []
    for stride in (*PYRAMID, 64):
        centres = torch.cartesian_prod(*(torch.arange(0.0, side, stride) for side in (height, width))).flip(1)
        half = 4 * stride * torch.tensor([[0.5], [1], [2]]) ** torch.tensor([-0.5, 0.5])
        levels.append((centres.tile(2)[:, None] + torch.cat([-half, half], 1)).flatten(0, 1))
    return torch.cat(levels)


def matching(
    scenes: list[Tensor], random: torch.Generator, *, people: int, height: int = 1024, proposals: int = 0
) -> Contenders:
    truth, regions = (_people(scenes, random, count) * height / STREET[0] for count in (people, 5))
    boxes = _around(truth, random, proposals, 0.3) if proposals else _anchors(height, 2 * height)
    match = partial(match_boxes, truth, boxes, regions)
    return {OURS: match, "PyTorch": partial(match, backend="reference")}


CASES: dict[str, dict[str, Callable[..., Contenders]]] = {
    "roi_align": {
        "pyramid, 2 x 512 boxes": partial(pooling, images=2, boxes=1024),
        "the same, bf16 channels last": partial(pooling, images=2, boxes=1024, narrow=True),
        "pyramid at 1080 x 1920, 512 boxes": partial(pooling, boxes=512, height=1080),
        "one map of 512 channels, 128 boxes, 2 x 2 samples": partial(
            pooling, boxes=128, channels=512, strides=(8,), ratio=2
        ),
        "one map of 64 channels, 16 boxes": partial(pooling, boxes=16, channels=64, strides=(8,)),
        "pyramid, 1,000 boxes, forward only": partial(pooling, boxes=1000, backward=False),
        "pyramid, 10 boxes, forward only": partial(pooling, boxes=10, backward=False),
        "RGB image, 50 crops of 64 x 64, forward only": partial(
            pooling, boxes=50, channels=3, strides=(1,), size=64, backward=False
        ),
    },
    "nms": {
        "100 boxes, 20 people": partial(hard, boxes=100, people=20),
        "2,000 boxes, 30 people": partial(hard, boxes=2000, people=30),
        "2,000 boxes, 400 people": partial(hard, boxes=2000, people=400),
        "2,000 boxes, 80 classes": partial(hard, boxes=2000, people=30, classes=80),
        "10,000 proposals, 5 levels, IoU 0.7": partial(
            hard, boxes=10_000, people=100, threshold=0.7, spread=0.3, classes=5
        ),
        "30,000 boxes, 5,000 people in 64 images": partial(hard, boxes=30_000, people=5000, streets=8),
    },
    "soft_nms": {
        "100 boxes, linear": partial(soft, boxes=100, people=20, method="linear", threshold=0.5),
        "2,000 boxes, linear": partial(soft, boxes=2000, people=100, method="linear", threshold=0.5),
        "2,000 boxes, Gaussian": partial(soft, boxes=2000, people=100, method="gaussian", threshold=0.5),
        "2,000 boxes, Gaussian from IoU 0": partial(
            soft, boxes=2000, people=100, method="gaussian", threshold=0
        ),
        "8,000 boxes, linear": partial(soft, boxes=8000, people=400, method="linear", threshold=0.3),
    },
    "match_boxes": {
        "400 people, 523,776 anchors": partial(matching, people=400),
        "20 people, 73,656 anchors": partial(matching, people=20, height=384),
        "20 people, 2,000 proposals": partial(matching, people=20, proposals=2000),
    },
}
