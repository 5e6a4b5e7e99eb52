"""Chooses a setting, and measures what choosing gains on images that had no say in it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reploss.datasets.structures import Floats
from reploss.inference.nms.candidates import Candidates
from reploss.inference.nms.suppression import Kept, Setting
from reploss.metrics import Estimate, Evaluation, compare
from reploss.metrics.resampling import Resampling
from reploss.metrics.reweighting import Reweighting

FOLDS = 10
FEWEST_IMAGES = 20


@dataclass(frozen=True)
class Advice:
    """What to do about NMS."""

    verdict: Literal["change", "keep", "unclear", "too little data"]
    """"change" only if the whole interval of `change` is a gain; "keep" if no setting scores better."""
    best: Setting | None
    """The best on all images; None if none beats the detections as they are."""
    change: Estimate | None = None
    """In the score, with each fold under the setting that is best on the other folds."""
    folds: int = 0
    agreeing: int = 0
    """How many of the folds were given `best`."""
    resampled: str = ""
    """What the interval drew, in words."""


class Chooser:
    """Is shown each setting's evaluation, and keeps only its scores on all folds and on all but each one.

    Folds are runs of the units that the interval resamples, so neighbouring frames stay together.
    """

    def __init__(
        self,
        candidates: Candidates,
        as_is: Evaluation,
        metric: str,
        resamples: int,
        seed: int,
        by: str | None,
    ) -> None:
        self._candidates, self._metric, self._as_is = candidates, metric, as_is
        self._resampling = Resampling(
            as_is.images, candidates.links.annotations.sequences, by, resamples, seed
        )
        units = self._resampling.unit_of_image
        self._folds = min(FOLDS, int(units.max()) + 1)
        self._fold_of_image = units * self._folds // (units.max() + 1)
        self._losses: dict[Setting | None, Floats] = {}
        self.add(None, as_is)  # First, so that it wins a tie.

    def add(self, setting: Setting | None, evaluation: Evaluation) -> None:
        evaluation = _with_one_metric(evaluation, self._metric)
        (result,) = evaluation.subsets.values()
        reweighting = Reweighting(result, evaluation.protocol, self._resampling.unit_of_image)
        scores = [getattr(result, self._metric)]
        for fold in range(self._folds):
            others = (self._fold_of_image != fold).astype(np.int64)
            scores.append(reweighting.scores(others).get(self._metric, 0) if others.any() else 0)
        self._losses[setting] = np.array(scores) * (1 if self._metric == "mr" else -1)

    def advice(self) -> Advice:
        settings = list(self._losses)
        best, *by_fold = (settings[at] for at in np.argmin(list(self._losses.values()), axis=0))
        (result,) = self._as_is.subsets.values()
        images = np.concatenate([each.annotations.image_index[each.is_target] for each in result.matches])
        if len(np.unique(images)) < FEWEST_IMAGES or len(np.unique(self._fold_of_image[images])) < 2:
            return Advice("too little data", best)
        if best is None:
            return Advice("keep", None)
        a, b = (_with_one_metric(each, self._metric) for each in (self._as_is, self._held_out(by_fold)))
        drawn = self._resampling
        (by_metric,) = compare(a, b, drawn.resamples, drawn.seed, resample_by=drawn.by).differences.values()
        change = by_metric[self._metric]
        least_gain = -change.high if self._metric == "mr" else change.low
        return Advice(
            "change" if least_gain > 0 else "unclear" if math.isfinite(least_gain) else "too little data",
            best,
            change,
            self._folds,
            by_fold.count(best),
            drawn.describe(),
        )

    def _held_out(self, by_fold: list[Setting | None]) -> Evaluation:
        candidates, parts = self._candidates, []
        fold_of_row = self._fold_of_image[candidates.links.image_index]
        for setting in dict.fromkeys(by_fold):
            rows, scores = candidates.suppress(setting) if setting else candidates.as_is
            given = np.array([each == setting for each in by_fold])[fold_of_row[rows]]
            parts.append((rows[given], scores[given]))
        return candidates.score(Kept(*map(np.concatenate, zip(*parts, strict=True))))


def _with_one_metric(evaluation: Evaluation, metric: str) -> Evaluation:
    """Without the other scores, which would take most of the time to resample."""
    protocol, subsets = evaluation.protocol, evaluation.subsets
    if metric != "ap_coco":
        subsets = {name: replace(each, match_coco_ious=None) for name, each in subsets.items()}
    # "ap_coco" among the metrics is what makes "ap" COCO's.
    metrics = ("mr",) if metric == "mr" else protocol.metrics
    return replace(evaluation, protocol=replace(protocol, metrics=metrics), subsets=subsets)
