"""Fits a config to a data set: its splits, its class of people, the images' size and the anchors."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from reploss.datasets import Annotations, NoSuchSplitError, read_annotations, with_image_sizes
from reploss.engine.config import load_config
from reploss.engine.data.splits import read_split
from reploss.errors import UserError
from reploss.metrics.linking import scored_classes

HELD_OUT = 0.2
# A few images without people teach what is none. Past this share, they would eat the time.
MOST_EMPTY = 0.25
# Nine people in ten are to be this many pixels high, or more.
SMALL_PERSON = 46
SHORTEST_SIDE, LONGEST_SIDE = 224, {"cpu": 640, "cuda": 1024}
# Training's sizes against detection's. Smaller people are quicker to learn from, and larger ones to find.
JITTER, TYPICAL = (0.66, 1.16), 0.88
ANCHORS_A_LEVEL = 3
STRIDE = 32
OWN_NAMES = {
    "`classes`": "DATASETS.CLASSES \"('name',)\"",
    "DATASETS.CUSTOM.TRAIN.ANNOTATIONS": "--data",
    "DATASETS.CUSTOM.TRAIN.IMAGES": "--images",
}


def fit_config(data: Path, images: Path | None, base: str, overrides: Sequence[Any] = ()) -> CfgNode:
    """`base` with all but the schedule chosen. `overrides` have the last word, and inform the choices."""
    return _config(base, choose_options(data, images, base, overrides), overrides)


def _config(base: str, chosen: dict[str, Any], overrides: Sequence[Any]) -> CfgNode:
    return load_config(base, [*(word for pair in chosen.items() for word in pair), *overrides])


def choose_options(data: Path, images: Path | None, base: str, overrides: Sequence[Any]) -> dict[str, Any]:
    chosen = _splits(data, images)
    cfg = _config(base, chosen, overrides)
    try:
        split = read_split(cfg, "custom_train")
        truth = with_image_sizes(split.annotations, split.images)
        classes = scored_classes(truth, cfg.DATASETS.CLASSES, several=bool(cfg.DATASETS.CLASSES))
    except UserError as error:
        raise UserError(
            reduce(lambda text, pair: text.replace(*pair), OWN_NAMES.items(), str(error))
        ) from None
    is_target = ~truth.ignore & np.isin(truth.classes, classes) & (truth.boxes[:, 2:] > 0).all(axis=1)
    people = truth.take(is_target & truth.image_sizes.all(axis=1)[truth.image_index])
    if not len(people.boxes):
        raise UserError(f"{data}: its training images have no box to learn from")
    chosen["DATASETS.CLASSES"] = tuple(truth.class_names[index] for index in classes)
    chosen["MODEL.ROI_HEADS.NUM_CLASSES"] = len(classes)
    is_empty = np.bincount(people.image_index, minlength=people.num_images) == 0
    chosen["DATALOADER.FILTER_EMPTY_ANNOTATIONS"] = bool(is_empty.mean() > MOST_EMPTY)
    chosen["MODEL.CLIP_BOXES"] = _end_at_the_edge(people)
    chosen["INPUT.MIN_SIZE_TEST"] = _shorter_side(
        people, LONGEST_SIDE.get(cfg.MODEL.DEVICE[:4], LONGEST_SIDE["cpu"])
    )
    cfg = _config(base, chosen, overrides)
    side = cfg.INPUT.MIN_SIZE_TEST
    sizes = people.boxes[:, 2:] * TYPICAL * side / people.image_sizes.min(axis=1)[people.image_index, None]
    chosen |= _input(people, sizes, side) | _anchors(sizes, len(cfg.MODEL.RPN.IN_FEATURES))
    # Proposals enough for the fullest image.
    most = int(np.bincount(people.image_index).max())
    chosen["MODEL.RPN.POST_NMS_TOPK_TEST"] = max(cfg.MODEL.RPN.POST_NMS_TOPK_TEST, 6 * most)
    chosen["MODEL.RPN.PRE_NMS_TOPK_TEST"] = max(cfg.MODEL.RPN.PRE_NMS_TOPK_TEST, 40 * most)
    chosen["TEST.DETECTIONS_PER_IMAGE"] = max(cfg.TEST.DETECTIONS_PER_IMAGE, 3 * most)
    return chosen


def _splits(data: Path, images: Path | None) -> dict[str, Any]:
    """A test split is never used."""
    custom: dict[str, Any] = {"PROTOCOL": "generic"}
    has_own = _has_own_validation(data)
    for split in ("TRAIN", "VAL") if has_own else ("TRAIN",):
        custom[f"{split}.ANNOTATIONS"] = str(data.absolute())
        custom[f"{split}.IMAGES"] = str(images.absolute()) if images else ""
    custom["HOLD_OUT"] = 0.0 if has_own else HELD_OUT
    names = {"DATASETS.TRAIN": ("custom_train",), "DATASETS.TEST": ("custom_val",)}
    return names | {f"DATASETS.CUSTOM.{key}": value for key, value in custom.items()}


def _has_own_validation(data: Path) -> bool:
    """Many a data.yaml names its training images again, since YOLO demands a `val`."""
    try:
        splits = [read_annotations(data, split=name) for name in ("val", "train")]
    except NoSuchSplitError:
        return False
    val, train = ({Path(each.image_folder or "", name) for name in each.file_names} for each in splits)
    return val.isdisjoint(train)


def _end_at_the_edge(people: Annotations) -> bool:
    """Whether the labels stop at the image's edge, as COCO's do, or cover the whole body."""
    low, size = people.boxes[:, :2], people.boxes[:, 2:]
    beyond = np.maximum(-low, low + size - people.image_sizes[people.image_index]) / size
    return bool((beyond.max(axis=1) > 0.05).mean() < 0.005)


def _shorter_side(people: Annotations, longest: int) -> int:
    sides = people.image_sizes.min(axis=1)[people.image_index]
    wanted = SMALL_PERSON / np.quantile(people.boxes[:, 3] / sides, 0.1)
    return _rounded(np.clip(min(wanted, 2 * np.median(sides)), SHORTEST_SIDE, longest))


def _input(people: Annotations, sizes: np.ndarray, side: int) -> dict[str, Any]:
    """Patches of one size waste no time on padding, and each is large enough for most people."""
    shapes = people.image_sizes[people.image_index]
    width, height = np.median(shapes / shapes.min(axis=1, keepdims=True), axis=0) * TYPICAL * side
    patch = max(1.3 * np.quantile(sizes[:, 1], 0.9), SHORTEST_SIDE)
    return {
        "INPUT.MIN_SIZE_TRAIN": tuple(round(side * share) for share in JITTER),
        "INPUT.MIN_SIZE_TRAIN_SAMPLING": "range",
        "INPUT.MAX_SIZE_TRAIN": 6 * side,
        "INPUT.MAX_SIZE_TEST": 4 * side,
        "INPUT.PATCH_SIZE": (_rounded(min(patch, height)), _rounded(min(patch, width))),
    }


def _anchors(sizes: np.ndarray, levels: int) -> dict[str, Any]:
    """Even steps in size over nearly all boxes, and a further shape wherever one does not cover them."""
    low, high = np.quantile(np.sqrt(sizes.prod(axis=1)), [0.02, 0.98])
    steps = np.geomspace(low, max(high, 2 * low), levels * ANCHORS_A_LEVEL).round(1).reshape(levels, -1)
    ratios = sizes[:, 1] / sizes[:, 0]
    spread = np.divide(*np.quantile(ratios, [0.95, 0.05]))
    count = int(np.clip(np.ceil(np.log2(spread)), 1, 3))
    shapes = np.quantile(ratios, (np.arange(count) + 0.5) / count).round(2)
    return {
        "MODEL.ANCHOR_GENERATOR.SIZES": steps.tolist(),
        "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [shapes.tolist()],
    }


def _rounded(pixels: float) -> int:
    return max(round(pixels / STRIDE), 1) * STRIDE
