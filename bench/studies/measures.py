"""What the ablation measures on one checkpoint: its scores, and the mechanism that should move them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.structures import Boxes, pairwise_iou

from reploss.datasets import Annotations
from reploss.engine import register_datasets
from reploss.engine.evaluator import CrowdEvaluator, Found
from reploss.inference.nms import Setting
from reploss.inference.nms.checkpoints import run_checkpoint
from reploss.metrics import Evaluation, diagnose, error_budget
from reploss.metrics.bootstrap import Bootstrap
from reploss.metrics.results import METRIC_TITLES
from reploss_kernels import repulsion_loss

NMS_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
AT_NMS = "at NMS "
CONFIDENT, POSITIVE_IOU = 0.5, 0.5
RESAMPLES = 300


class Measured(NamedTuple):
    measures: dict[str, float]
    resampled: list[list[float]]
    """[thresholds, resamples] How the first score moves with the choice of scenes."""


def neighbour_iog(found: Sequence[Found], annotations: Annotations, category_ids: Sequence[int]) -> float:
    """The mean share, in percent, of its neighbour that a confident box on a person covers."""
    slices = dict(zip(annotations.image_ids, annotations.box_slices(), strict=True))
    truth = torch.tensor(annotations.boxes).float()
    truth[:, 2:] += truth[:, :2]
    categories, usable = torch.tensor(annotations.category_ids)[annotations.classes], ~annotations.ignore
    total, count = 0.0, 0
    for image_id, candidates in found:
        rows = torch.arange(len(truth))[slices[image_id]][usable[slices[image_id]]]
        boxes = candidates[candidates.scores >= CONFIDENT]
        if len(rows) and len(boxes):
            same_class = torch.tensor(category_ids)[boxes.pred_classes, None] == categories[rows]
            iou, target = (pairwise_iou(boxes.pred_boxes, Boxes(truth[rows])) * same_class).max(1)
            target[iou < POSITIVE_IOU] = -1
            # At sigma = 0, RepGT is the positives' mean IoG.
            mean, _ = repulsion_loss(
                boxes.pred_boxes.tensor, truth[rows], target, gt_classes=categories[rows], sigma_gt=0
            )
            positives = int((target >= 0).sum())
            total, count = total + float(mean) * positives, count + positives
    return 100 * total / count if count else float("nan")


def _scores(evaluation: Evaluation) -> dict[str, float]:
    return {
        f"{name} {METRIC_TITLES[metric]}": getattr(result, metric)
        for name, result in evaluation.subsets.items()
        for metric in evaluation.protocol.metrics
        if not result.reason
    }


def _crowd_share(evaluation: Evaluation) -> float:
    """Of the first subset's false positives at 0.1 an image, the percentage on two or more people."""
    matches = next(iter(evaluation.subsets.values())).matches
    counts = [diagnose(each, evaluation.protocol).to_dict()["false_positives"] for each in matches]
    total = sum(each["total"] for each in counts)
    return 100 * sum(each["crowd"] for each in counts) / total if total else float("nan")


def _budget(evaluation: Evaluation) -> dict[str, float]:
    if "mr" not in evaluation.protocol.metrics:
        return {}
    return {f"cost of {kind}": cost.gain for kind, cost in error_budget(evaluation).costs.items()}


def _resampled(evaluations: list[Evaluation]) -> list[list[float]]:
    """Each one's first score less its mean, on resamples that every run shares, widened if they are few."""
    bootstrap = Bootstrap(evaluations, RESAMPLES)
    subset, metrics = next(iter(bootstrap.samples[0].items()))
    scores = np.array([samples[subset][next(iter(metrics))] for samples in bootstrap.samples])
    return ((scores - np.nanmean(scores, axis=1, keepdims=True)) * bootstrap.widening[subset]).tolist()


def measure(predictor: Any, dataset: str) -> Measured:
    """Runs the detector once. The first score is the one that is followed over NMS thresholds."""
    register_datasets(predictor.cfg, (dataset,))
    evaluator = CrowdEvaluator(predictor.cfg, dataset)
    candidates, before_nms = run_checkpoint(predictor, evaluator)
    evaluation = candidates.score(candidates.as_is)
    scores = _scores(evaluation)
    candidates = replace(candidates, subsets=[next(iter(evaluation.subsets))])
    settings = [Setting(predictor.suppression.method, threshold) for threshold in NMS_THRESHOLDS]
    evaluations = [candidates.score(candidates.suppress(each)) for each in settings]
    swept = [_scores(each)[next(iter(scores))] for each in evaluations]
    measures = {
        **scores,
        "neighbour IoG": neighbour_iog(before_nms, evaluator.split.annotations, evaluator.category_ids),
        "crowd FP share": _crowd_share(evaluation),
        "NMS spread": max(swept) - min(swept),
        **_budget(evaluation),
        **{f"{AT_NMS}{threshold}": score for threshold, score in zip(NMS_THRESHOLDS, swept, strict=True)},
    }
    return Measured(measures, _resampled(evaluations))
