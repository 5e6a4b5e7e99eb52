"""Trains several steps for each pass through a frozen backbone, which on a CPU costs more than all the rest.

It is data echoing (Choi et al., arXiv 1907.05550), applied to the backbone's features.
"""

import random
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from detectron2.structures import ImageList
from torch import nn

from reploss.errors import UserError
from reploss.modeling.backbones import trunk_of

Batch = list[dict[str, Any]]
POOL_BYTES = 2**30
FEATURES = "trunk_features"


def check_frozen(model: nn.Module) -> None:
    trunk = trunk_of(model)
    has_statistics = any(getattr(layer, "track_running_stats", False) for layer in trunk.modules())
    if has_statistics or any(weight.requires_grad for weight in trunk.parameters()):
        raise UserError(
            "SOLVER.REPLAY reuses the backbone's features, so the backbone cannot learn; set it to 1, "
            "or MODEL.BACKBONE.FREEZE_AT to 5"
        )


def replayed(batches: Iterable[Batch], model: Any, times: int) -> Iterator[Batch]:
    """For each of `batches`, so many drawn from the latest images, with their features."""
    pool: deque[dict[str, Any]] = deque()
    for batch in batches:
        for image in batch:
            with torch.no_grad():
                maps = trunk_of(model)(model.preprocess_image([image]).tensor)
            pool.append(image | {FEATURES: {name: each[0].bfloat16() for name, each in maps.items()}})
        while len(pool) > len(batch) and sum(map(_bytes, pool)) > POOL_BYTES:
            pool.popleft()
        for _ in range(times):
            yield random.sample(pool, len(batch))


def _bytes(image: dict[str, Any]) -> int:
    return sum(each.nbytes for each in image[FEATURES].values())


@contextmanager
def features_of(batch: Batch, model: nn.Module) -> Iterator[None]:
    """Has the model's backbone return the features that the batch holds, if it holds any."""
    if FEATURES not in batch[0]:
        yield
        return
    trunk, maps = trunk_of(model), {}
    for name in batch[0][FEATURES]:
        padded = ImageList.from_tensors([image[FEATURES][name] for image in batch]).tensor
        maps[name] = padded.to(torch.float32, memory_format=torch.channels_last)
    trunk.forward = lambda _: maps
    try:
        yield
    finally:
        del trunk.forward
