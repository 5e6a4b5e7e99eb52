"""Scores a model with `reploss.metrics`, through Detectron2's evaluation loop."""

import json
import logging
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.structures import Instances
from detectron2.utils import comm

from reploss.datasets import Detections, write_coco_results
from reploss.datasets.structures import ImageId
from reploss.engine.data.registration import category_ids_of, split_of
from reploss.errors import UserError
from reploss.files import PathLike, write_atomically
from reploss.metrics import Evaluation, evaluate, format_table
from reploss.metrics.linking import scored_classes
from reploss.report import plot_miss_rate

logger = logging.getLogger(__name__)

Found = tuple[ImageId, Instances]
"""An image's id and its detections, on the CPU and in the original image's pixels."""


def to_detections(found: Sequence[Found], category_ids: Sequence[int]) -> Detections:
    return Detections(
        np.repeat(
            np.array([image_id for image_id, _ in found], dtype=object), [len(each) for _, each in found]
        ),
        np.concatenate([np.zeros((0, 4)), *(each.pred_boxes.tensor.numpy() for _, each in found)]),
        np.concatenate([[], *(each.scores.float().numpy() for _, each in found)]),
        [category_ids[label] for _, each in found for label in each.pred_classes.tolist()],
        box_format="xyxy",
    )


class CrowdEvaluator(DatasetEvaluator):
    """Gathers detections from every process and scores them under their data set's protocol.

    It logs the table and, given a folder, saves `detections.json` (a COCO results list), `scores.json` and
    `miss_rate.png`. Results are {subset: {metric: percent}}; a further IoU's subsets are named "heavy@0.75".
    """

    def __init__(self, cfg: CfgNode, dataset_name: str, folder: PathLike | None = None) -> None:
        self.dataset_name, self.folder = dataset_name, Path(folder) if folder else None
        self.split = split_of(dataset_name)
        self.subsets, self.ious = cfg.TEST.SUBSETS, cfg.TEST.IOU_THRESHOLDS or (0.5,)
        annotations = self.split.annotations
        self.category_ids = category_ids_of(dataset_name) or list(annotations.category_ids)
        learned = [annotations.declared_classes[each] for each in self.category_ids]
        scored = set(learned)
        if len(scored) > 1 and not self.split.protocol.per_class:
            try:
                scored = set(scored_classes(annotations, None, several=False))
            except UserError:
                scored = set()
            if not scored.intersection(learned):
                raise UserError(
                    f"{dataset_name}: its protocol scores people, and no class that is learned is named so; "
                    "choose one class with DATASETS.CLASSES, or score each with DATASETS.CUSTOM.PROTOCOL voc"
                )
        self.scored_names = [annotations.class_names[index] for index in sorted(scored)]
        self.scored_ids = [each for each in self.category_ids if annotations.declared_classes[each] in scored]
        for iou in self.ious:
            # This also refuses a wrong subset or threshold.
            reasons = [result.reason for result in self.score([], iou).subsets.values()]
            if self.split.is_annotated and all(reasons):
                raise UserError(
                    f"{dataset_name} has nothing to score: {reasons[0]}; check it and TEST.SUBSETS"
                )
        self.reset()

    def reset(self) -> None:
        self.found: list[Found] = []

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Instances]]) -> None:
        for image, output in zip(inputs, outputs, strict=True):
            found = output["instances"]
            fields = {name: found.get(name) for name in ("pred_boxes", "scores", "pred_classes")}
            self.found.append((image["image_id"], Instances(found.image_size, **fields).to("cpu")))

    def score(self, found: Sequence[Found], iou: float) -> Evaluation:
        annotations = self.split.annotations
        # CrowdHuman clips to the image, whose size its annotations do not hold.
        seen = {image_id: each.image_size[::-1] for image_id, each in found}
        sizes = {place: seen.get(image_id, (1, 1)) for place, image_id in enumerate(annotations.image_ids)}
        every = to_detections(found, self.category_ids)
        assert every.category_ids is not None
        return evaluate(
            annotations.with_sizes(sizes),
            every.take(np.isin(every.category_ids, self.scored_ids)),
            self.split.protocol,
            self.subsets,
            iou=iou,
            classes=self.scored_names,
            check=False,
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
