"""Puts the splits that a config names into Detectron2's catalogs."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog

from reploss.datasets import Annotations
from reploss.engine.config_checks import value_of
from reploss.engine.data.box_table import BOX, CLASS, IGNORE, IS_REGION, VISIBLE, BoxTable
from reploss.engine.data.splits import DataSplit, read_split, split_readers
from reploss.engine.models import classes_key
from reploss.errors import UserError
from reploss.metrics import get_protocol, select_targets
from reploss.metrics.linking import boxes_of_class, scored_classes


def register_datasets(cfg: CfgNode, names: tuple[str, ...] | None = None) -> None:
    """Reads, checks and registers these splits, by default `DATASETS.TRAIN` and `DATASETS.TEST`.

    A name that other code has registered is left as it is. Each split's metadata has `thing_classes`, their
    `category_ids`, and the `crowd_split` that the evaluator scores against.
    """
    names = (*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST) if names is None else names
    ours = split_readers(cfg)
    expected, first = value_of(cfg, classes_key(cfg)), None
    for name in dict.fromkeys(names):
        if name not in DatasetCatalog or (name in ours and _is_replaceable(name)):
            _register(cfg, name, read_split(cfg, name))
        else:
            _check_users_own(cfg, name, expected)
        classes = MetadataCatalog.get(name).get("thing_classes")
        if classes is None:
            continue
        first = first or classes
        if len(classes) != expected:
            choice = (
                ", or choose with DATASETS.CLASSES" if MetadataCatalog.get(name).get("crowd_split") else ""
            )
            raise UserError(
                f"{name} has the classes {', '.join(classes)}, but {classes_key(cfg)} is "
                f"{expected}; set it to {len(classes)}{choice}"
            )
        if len(classes) > 1 and classes != first:
            raise UserError(
                f"{name} has the classes {classes}, but {names[0]} has {first}; make them the same"
            )


def _is_replaceable(name: str) -> bool:
    """Registered by an earlier call, or one of the VOC splits that Detectron2 registers by itself."""
    metadata = MetadataCatalog.get(name)
    return bool(metadata.get("crowd_split")) or metadata.get("evaluator_type") == "pascal_voc"


def _check_users_own(cfg: CfgNode, name: str, num_classes: int) -> None:
    records = DatasetCatalog.get(name)  # A COCO data set names its classes only once it is loaded.
    for option in ("CLASSES", "TRAIN_SUBSET") if name in cfg.DATASETS.TRAIN else ("CLASSES",):
        if cfg.DATASETS[option]:
            raise UserError(
                f"DATASETS.{option} does nothing on {name}, which other code registered; leave it empty, "
                "or name the files in DATASETS.CUSTOM"
            )
    if MetadataCatalog.get(name).get("thing_classes") is None:
        labels = (each.get("category_id", 0) for record in records for each in record.get("annotations", ()))
        if (highest := max(labels, default=0)) >= num_classes:
            raise UserError(
                f"{name} has a category_id of {highest}, but they count from 0 and {classes_key(cfg)} is "
                f"{num_classes}"
            )


def _learned_classes(cfg: CfgNode, annotations: Annotations) -> list[int]:
    """A detector of one class passes over categories that have no objects, such as CrowdHuman's "mask"."""
    used = np.unique(annotations.classes[~annotations.ignore]).tolist()
    if len(used) == value_of(cfg, classes_key(cfg)) == 1 and not cfg.DATASETS.CLASSES:
        return used
    return scored_classes(annotations, cfg.DATASETS.CLASSES, several=True)


def _register(cfg: CfgNode, name: str, split: DataSplit) -> None:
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
        if cfg.MODEL.ROI_HEADS.VISIBLE_NMS and np.isnan(annotations.visible_boxes[is_target]).all():
            raise UserError(f"MODEL.ROI_HEADS.VISIBLE_NMS learns from visible boxes, and {name} has none")

    for catalog in (DatasetCatalog, MetadataCatalog):
        if name in catalog.list():
            catalog.remove(name)
    DatasetCatalog.register(name, partial(_records, split, classes, is_target))
    category_ids = [annotations.category_ids[index] for index in classes]
    MetadataCatalog.get(name).set(thing_classes=class_names, category_ids=category_ids, crowd_split=split)


def _records(split: DataSplit, classes: list[int], is_target: np.ndarray) -> list[dict[str, Any]]:
    """Detectron2's standard records, with the keys that `CrowdMapper` adds."""
    annotations = split.annotations
    label = {index: position for position, index in enumerate(classes)}
    # Other classes are background, except those that mark nothing but ignore regions.
    kept = set(classes).union(boxes_of_class(annotations, classes[0]).classes.tolist())
    labels = np.array([label.get(index, 0) for index in range(len(annotations.class_names))])
    columns = annotations.boxes, annotations.visible_boxes, labels[annotations.classes], annotations.is_region
    table, is_kept = np.column_stack([*columns, ~is_target]), np.isin(annotations.classes, list(kept))
    records = []
    for image, rows in enumerate(annotations.box_slices()):
        width, height = annotations.image_sizes[image].tolist()
        record = {
            "file_name": str(split.images / annotations.file_names[image]),
            "image_id": annotations.image_ids[image],
            "annotations": BoxTable(table[rows][is_kept[rows]]),
        }
        records.append(record | {"width": width, "height": height} if width and height else record)
    return records


def category_ids_of(name: str) -> list[int] | None:
    """Each class's id in a COCO results list, if the data set says."""
    metadata = MetadataCatalog.get(name)
    numbering = metadata.get("thing_dataset_id_to_contiguous_id", {})
    return (
        metadata.get("category_ids") or [int(each) for each in sorted(numbering, key=numbering.get)] or None
    )


def split_of(name: str) -> DataSplit:
    """What a registered data set is scored against.

    For one that other code registered, that is its records, under the `protocol` in its metadata, if any.
    """
    if name not in DatasetCatalog:
        raise UserError(f"the data set {name!r} is not registered; call register_datasets first")
    metadata = MetadataCatalog.get(name)
    if split := metadata.get("crowd_split"):
        return split
    records = DatasetCatalog.get(name)
    protocol = get_protocol(metadata.get("protocol", "generic"))
    is_annotated = any(record.get("annotations") for record in records)
    return DataSplit(_annotations(name, records), Path(), protocol, is_annotated)


def is_validation(name: str) -> bool:
    """Whether it may choose a checkpoint: as its metadata says, or if a word of its name starts "val"."""
    return MetadataCatalog.get(name).get("is_validation", bool(re.search(r"(?<![a-z])val", name.lower())))


def _annotations(name: str, records: list[dict[str, Any]]) -> Annotations:
    if not (records and all("image_id" in record for record in records)):
        raise UserError(f"{name}: to be scored, a data set needs records, each with an image_id")
    tables = [BoxTable.of(record.get("annotations", ())).rows for record in records]
    table = np.concatenate(tables)
    names = MetadataCatalog.get(name).get("thing_classes")
    if names is None and table[:, CLASS].any():
        raise UserError(f"{name} has several classes; name them in its metadata's thing_classes")
    return Annotations.from_arrays(
        [record["image_id"] for record in records],
        np.repeat(np.arange(len(records)), [len(rows) for rows in tables]),
        table[:, BOX],
        visible_boxes=table[:, VISIBLE],
        ignore=table[:, IGNORE] > 0,
        is_region=table[:, IS_REGION] > 0,
        classes=table[:, CLASS].astype(np.int64),
        class_names=names or ["person"],
        category_ids=category_ids_of(name),
        file_names=[str(record.get("file_name", record["image_id"])) for record in records],
        source=name,
    )
