"""Puts the splits that a config names into Detectron2's catalogs."""

from functools import partial
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from reploss.datasets import Annotations
from reploss.engine.splits import Split, read_split, split_readers
from reploss.errors import UserError
from reploss.metrics import select_targets
from reploss.metrics.linking import boxes_of_class, scored_classes


def register_datasets(cfg: CfgNode, names: tuple[str, ...] | None = None) -> None:
    """Reads, checks and registers these splits, by default `DATASETS.TRAIN` and `DATASETS.TEST`.

    A name that other code has registered is left as it is. Each split's metadata has `thing_classes`, their
    `category_ids`, and the `crowd_split` that the evaluator scores against.
    """
    names = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST) if names is None else names
    ours = split_readers(cfg)
    expected, first = cfg.MODEL.ROI_HEADS.NUM_CLASSES, None
    for name in dict.fromkeys(names):
        if name in ours or name not in DatasetCatalog:
            _register(cfg, name, read_split(cfg, name))
        classes = MetadataCatalog.get(name).get("thing_classes")
        if classes is None:
            continue
        first = first or classes
        if len(classes) != expected:
            raise UserError(
                f"{name} has the classes {', '.join(classes)}, but MODEL.ROI_HEADS.NUM_CLASSES is "
                f"{expected}; set it to {len(classes)}, or choose with DATASETS.CLASSES"
            )
        if len(classes) > 1 and classes != first:
            raise UserError(
                f"{name} has the classes {classes}, but {names[0]} has {first}; make them the same"
            )


def _learned_classes(cfg: CfgNode, annotations: Annotations) -> list[int]:
    """A detector of one class passes over categories that have no objects, such as CrowdHuman's "mask"."""
    used = np.unique(annotations.classes[~annotations.ignore]).tolist()
    if len(used) == cfg.MODEL.ROI_HEADS.NUM_CLASSES == 1 and not cfg.DATASETS.CLASSES:
        return used
    return scored_classes(annotations, cfg.DATASETS.CLASSES, several=True)


def _register(cfg: CfgNode, name: str, split: Split) -> None:
    annotations = split.annotations
    classes = _learned_classes(cfg, annotations)
    class_names = [annotations.class_names[index] for index in classes]
    missing = [file for file in annotations.file_names if not (split.images / file).is_file()]
    if missing:
        raise UserError(
            f"{name}: {len(missing):,} of {annotations.num_images:,} images are missing, such as "
            f"{split.images / missing[0]}; put all of the split's images there"
        )
    is_target = ~annotations.ignore
    if name in cfg.DATASETS.TRAIN:
        if cfg.DATASETS.TRAIN_SUBSET:
            is_target = select_targets(annotations, split.protocol, cfg.DATASETS.TRAIN_SUBSET)
        if not (is_target & np.isin(annotations.classes, classes)).any():
            raise UserError(f"{name} has no box to train on; check its annotations and DATASETS.TRAIN_SUBSET")

    for catalog in (DatasetCatalog, MetadataCatalog):
        if name in catalog.list():
            catalog.remove(name)
    DatasetCatalog.register(name, partial(_records, split, classes, is_target))
    category_ids = [annotations.category_ids[index] for index in classes]
    MetadataCatalog.get(name).set(thing_classes=class_names, category_ids=category_ids, crowd_split=split)


def _records(split: Split, classes: list[int], is_target: np.ndarray) -> list[dict[str, Any]]:
    """Detectron2's standard records, with the keys that `CrowdMapper` adds."""
    annotations = split.annotations
    label = {index: position for position, index in enumerate(classes)}
    # Other classes are background, except those that mark nothing but ignore regions.
    kept = set(classes).union(boxes_of_class(annotations, classes[0]).classes.tolist())
    boxes = [
        {
            "bbox": box,
            "vis_bbox": visible,
            "bbox_mode": BoxMode.XYWH_ABS,
            "category_id": label.get(index, 0),
            "iscrowd": int(is_region),
            "ignore": not target,
        }
        if index in kept
        else None
        for box, visible, index, is_region, target in zip(
            annotations.boxes.tolist(),
            annotations.visible_boxes.tolist(),
            annotations.classes.tolist(),
            annotations.is_region.tolist(),
            is_target.tolist(),
            strict=True,
        )
    ]
    records = []
    for image, rows in enumerate(annotations.box_slices()):
        width, height = annotations.image_sizes[image].tolist()
        record = {
            "file_name": str(split.images / annotations.file_names[image]),
            "image_id": annotations.image_ids[image],
            "annotations": [box for box in boxes[rows] if box],
        }
        records.append(record | {"width": width, "height": height} if width and height else record)
    return records
