"""Scores a model with `reploss.metrics`, through Detectron2's evaluation loop."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog, build_detection_test_loader
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.structures import Instances
from detectron2.utils import comm
from torch import nn

from reploss.datasets import Detections, write_coco_results
from reploss.datasets.structures import ImageId
from reploss.engine.mapper import CrowdMapper
from reploss.engine.splits import Split
from reploss.errors import UserError
from reploss.files import write_atomically
from reploss.metrics import Evaluation, evaluate, format_table
from reploss.metrics.linking import scored_classes
from reploss.report import plot_miss_rate

logger = logging.getLogger(__name__)

Found = tuple[ImageId, Instances]
"""An image's id and its detections, on the CPU and in the original image's pixels."""


def to_detections(found: Sequence[Found], category_ids: Sequence[int]) -> Detections:
    corners = np.concatenate([np.zeros((0, 4)), *(each.pred_boxes.tensor.numpy() for _, each in found)])
    return Detections(
        np.repeat(
            np.array([image_id for image_id, _ in found], dtype=object), [len(each) for _, each in found]
        ),
        np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]),
        np.concatenate([[], *(each.scores.numpy() for _, each in found)]),
        [category_ids[label] for _, each in found for label in each.pred_classes.tolist()],
    )


class CrowdEvaluator(DatasetEvaluator):
    """Gathers detections from every process and scores them under their data set's protocol.

    It logs the table and, given a folder, saves `detections.json` (a COCO results list), `scores.json` and
    `miss_rate.png`. Results are {subset: {metric: percent}}; a further IoU's subsets are named "heavy@0.75".
    """

    def __init__(self, cfg: CfgNode, dataset_name: str, folder: Path | None = None) -> None:
        metadata = MetadataCatalog.get(dataset_name)
        if metadata.get("crowd_split") is None:
            raise UserError(
                f"{dataset_name} has no protocol to be scored by; name its files in DATASETS.CUSTOM"
            )
        self.dataset_name, self.folder = dataset_name, folder
        self.split: Split = metadata.crowd_split
        self.category_ids: list[int] = metadata.category_ids
        self.subsets, self.ious = cfg.TEST.SUBSETS, cfg.TEST.IOU_THRESHOLDS or (0.5,)

        annotations, names = self.split.annotations, metadata.thing_classes
        if len(names) > 1 and not self.split.protocol.per_class:
            names = [
                annotations.class_names[index] for index in scored_classes(annotations, None, several=False)
            ]
        self.scored_names: list[str] = names
        self.scored_ids = [annotations.category_ids[annotations.class_names.index(name)] for name in names]
        # A wrong subset or threshold must show now, not after a day of training.
        for iou in self.ious:
            self.score([], iou)
        self.reset()

    def reset(self) -> None:
        self.found: list[Found] = []

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Instances]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            self.found.append((image["image_id"], output["instances"].to("cpu")))

    def score(self, found: Sequence[Found], iou: float) -> Evaluation:
        annotations = self.split.annotations
        # CrowdHuman clips to the image, whose size its annotations do not hold.
        seen = {image_id: each.image_size[::-1] for image_id, each in found}
        sizes = np.array([seen.get(image_id, (1, 1)) for image_id in annotations.image_ids])
        every = to_detections(found, self.category_ids)
        assert every.category_ids is not None
        rows = np.isin(every.category_ids, self.scored_ids)
        return evaluate(
            replace(
                annotations, image_sizes=np.where(annotations.image_sizes > 0, annotations.image_sizes, sizes)
            ),
            Detections(
                every.image_ids[rows], every.boxes[rows], every.scores[rows], every.category_ids[rows]
            ),
            self.split.protocol,
            self.subsets,
            iou=iou,
            classes=self.scored_names,
        )

    def evaluate(self) -> dict[str, dict[str, float]]:
        found = list(chain.from_iterable(comm.gather(self.found)))
        if not comm.is_main_process():
            return {}
        if self.folder:
            write_coco_results(self.folder / "detections.json", to_detections(found, self.category_ids))
            logger.info(
                "Saved the detections on %s in %s", self.dataset_name, self.folder / "detections.json"
            )
        if not self.split.is_annotated:
            return {}
        results: dict[str, dict[str, float]] = {}
        for iou in self.ious:
            evaluation, suffix = self.score(found, iou), "" if iou == self.ious[0] else f"@{iou:g}"
            logger.info("%s: %s", self.dataset_name, format_table(evaluation))
            if self.folder:
                write_atomically(
                    self.folder / f"scores{suffix}.json", json.dumps(evaluation.to_dict(), indent=2)
                )
                if "mr" in evaluation.protocol.metrics:
                    plot_miss_rate(evaluation, self.folder / f"miss_rate{suffix}.png")
            for name, result in evaluation.subsets.items():
                scores = {metric: getattr(result, metric) for metric in evaluation.protocol.metrics}
                results[name + suffix] = {
                    key: float(score) for key, score in scores.items() if score is not None
                }
        return results


def build_test_loader(cfg: CfgNode, dataset_name: str) -> Any:
    return build_detection_test_loader(cfg, dataset_name, mapper=CrowdMapper(cfg, is_train=False))


def evaluate_model(cfg: CfgNode, model: nn.Module, label: str) -> dict[str, dict[str, dict[str, float]]]:
    """Each of `DATASETS.TEST`'s results. Files go to `OUTPUT_DIR/inference/<label>/<data set>`."""
    results = {}
    for name in cfg.DATASETS.TEST:
        evaluator = CrowdEvaluator(cfg, name, Path(cfg.OUTPUT_DIR, "inference", label, name))
        results[name] = inference_on_dataset(model, build_test_loader(cfg, name), evaluator)
    return results
