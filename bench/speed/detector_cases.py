"""A detector's training step and inference on generated crowds: ours, and stock Detectron2's.

It also runs on an older checkout of this project, so it imports only what that had.
"""

import random
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from itertools import repeat
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import SimpleTrainer
from detectron2.layers import FrozenBatchNorm2d
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage

from reploss import engine
from speed.loss_cases import generated_scenes

Batch = list[dict[str, Any]]
SCENE_SIZE = (1024, 2048)
TURN_SECONDS = 0.3
STOCK_CLASSES = {
    "CrowdRCNN": "GeneralizedRCNN",
    "CrowdRPN": "RPN",
    "DenseAnchorGenerator": "DefaultAnchorGenerator",
    "RepLossROIHeads": "StandardROIHeads",
    "RepLossCascadeROIHeads": "CascadeROIHeads",
    "RepLossRetinaNet": "RetinaNet",
}


@dataclass(frozen=True)
class Case:
    config_file: str
    overrides: tuple[Any, ...]
    size: tuple[int, int]
    training: bool
    stock: bool = False
    half: bool = False
    channels_last: bool = False  # For stock Detectron2. Ours chooses for itself.


def make_batch(scenes: list[torch.Tensor], images: int, size: tuple[int, int]) -> Batch:
    scale, batch = torch.tensor([size[1] / SCENE_SIZE[1], size[0] / SCENE_SIZE[0]] * 2), []
    for scene in random.Random(0).sample(scenes, images):
        classes = torch.zeros(len(scene), dtype=torch.long)
        people = Instances(size, gt_boxes=Boxes(scene * scale), gt_classes=classes)
        batch.append({"image": torch.randint(256, (3, *size), dtype=torch.uint8), "instances": people})
    return batch


def untrained(cfg: CfgNode, build: Callable[[CfgNode], Any]) -> Any:
    torch.manual_seed(0)
    model = build(cfg)
    for module in model.modules():
        if isinstance(module, FrozenBatchNorm2d):
            module.weight.fill_(0.3)  # Or a random ResNet's features grow without bound.
    return model


def our_step(cfg: CfgNode, model: Any, batch: Batch) -> Callable[[], None]:
    trainer = engine.Trainer(cfg, model)
    trainer.batches, trainer.storage = repeat(batch), EventStorage()
    return trainer.run_step


def _build(case: Case) -> tuple[CfgNode, Any]:
    overrides = ["DATASETS.TEST", (), "SOLVER.BASE_LR", 0.0, "SOLVER.IMS_PER_BATCH", 2, *case.overrides]
    cfg = engine.load_config(case.config_file, overrides)
    if case.stock:
        parts = cfg.MODEL.PROPOSAL_GENERATOR, cfg.MODEL.ANCHOR_GENERATOR, cfg.MODEL.ROI_HEADS
        for node, key in [(cfg.MODEL, "META_ARCHITECTURE"), *((part, "NAME") for part in parts)]:
            node[key] = STOCK_CLASSES.get(node[key], node[key])
        cfg.SOLVER.CLIP_GRADIENTS.ENABLED = False
        model = untrained(cfg, build_model)
        return cfg, model.to(memory_format=torch.channels_last) if case.channels_last else model
    if case.half:
        cfg.SOLVER.AMP.ENABLED, cfg.TEST.DTYPE = True, "bfloat16"
    home = engine if hasattr(engine, "build_detector") else import_module("reploss.engine.detector")
    return cfg, untrained(cfg, home.build_detector)


def make_work(case: Case) -> tuple[Callable[[], Any], Any]:
    """The call to time, and its model."""
    cfg, model = _build(case)
    batch = make_batch(generated_scenes(), cfg.SOLVER.IMS_PER_BATCH, case.size)
    work: Callable[[], Any]
    if not case.training:
        work = torch.no_grad()(lambda: model([{"image": batch[0]["image"]}]))
    elif case.stock:
        work = SimpleTrainer(model, repeat(batch), build_optimizer(cfg, model)).run_step
    else:
        work = our_step(cfg, model, batch)
    if case.stock and case.half:
        work = torch.autocast(model.device.type, torch.bfloat16)(work)
    return work, model.train(case.training)


class Timer:
    """Holds one case in a process of its own, so that no contender inherits another's caches or heap."""

    work: Callable[[], Any]
    device: torch.device

    @classmethod
    def prepare(cls, case: Case) -> int:
        """Warms up, and returns how many RoIs the box heads saw."""
        cls.work, model = make_work(case)
        cls.device, rois = model.device, list[int]()
        for name, module in model.named_modules():
            if name.endswith("bbox_pred") and isinstance(module, torch.nn.Linear):
                module.register_forward_hook(lambda _, inputs, output: rois.append(len(output)))
        with EventStorage(), warnings.catch_warnings(action="ignore"):
            cls.work()
        return sum(rois)

    @classmethod
    def turn(cls, clock: Callable[[], float]) -> float:
        """Seconds a call."""
        start, calls = clock(), 0
        with EventStorage():
            while clock() - start < TURN_SECONDS:
                cls.work()
                torch.get_device_module(cls.device).synchronize()
                calls += 1
        return (clock() - start) / calls
