"""Loads weights without running code from them, and refuses those that do not fit."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from reploss.errors import UserError

HUB = "hf://"
MODEL_ZOO = "detectron2://"

# From torchvision's and timm's names to Detectron2's.
_RESNET_NAMES = (
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"\bbn(\d)", r"conv\1.norm"),
    (r"downsample\.0", "shortcut"),
    (r"downsample\.1", "shortcut.norm"),
)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A .pth or .safetensors file's contents, with the weights under "model"."""
    content: Any
    try:
        if Path(path).suffix.lower() == ".safetensors":
            content = load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive fails in many ways, which all mean the same to a user.
        raise UserError(
            f"{path}: damaged, or holds more than tensors and plain values ({type(error).__name__}); "
            "copy it again, or have it saved as a plain state dict"
        ) from None
    content = content if isinstance(content, dict) and "model" in content else {"model": content}
    weights = content["model"]
    if not (isinstance(weights, Mapping) and all(isinstance(each, Tensor) for each in weights.values())):
        raise UserError(f"{path}: holds no model weights; give a checkpoint or a state dict")
    return content


def load_weights(
    cfg: CfgNode, model: nn.Module, source: str, *, whole: bool, trust_pickle: bool = False
) -> dict[str, Any]:
    """Loads a checkpoint or ImageNet weights into `model`, and returns whatever else the file holds.

    Args:
        source: a file, a URL, `hf://<hub name>` or `detectron2://<model zoo path>`.
        whole: whether the weights must fit the whole model exactly. Otherwise they must fill its backbone.
        trust_pickle: whether to open a .pkl file from outside the model zoo, which can run any code.
    """
    if whole and (not source or source.startswith(HUB)):
        raise UserError(
            f"MODEL.WEIGHTS is {source or 'empty'}, not a trained detector; set it to a checkpoint"
        )
    in_model_zoo = source.startswith(MODEL_ZOO) and ".." not in source
    return _Loader(cfg, model, source, whole, trust_pickle or in_model_zoo).load(_local_path(source))


def _local_path(source: str) -> str:
    try:
        if source.startswith(HUB):
            return hf_hub_download(source.removeprefix(HUB), "model.safetensors")
        path = Path(PathManager.get_local_path(source)).expanduser()
    except Exception as error:  # Each HTTP client has its own errors.
        raise UserError(
            f"cannot download {source} ({type(error).__name__}); check the name and the connection, "
            "or set MODEL.WEIGHTS to a local file"
        ) from None
    if not path.is_file():
        raise UserError(f"{source}: no such checkpoint file; check the path")
    return str(path)


class _Loader(DetectionCheckpointer):
    def __init__(self, cfg: CfgNode, model: nn.Module, source: str, whole: bool, trust_pickle: bool) -> None:
        super().__init__(model)
        self.cfg, self.source, self.whole, self.trust_pickle = cfg, source, whole, trust_pickle
        has_pyramid = hasattr(self.model.backbone, "bottom_up")
        self.trunk = "backbone.bottom_up" if has_pyramid else "backbone"
        self.is_imagenet = False

    def _load_file(self, filename: str) -> dict[str, Any]:
        if filename.endswith(".pkl"):
            if not self.trust_pickle:
                raise UserError(
                    f"{self.source}: a .pkl file can run code when opened; use a .pth or .safetensors file, "
                    "or train with --trust-pickle if you trust it"
                )
            return super()._load_file(filename)
        content = read_checkpoint(filename)
        self.is_imagenet = (
            not content["model"].keys().isdisjoint({"layer1.0.conv1.weight", "features.0.weight"})
        )
        return {"model": self._rename_imagenet(content["model"])} if self.is_imagenet else content

    def _rename_imagenet(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        has_bottlenecks = "layer1.0.conv3.weight" in weights
        if self.cfg.INPUT.FORMAT != "RGB" or (has_bottlenecks and self.cfg.MODEL.RESNETS.STRIDE_IN_1X1):
            raise UserError(
                f"{self.source} needs INPUT.FORMAT RGB, MODEL.RESNETS.STRIDE_IN_1X1 False and ImageNet's "
                "PIXEL_MEAN and PIXEL_STD; copy them from Base.yaml"
            )
        renamed = {}
        for name, tensor in weights.items():
            if name.startswith(("conv1.", "bn1.", "layer", "features.")) and "num_batches" not in name:
                for pattern, replacement in _RESNET_NAMES:
                    name = re.sub(pattern, replacement, name)
                renamed[f"{self.trunk}.{name}"] = tensor
        return renamed

    def _log_incompatible_keys(self, incompatible: Any) -> None:
        # A ResNet cut short at res4 may leave res5's weights unused, but none of a stage that it has.
        stages = tuple(
            f"{self.trunk}.{name}." for name, _ in self.model.get_submodule(self.trunk).named_children()
        )
        # A frozen batch norm counts no batches, and needs no count.
        unexpected = [name for name in incompatible.unexpected_keys if "num_batches_tracked" not in name]
        problems = {
            "have another shape in it": [name for name, *_ in incompatible.incorrect_shapes],
            "are missing from it": incompatible.missing_keys,
            "in it have no place in the model": unexpected,
        }
        for problem, names in problems.items():
            wrong = [name for name in names if self.whole or name.startswith(stages)]
            if wrong:
                part = "model" if self.whole else "backbone"
                raise UserError(
                    f"{self.source} does not fit the config's {part}: {len(wrong)} tensors {problem}, "
                    f"such as {wrong[0]}; use the config that these weights were made for"
                )
        if not self.is_imagenet:
            super()._log_incompatible_keys(incompatible)
