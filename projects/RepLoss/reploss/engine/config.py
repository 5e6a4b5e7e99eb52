"""RepLoss's config keys, and loading a config without running code from it."""

import difflib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.utils.file_io import PathManager

from reploss.engine.config_checks import check_config
from reploss.errors import UserError
from reploss.files import PathLike, write_atomically

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).resolve().parent.parent
# The configs lie inside an installed package, and beside it in a checkout.
SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
SAVED_CONFIG = "config.yaml"

# iopath's telemetry has nothing to send, and prints a traceback when Detectron2 first opens a file.
PathManager.set_logging(False)


def add_reploss_config(cfg: CfgNode) -> None:
    """Adds RepLoss's keys to a Detectron2 config, and picks the GPU if there is one."""
    model = cfg.MODEL
    model.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
    model.CLIP_BOXES = False

    model.REPLOSS = CfgNode()
    model.REPLOSS.ALPHA = 0.5
    model.REPLOSS.BETA = 0.5
    model.REPLOSS.SIGMA_GT = 0.9
    model.REPLOSS.SIGMA_BOX = 0.0
    model.REPLOSS.REPEL_IGNORED_PEOPLE = False
    model.REPLOSS.BACKEND = "auto"

    model.ORCNN = CfgNode()
    model.ORCNN.RPN_COMPACTNESS_WEIGHT = 0.0
    model.ORCNN.HEAD_COMPACTNESS_WEIGHT = 0.0
    model.ORCNN.PART_POOLING = False
    model.ORCNN.PART_GATE = False
    model.ORCNN.OCCLUSION_WEIGHT = 1.0
    model.ORCNN.DENSE_ANCHORS_BELOW = 0.0
    model.ORCNN.SCALE_COMPENSATION = False

    model.RESNETS.OUTPUT_STRIDE = 8
    model.ROI_HEADS.OHEM = False
    model.ROI_HEADS.VISIBLE_NMS = False
    model.ROI_HEADS.IOU_SCORES = False
    model.ROI_HEADS.SECOND_LOOK = False
    model.ROI_HEADS.NMS_METHOD = "hard"
    model.ROI_HEADS.SOFT_NMS_SIGMA = 0.5

    cfg.DATASETS.ROOT = ""
    cfg.DATASETS.TRAIN_SUBSET = ""
    cfg.DATASETS.CLASSES = ()
    cfg.DATASETS.CUSTOM = CfgNode({"PROTOCOL": "crowdhuman", "HOLD_OUT": 0.0})
    for split in ("TRAIN", "VAL", "TEST"):
        cfg.DATASETS.CUSTOM[split] = CfgNode({"ANNOTATIONS": "", "IMAGES": ""})

    cfg.INPUT.PATCH_SIZE = ()
    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0
    cfg.SOLVER.REPLAY = 1
    cfg.SOLVER.AMP.DTYPE = "auto"
    cfg.TEST.DTYPE = "float32"
    cfg.TEST.SUBSETS = ()
    cfg.TEST.IOU_THRESHOLDS = (0.5,)


def load_config(
    path: PathLike, overrides: Sequence[Any] = (), add_keys: Callable[[CfgNode], None] | None = None
) -> CfgNode:
    """A checked config from a YAML file, or a shipped one such as "CityPersons/reploss_R50.yaml".

    Args:
        overrides: keys and values in turn, as on the command line.
        add_keys: adds a project's own keys, as `add_reploss_config` does ours.
    """
    if len(overrides) % 2:
        raise UserError(f"{overrides[-1]} has no value; put the flags first, then pairs of KEY VALUE")
    cfg = get_cfg()
    add_reploss_config(cfg)
    if add_keys:
        add_keys(cfg)
    for key, value in flatten(_read(Path(path))):
        _set(cfg, key, value, f"{path}: ")
    for key, value in zip(overrides[::2], overrides[1::2], strict=True):
        _set(cfg, key, value, "")
    check_config(cfg)
    return cfg


def load_saved_config(path: Path, overrides: Sequence[Any] = ()) -> CfgNode:
    """A run's config, which may hold keys of a user's project or of another version of Detectron2."""

    def add_its_keys(cfg: CfgNode) -> None:
        known = dict(flatten(cfg))
        if foreign := {key: value for key, value in flatten(_read(path)) if key not in known}:
            logger.warning("%s has keys that RepLoss does not read: %s", path, ", ".join(foreign))
        for key, value in foreign.items():
            *sections, name = key.split(".")
            node = cfg
            for section in sections:
                node = node.setdefault(section, CfgNode())
                if not isinstance(node, CfgNode):
                    raise UserError(f"{path}: {key} is not a config key")
            node.setdefault(name, value)

    return load_config(path, overrides, add_its_keys)


def save_config(cfg: CfgNode, folder: Path) -> None:
    """Leaves the device out, so that a run from a GPU opens on any machine."""
    portable = cfg.clone()
    del portable.MODEL["DEVICE"]
    write_atomically(folder / SAVED_CONFIG, portable.dump())


def flatten(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _read(path: Path) -> Mapping[str, Any]:
    found = path if path.is_file() else SHIPPED_CONFIGS / path
    if not found.is_file():
        raise UserError(f"{path}: no such config file; the shipped ones are in {SHIPPED_CONFIGS}")
    try:
        return dict(CfgNode.load_yaml_with_base(str(found), allow_unsafe=False))
    except OSError as error:
        raise UserError(f"{path}: cannot read {error.filename}: {error.strerror}; check _BASE_") from None
    except RecursionError:
        raise UserError(f"{path}: _BASE_ leads back to this file, or it nests too deeply") from None
    except (yaml.YAMLError, TypeError, ValueError, AttributeError, AssertionError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path}: not a config of plain YAML keys and values ({cause})") from None


def _set(cfg: CfgNode, key: str, value: Any, place: str) -> None:
    known = dict(flatten(cfg))
    if key not in known:
        advice = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, known, n=1))
        raise UserError(f"{place}{key} is not a config key{advice}")
    # Only a key whose default is None may be empty. yacs would let any be.
    if known[key] is not None and (value is None or value == "None"):
        raise UserError(f"{place}{key} has no value; give it one, or leave the key out")
    try:
        # yacs refuses 1 where it has 1.0, and reads a folder named 2024 as a number.
        if isinstance(known[key], float) and not isinstance(value, bool):
            cfg.merge_from_list([key, float(value)])
        else:
            is_text = isinstance(known[key], str) and isinstance(value, str)
            cfg.merge_from_list([key, repr(value) if is_text else value])
    except (ValueError, TypeError, AssertionError):
        example = known[key] if known[key] != () else ("a", "b")
        raise UserError(f"{place}{key} cannot be {value!r}; give a value such as {example!r}") from None
