"""Loads weights without running code from them, and refuses those that do not fit."""

import logging
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from detectron2.config import CfgNode
from detectron2.utils.file_io import PathManager
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

from reploss.engine.person_outputs import keep_person_outputs
from reploss.errors import UserError
from reploss.hub import downloading

logger = logging.getLogger(__name__)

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
_FIRST_LAYERS = ("layer1.0.conv1.weight", "features.0.weight")
# Older models saved these constants; a frozen batch norm counts no batches.
_NOT_WEIGHTS = re.compile(r"pixel_(mean|std)|.*anchor_generator\.cell_anchors.*|.*num_batches_tracked")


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
    if isinstance(content, dict) and "state_dict" in content:  # Lightning's and MMDetection's name for it.
        content = {"model": content["state_dict"]}
    content = content if isinstance(content, dict) and "model" in content else {"model": content}
    weights = content["model"]
    if not (isinstance(weights, Mapping) and all(isinstance(each, Tensor) for each in weights.values())):
        raise UserError(f"{path}: holds no model weights; give a checkpoint or a state dict")
    return content


def load_weights(
    cfg: CfgNode, model: nn.Module, source: str, *, whole: bool = False, trust_pickle: bool = False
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
    path = local_path(source)
    if path.suffix == ".pkl":
        if not (trust_pickle or (source.startswith(MODEL_ZOO) and ".." not in source)):
            raise UserError(
                f"{source}: a .pkl file can run code when opened; use a .pth or .safetensors file, "
                "or train with --trust-pickle if you trust it"
            )
        content: dict[str, Any] = {"model": _read_pickle(path, model)}
    else:
        content = read_checkpoint(path)
    weights = content.pop("model")
    consume_prefix_in_state_dict_if_present(weights, "module.")
    trunk = "backbone.bottom_up" if hasattr(model.backbone, "bottom_up") else "backbone"
    # A ResNet under torchvision's names may lie anywhere in another model, such as DETR.
    prefixes = [
        name.removesuffix(first) for name in weights for first in _FIRST_LAYERS if name.endswith(first)
    ]
    is_imagenet = bool(prefixes) and weights.keys().isdisjoint(model.state_dict())
    if is_imagenet:
        weights = {
            name.removeprefix(prefixes[0]): each
            for name, each in weights.items()
            if name.startswith(prefixes[0])
        }
    elif not whole:
        keep_person_outputs(weights, model.state_dict(), content.get("class_names"))
    problems = _fill(model, _from_imagenet(cfg, weights, source, trunk) if is_imagenet else weights)

    # A ResNet cut short at res4 may leave res5's weights unused, but none of a stage that it has.
    stages = tuple(f"{trunk}.{name}." for name, _ in model.get_submodule(trunk).named_children())
    for problem, names in problems.items():
        if wrong := [name for name in names if whole or name.startswith(stages)]:
            raise UserError(
                f"{source} does not fit the config's {'model' if whole else 'backbone'}: "
                f"{len(wrong)} tensors {problem}, such as {wrong[0]}; use the config that they were made for"
            )
    logger.info("Loaded %s", source)
    for problem, names in problems.items():
        if names and not is_imagenet:
            layers = dict.fromkeys(name.rpartition(".")[0] for name in names)
            logger.warning("Not loaded from %s, as they %s: %s", source, problem, ", ".join(layers))
    return content


def local_path(source: str) -> Path:
    """The file itself, downloaded if need be."""
    with downloading(source, ", or set MODEL.WEIGHTS to a local file"):
        if source.startswith(HUB):
            # Weights that are here already must not hang on the hub's being well.
            file = source.removeprefix(HUB), "model.safetensors"
            cached = try_to_load_from_cache(*file)
            return Path(cached if isinstance(cached, str) else hf_hub_download(*file))
        path = Path(PathManager.get_local_path(source)).expanduser()
    if not path.is_file():
        raise UserError(f"{source}: no such checkpoint file; check the path")
    return path


def _read_pickle(path: Path, model: nn.Module) -> dict[str, Tensor]:
    """A detector of Detectron2's model zoo, or a backbone under Caffe2's names."""
    content = pickle.loads(path.read_bytes(), encoding="latin1")
    if not ("model" in content and "__author__" in content):
        content = {
            "model": content.get("blobs", content),
            "__author__": "Caffe2",
            "matching_heuristics": True,
        }
    weights = {
        name: torch.as_tensor(array)
        for name, array in content["model"].items()
        if not name.endswith("_momentum")
    }
    if content.get("matching_heuristics"):
        return align_and_update_state_dicts(model.state_dict(), weights, content["__author__"] == "Caffe2")
    return weights


def _from_imagenet(cfg: CfgNode, weights: Mapping[str, Tensor], source: str, trunk: str) -> dict[str, Tensor]:
    has_bottlenecks = "layer1.0.conv3.weight" in weights
    if cfg.INPUT.FORMAT != "RGB" or (has_bottlenecks and cfg.MODEL.RESNETS.STRIDE_IN_1X1):
        raise UserError(
            f"{source} needs INPUT.FORMAT RGB, MODEL.RESNETS.STRIDE_IN_1X1 False and ImageNet's "
            "PIXEL_MEAN and PIXEL_STD; copy them from Base.yaml"
        )
    renamed = {}
    for name, tensor in weights.items():
        if name.startswith(("conv1.", "bn1.", "layer", "features.")) and "num_batches" not in name:
            for pattern, replacement in _RESNET_NAMES:
                name = re.sub(pattern, replacement, name)
            renamed[f"{trunk}.{name}"] = tensor
    return renamed


def _fill(model: nn.Module, weights: dict[str, Tensor]) -> dict[str, list[str]]:
    """Loads the tensors that fit, and returns the names of the others by what is wrong with them."""
    own = model.state_dict()
    misshapen = [name for name, tensor in weights.items() if name in own and tensor.shape != own[name].shape]
    for name in misshapen:
        del weights[name]
    missing, unexpected = model.load_state_dict(weights, strict=False)
    return {
        "have another shape in it": misshapen,
        "are missing from it": [name for name in missing if name not in misshapen],
        "in it have no place in the model": [name for name in unexpected if not _NOT_WEIGHTS.fullmatch(name)],
    }
