"""Builds the model that a config describes, untrained or from a checkpoint."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model
from torch import nn

from reploss.engine.config_checks import building
from reploss.errors import UserError


def build_detector(cfg: CfgNode) -> nn.Module:
    with building("MODEL"):
        model = build_model(cfg)
    # A CPU's convolutions are faster in this layout.
    return model.to(memory_format=torch.channels_last) if cfg.MODEL.DEVICE == "cpu" else model


def check_classes(checkpoint: dict[str, Any], dataset_name: str) -> None:
    """A lone class of people goes by many names, but several must come in the order they were learned."""
    learned, wanted = checkpoint.get("class_names"), MetadataCatalog.get(dataset_name).thing_classes
    if learned and len(learned) > 1 and learned != wanted:
        raise UserError(
            f"the checkpoint detects {learned}, but {dataset_name} has {wanted}; use the same categories"
        )
