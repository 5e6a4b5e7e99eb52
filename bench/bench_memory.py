"""Counts the memory that each shipped config's training step holds at its peak, on tensors without data.

It needs no GPU. A GPU adds its context and cuDNN's workspaces, and its allocator rounds up.
"""

import argparse
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import build_model
from tabulate import tabulate
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reploss.engine.config import SHIPPED_CONFIGS, load_config
from reploss.modeling.part_pooling import PARTS

# The height and width of each data set's images; of photographs, a shape that reaches both size limits.
IMAGES = {"CityPersons": (1024, 2048), "Caltech": (480, 640), "Demo": (192, 384)}
PHOTOGRAPH = (1000, 1750)
GIB = 2**30


class PeakBytes(TorchDispatchMode):
    """Follows the storages that are made inside it."""

    def __init__(self) -> None:
        super().__init__()
        self.live: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self.peak = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        for tensor in () if operation.is_view else tree_leaves(result):
            if isinstance(tensor, Tensor):
                self.live[tensor.untyped_storage()] = tensor.untyped_storage().nbytes()
        self.peak = max(self.peak, sum(self.live.values()))
        return result


def network_outputs(cfg: CfgNode, model: Any, images: Tensor) -> Iterator[Any]:
    """Every layer that trains. Sampling and pooling depend on values, so the RoIs' features stand in."""
    features = model.backbone(images)
    if not hasattr(model, "roi_heads"):
        yield model.head([features[name] for name in model.head_in_features])
        return
    rpn, heads = model.proposal_generator, model.roi_heads
    yield rpn.rpn_head([features[name] for name in rpn.in_features])
    source = features[heads.box_in_features[0]]
    side, rois = (
        cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION,
        len(images) * cfg.MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE,
    )
    for head in heads.box_head if isinstance(heads.box_head, nn.ModuleList) else [heads.box_head]:
        yield head(source.new_empty(rois, source.shape[1], side, side) + source.mean())
    if cfg.MODEL.ORCNN.PART_POOLING:
        parts = source.new_empty(rois * len(PARTS), source.shape[1], side, side) + source.mean()
        yield heads.part_pooling.occlusion_unit(parts)


def step_bytes(cfg: CfgNode, size: tuple[int, int], images: int, dtype: torch.dtype) -> int:
    model = build_model(cfg)
    # The weights, and for those that train, a gradient and a momentum.
    state = sum(each.nbytes * (3 if each.requires_grad else 1) for each in model.parameters())
    model.to("meta", dtype)
    multiple = max(model.backbone.size_divisibility, 1)
    padded = [-(-side // multiple) * multiple for side in size]
    with PeakBytes() as counted:
        batch = torch.empty(images, 3, *padded, device="meta", dtype=dtype)
        loss: Any = sum(each.sum() for each in tree_leaves(list(network_outputs(cfg, model, batch))))
        loss.backward()
    return state + counted.peak


def measure(config: str) -> dict[str, Any]:
    cfg = load_config(config, ["MODEL.DEVICE", "cpu"])
    original, batch = IMAGES.get(config.partition("/")[0], PHOTOGRAPH), cfg.SOLVER.IMS_PER_BATCH
    resize = ResizeShortestEdge(max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN)
    transform = resize.get_transform(torch.empty(original, device="meta"))
    size = transform.new_h, transform.new_w
    row = {"config": config, "image": f"{size[0]} x {size[1]}", "batch": batch}
    for name, dtype in (("fp32", torch.float32), ("mixed", torch.bfloat16)):
        row |= {
            f"{name}, {n}": step_bytes(cfg, size, count, dtype) / GIB
            for n, count in (("batch", batch), ("one", 1))
        }
    return row


def main(argv: list[str] | None = None) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", help="by default every shipped recipe")
    shipped = [path.relative_to(SHIPPED_CONFIGS) for path in sorted(SHIPPED_CONFIGS.glob("*/*.yaml"))]
    recipes = [path.as_posix() for path in shipped if path.stem != "Base" and path.parts[0] != "Models"]
    rows = [measure(config) for config in parser.parse_args(argv).configs or recipes]
    print(f"GiB at the peak of a step\n{tabulate(rows, 'keys', 'github', floatfmt='.1f')}")
    return rows


if __name__ == "__main__":
    main()
