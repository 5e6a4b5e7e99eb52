"""Refuses, before any work is done, a config that would fail later or be quietly disregarded."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import torch
from detectron2.config import CfgNode

from reploss.errors import UserError
from reploss.modeling.detector import TEST_DTYPES
from reploss.modeling.part_pooling import RESOLUTION
from reploss.modeling.suppression import METHODS
from reploss_kernels import resolve_backend

_RANGES = {
    "MODEL.REPLOSS.ALPHA": (0, math.inf),
    "MODEL.REPLOSS.BETA": (0, math.inf),
    "MODEL.REPLOSS.SIGMA_GT": (0, 1),
    "MODEL.REPLOSS.SIGMA_BOX": (0, 1),
    "MODEL.ORCNN.RPN_COMPACTNESS_WEIGHT": (0, math.inf),
    "MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT": (0, math.inf),
    "MODEL.ORCNN.OCCLUSION_WEIGHT": (0, math.inf),
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": (0, 1),
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": (0, 1),
    "MODEL.RETINANET.NMS_THRESH_TEST": (0, 1),
    "MODEL.RETINANET.SCORE_THRESH_TEST": (0, 1),
    "MODEL.ROI_HEADS.SOFT_NMS_SIGMA": (0.001, math.inf),
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": (1, math.inf),
    "MODEL.RPN.BATCH_SIZE_PER_IMAGE": (1, math.inf),
    "INPUT.MAX_SIZE_TRAIN": (1, math.inf),
    "INPUT.MIN_SIZE_TEST": (0, math.inf),
    "INPUT.MAX_SIZE_TEST": (1, math.inf),
    "DATASETS.CUSTOM.HOLD_OUT": (0, 0.9),
    "SOLVER.BACKBONE_LR_FACTOR": (0, math.inf),
    "SOLVER.REPLAY": (1, math.inf),
    "SEED": (-1, 2**32 - 1),
    "SOLVER.BASE_LR": (0, math.inf),
    "SOLVER.MAX_ITER": (1, math.inf),
    "SOLVER.IMS_PER_BATCH": (1, math.inf),
    "SOLVER.CHECKPOINT_PERIOD": (1, math.inf),
}
# yacs checks that these are lists, but not what they hold.
_LISTS: dict[str, tuple[Any, str]] = {
    "DATASETS.TRAIN": (str, "names"),
    "DATASETS.TEST": (str, "names"),
    "DATASETS.CLASSES": (str, "names"),
    "INPUT.MIN_SIZE_TRAIN": (int | float, "numbers"),
    "SOLVER.STEPS": (int | float, "numbers"),
    "TEST.SUBSETS": (str, "names or bounds"),
    "TEST.IOU_THRESHOLDS": (int | float, "numbers"),
}
_BOX_LOSSES = ("smooth_l1", "giou", "diou", "ciou")
_CHOICES: dict[str, tuple[Any, ...]] = {
    "INPUT.FORMAT": ("RGB", "BGR", "L", "YUV-BT.601"),
    "INPUT.RANDOM_FLIP": ("horizontal", "vertical", "none"),
    "MODEL.RPN.BBOX_REG_LOSS_TYPE": _BOX_LOSSES,
    "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": _BOX_LOSSES,
    "MODEL.RETINANET.BBOX_REG_LOSS_TYPE": _BOX_LOSSES,
    "MODEL.REPLOSS.BACKEND": ("auto", "triton", "cpu", "reference"),
    "MODEL.RESNETS.OUTPUT_STRIDE": (8, 16),
    "MODEL.ROI_HEADS.NMS_METHOD": METHODS,
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.AMP.DTYPE": ("auto", "bfloat16", "float16"),
    "SOLVER.CLIP_GRADIENTS.CLIP_TYPE": ("full_model", "norm", "value"),
    "TEST.DTYPE": TEST_DTYPES,
}
# Proposal files are pickles, which run code when opened. The rest are outside box detection.
_UNSUPPORTED = (
    "MODEL.LOAD_PROPOSALS",
    "MODEL.KEYPOINT_ON",
    "TEST.AUG.ENABLED",
    "TEST.PRECISE_BN.ENABLED",
)


def value_of(cfg: CfgNode, key: str) -> Any:
    return reduce(getattr, key.split("."), cfg)


def check_config(cfg: CfgNode) -> None:
    value = partial(value_of, cfg)
    for key, (low, high) in _RANGES.items():
        if not (low <= value(key) <= high and math.isfinite(value(key))):
            bounds = f"{low} or more" if high == math.inf else f"from {low} to {high}"
            raise UserError(f"{key} must be {bounds}, not {value(key)}")
    for key, (kind, words) in _LISTS.items():
        if not all(isinstance(item, kind) for item in value(key)):
            raise UserError(f"{key} must list {words}, not {value(key)}")
    for key, choices in _CHOICES.items():
        if value(key) not in choices:
            raise UserError(f"{key} must be one of {', '.join(map(str, choices))}, not {value(key)!r}")
    for key in _UNSUPPORTED:
        if value(key):
            raise UserError(f"{key} is not supported; set it to False")
    if cfg.TEST.EXPECTED_RESULTS and not cfg.DATASETS.TEST:
        raise UserError("TEST.EXPECTED_RESULTS needs a data set in DATASETS.TEST")
    if cfg.MODEL.ORCNN.PART_POOLING and cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION != RESOLUTION:
        raise UserError(f"MODEL.ORCNN.PART_POOLING needs MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION {RESOLUTION}")
    if (patch := cfg.INPUT.PATCH_SIZE) and not (
        len(patch) == 2 and all(type(side) is int and side > 0 for side in patch)
    ):
        raise UserError(f"INPUT.PATCH_SIZE must be a height and a width in pixels, not {patch}")
    if not cfg.INPUT.MIN_SIZE_TRAIN:
        raise UserError("INPUT.MIN_SIZE_TRAIN is empty; give the images' shorter side, such as (1024,)")
    _check_device(cfg)


@contextmanager
def building(section: str) -> Iterator[None]:
    """Turns Detectron2's own refusal of a value in this section of the config into one line."""
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except (LookupError, ValueError, AssertionError, RuntimeError) as error:
        cause = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, KeyError) and " " not in cause:
            cause = f"it has no {cause}"
        raise UserError(
            f"the config's {section} cannot be built ({cause}); check the values you changed there"
        ) from None


def _check_device(cfg: CfgNode) -> None:
    try:
        device = torch.device(cfg.MODEL.DEVICE)
    except RuntimeError:
        raise UserError(
            f"MODEL.DEVICE must be a device such as cuda or cpu, not {cfg.MODEL.DEVICE!r}"
        ) from None
    module = getattr(torch, device.type, None)
    if module is None or not module.is_available() or (device.index or 0) >= module.device_count():
        raise UserError(f"MODEL.DEVICE is {device}, but PyTorch finds no such device; pass MODEL.DEVICE cpu")


def check_backend(cfg: CfgNode) -> None:
    """A backend asked for by name must work on this process's device, before any other work is done."""
    try:
        resolve_backend(cfg.MODEL.REPLOSS.BACKEND, cfg.MODEL.DEVICE)
    except (ValueError, RuntimeError) as error:
        raise UserError(f"MODEL.REPLOSS.BACKEND: {error}") from None
