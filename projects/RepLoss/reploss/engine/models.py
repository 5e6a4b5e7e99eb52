"""Builds the model that a config describes, and refuses one on which an option would do nothing."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from detectron2 import modeling
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling.backbone.fpn import LastLevelMaxPool
from torch import nn

import reploss.modeling  # noqa: F401  (fills Detectron2's registries)
from reploss.engine.config_checks import building, value_of
from reploss.engine.heap import keep_freed_memory
from reploss.errors import UserError

# Each option, and its value when off. A part of the model must list one that is on in its `acts_on`.
_OPTIONS = {
    "MODEL.ORCNN.PART_POOLING": False,
    "MODEL.ORCNN.DENSE_ANCHORS_BELOW": 0,
    "MODEL.ROI_HEADS.NMS_METHOD": "hard",
    "MODEL.ROI_HEADS.VISIBLE_NMS": False,
    "MODEL.ROI_HEADS.SECOND_LOOK": False,
    "TEST.DTYPE": "float32",
}
_TRAINING_OPTIONS = {
    "MODEL.REPLOSS.ALPHA": 0,
    "MODEL.REPLOSS.BETA": 0,
    "MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT": 0,
    "MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT": 0,
    "MODEL.ORCNN.SCALE_COMPENSATION": False,
    "MODEL.ROI_HEADS.OHEM": False,
    "MODEL.ROI_HEADS.IOU_SCORES": False,
    "MODEL.RESNETS.OUTPUT_STRIDE": 8,
    "MODEL.MASK_ON": False,
}
_REGISTRIES = {
    "MODEL.META_ARCHITECTURE": modeling.META_ARCH_REGISTRY,
    "MODEL.ROI_HEADS.NAME": modeling.ROI_HEADS_REGISTRY,
    "MODEL.PROPOSAL_GENERATOR.NAME": modeling.PROPOSAL_GENERATOR_REGISTRY,
    "MODEL.ANCHOR_GENERATOR.NAME": modeling.ANCHOR_GENERATOR_REGISTRY,
}


def build_detector(cfg: CfgNode, *, for_training: bool = True) -> nn.Module:
    """Detectron2's `build_model`, with a `UserError` for a model that cannot run or ignores an option."""
    with building("MODEL"):
        model = modeling.build_model(cfg)
        _mend_top_level(model.backbone)
        _try_backbone(cfg, model.backbone)
    acted_on = _acted_on(model)
    for option, off in (_OPTIONS | (_TRAINING_OPTIONS if for_training else {})).items():
        if value_of(cfg, option) != off and option not in acted_on:
            parts = ", ".join(value_of(cfg, key) for key in _parts_in(model, cfg))
            advice = next(_replacements(cfg, model, option), "give a part of your own that acts on it")
            raise UserError(f"{option} does nothing in a model of {parts}; set it to {off}, or {advice}")
    if cfg.MODEL.DEVICE != "cpu":
        return model
    keep_freed_memory()
    return model.to(memory_format=torch.channels_last)  # A CPU's convolutions are faster in this layout.


def _mend_top_level(backbone: modeling.Backbone) -> None:
    """Detectron2 pools the extra level from "p5", even where the pyramid ends before res5."""
    if isinstance(getattr(backbone, "top_block", None), LastLevelMaxPool):
        backbone.top_block.in_feature = list(backbone.output_shape())[-2]


@torch.no_grad()
def _try_backbone(cfg: CfgNode, backbone: nn.Module) -> None:
    """Some wrong backbones build, and fail only on their first image."""
    if isinstance(backbone, modeling.FPN | modeling.ResNet):
        side = max(backbone.size_divisibility, 32)
        backbone.eval()(torch.zeros(1, len(cfg.MODEL.PIXEL_MEAN), side, side, device=cfg.MODEL.DEVICE))
        backbone.train()


def _acted_on(model: nn.Module) -> set[str]:
    options = {option for part in model.modules() for option in getattr(part, "acts_on", ())}
    return options | {"MODEL.MASK_ON" for part in model.modules() if getattr(part, "mask_on", False)}


def _parts_in(model: nn.Module, cfg: CfgNode) -> dict[str, type]:
    """The keys that name a class which this model holds, and those classes."""
    held = {type(part) for part in model.modules()}
    named = {key: dict(registry).get(value_of(cfg, key)) for key, registry in _REGISTRIES.items()}
    return {key: kind for key, kind in named.items() if kind in held}


def _replacements(cfg: CfgNode, model: nn.Module, option: str) -> Iterator[str]:
    """Advice that holds: a direct subclass of one of the model's parts, with which the option acts."""
    for key, present in _parts_in(model, cfg).items():
        for name, kind in _REGISTRIES[key]:
            if present in getattr(kind, "__bases__", ()):
                trial = cfg.clone()
                trial.merge_from_list([key, name, "MODEL.DEVICE", "cpu"])
                with suppress(UserError), building("MODEL"):
                    if option in _acted_on(modeling.build_model(trial)):
                        yield f"set {key} to {name}"


def classes_key(cfg: CfgNode) -> str:
    """The key that holds this model's number of classes."""
    kind = dict(modeling.META_ARCH_REGISTRY).get(cfg.MODEL.META_ARCHITECTURE)
    is_retinanet = isinstance(kind, type) and issubclass(kind, modeling.RetinaNet)
    return f"MODEL.{'RETINANET' if is_retinanet else 'ROI_HEADS'}.NUM_CLASSES"


def check_classes(learned: list[str] | None, dataset_name: str) -> None:
    """A lone class of people goes by many names, but several must come in the order they were learned."""
    wanted = MetadataCatalog.get(dataset_name).get("thing_classes")
    if learned and wanted and len(learned) > 1 and list(learned) != list(wanted):
        raise UserError(
            f"the checkpoint detects {learned}, but {dataset_name} has {wanted}; use the same categories"
        )
