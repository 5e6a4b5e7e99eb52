"""Intervals from resampling. Detections are matched once, and each resample reweights the matches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Floats, Ints
from reploss.metrics.curves import Hits, coco_ap, curve_scores
from reploss.metrics.matching import FALSE_POSITIVE, LEFT_OUT, Matches
from reploss.metrics.protocols import Protocol
from reploss.metrics.resampling import Resampling
from reploss.metrics.results import Evaluation, SubsetResult

NO_BOUND = (
    "? marks a bound that the data cannot give: too few images or videos hold the targets, or MR-2 collapses "
    "to 0 in resamples that miss nobody at one of its nine points."
)
_TAIL = 0.025

Samples = dict[str, dict[str, Floats]]
"""By subset and metric, the score of each resample; NaN where a resample has no targets."""


@dataclass(frozen=True)
class Estimate:
    """A score or a difference in percentage points, with its 95% interval.

    A bound that the data cannot give is infinite.
    """

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    @property
    def interval(self) -> list[float | None]:
        """The bounds for JSON, where an infinite one is None."""
        return [bound if math.isfinite(bound) else None for bound in (self.low, self.high)]

    def format(self, sign: str = "") -> str:
        return f"{self.value:{sign}.2f} {format_interval(self.interval, sign)}"


def format_interval(interval: Sequence[float | None], sign: str = "") -> str:
    return f"[{', '.join('?' if bound is None else f'{bound:{sign}.2f}' for bound in interval)}]"


Estimates = dict[str, dict[str, Estimate]]
"""By subset and metric. Subsets without targets are absent."""


class Bootstrap:
    """Scores evaluations of the same annotations on the same resamples. They go by their positions."""

    def __init__(
        self, evaluations: Sequence[Evaluation], resamples: int = 1000, seed: int = 0, by: str | None = None
    ) -> None:
        first = evaluations[0]
        matches = {name: result.matches for name, result in first.subsets.items() if result.targets}
        sequences = next((each[0].annotations.sequences for each in matches.values()), None)
        self.resampling = Resampling(first.images, sequences, by, resamples, seed)
        self.samples = resample(evaluations, self.resampling)
        self._evaluations = evaluations
        self._widening = {
            name: self.resampling.widening(
                np.concatenate([each.annotations.image_index[each.is_target] for each in classes])
            )
            for name, classes in matches.items()
        }

    def scores(self, position: int) -> Estimates:
        return {
            subset: {metric: self._score(position, subset, metric) for metric in metrics}
            for subset, metrics in self.samples[position].items()
        }

    def differences(self, a: int, b: int) -> Estimates:
        """B minus A."""
        return {
            subset: {metric: self._difference(a, b, subset, metric) for metric in metrics}
            for subset, metrics in self.samples[a].items()
        }

    def _score(self, position: int, subset: str, metric: str) -> Estimate:
        value, samples = self._value(position, subset, metric), self.samples[position][subset][metric]
        low, high = _bounds(value, samples, self._widening[subset])
        collapsed = self._collapsed(position, subset, metric)
        return Estimate(
            value,
            -math.inf if collapsed >= _TAIL or (metric == "mr" and low <= 0) else _within(low, 0, 100),
            math.inf if collapsed >= 0.5 else _within(high, 0, 100),
        )

    def _difference(self, a: int, b: int, subset: str, metric: str) -> Estimate:
        value = self._value(b, subset, metric) - self._value(a, subset, metric)
        samples = self.samples[b][subset][metric] - self.samples[a][subset][metric]
        low, high = _bounds(value, samples, self._widening[subset])
        return Estimate(
            value,
            -math.inf if self._collapsed(b, subset, metric) >= _TAIL else _within(low, -100, 100),
            math.inf if self._collapsed(a, subset, metric) >= _TAIL else _within(high, -100, 100),
        )

    def _value(self, position: int, subset: str, metric: str) -> float:
        return getattr(self._evaluations[position].subsets[subset], metric)

    def _collapsed(self, position: int, subset: str, metric: str) -> float:
        """The share of resamples whose MR-2 is 0, as one zero among its nine miss rates makes it."""
        samples = self.samples[position][subset][metric]
        return np.sum(samples == 0) / max(np.isfinite(samples).sum(), 1) if metric == "mr" else 0


def _bounds(value: float, samples: Floats, widening: float) -> tuple[float, float]:
    known = samples[~np.isnan(samples)]
    if math.isinf(widening) or not len(known):
        return -math.inf, math.inf
    low, high = np.quantile(known, [_TAIL, 1 - _TAIL]).tolist()
    extra = (widening - 1) * (high - low) / 2
    return min(low - extra, value), max(high + extra, value)


def _within(bound: float, lowest: float, highest: float) -> float:
    return float(np.clip(bound, lowest, highest)) if math.isfinite(bound) else bound


def resample(evaluations: Sequence[Evaluation], resampling: Resampling) -> list[Samples]:
    """Score every evaluation on the same resamples, with a progress bar if that is slow."""
    from tqdm import tqdm  # Scoring imports this package and should not wait for it.

    resamples = resampling.resamples
    samples: list[Samples] = [{} for _ in evaluations]
    jobs = []
    for evaluation, by_subset in zip(evaluations, samples, strict=True):
        for name, result in evaluation.subsets.items():
            if result.targets:
                by_subset[name] = {
                    metric: np.full(resamples, np.nan) for metric in evaluation.protocol.metrics
                }
                jobs.append((Reweighting(result, evaluation.protocol), by_subset[name]))
    for number, weights in enumerate(
        tqdm(resampling.weights(), "Resampling", resamples, leave=False, delay=2, disable=None)
    ):
        for reweighting, by_metric in jobs:
            for metric, score in reweighting.scores(weights).items():
                by_metric[metric][number] = score
    return samples


class Reweighting:
    """Scores a subset exactly as if each image stood `weights` times in a row in the data set."""

    def __init__(self, result: SubsetResult, rules: Protocol) -> None:
        self._rules, self._jaccard = rules, result.jaccard
        self._classes = [_Outcomes(matches) for matches in result.matches]
        self._by_iou = list(map(_Outcomes, result.match_coco_ious())) if result.match_coco_ious else []

    def scores(self, weights: Ints) -> dict[str, float]:
        whole_curve = "ap" in self._rules.metrics
        scores = curve_scores(
            [outcomes.hits(weights, whole_curve) for outcomes in self._classes], self._rules
        )
        if scores and self._by_iou:
            scores["ap_coco"] = coco_ap(outcomes.hits(weights, True) for outcomes in self._by_iou)
        if scores and self._jaccard:
            scores["ji"] = self._jaccard.best(weights)
        return scores


class _Outcomes:
    """The hits and false positives of one class, ready to be counted under any weights.

    Detections of one image with one score form a run. Copies of the image repeat the run as a whole, which
    matters where it holds both hits and false positives.
    """

    def __init__(self, matches: Matches) -> None:
        counted = np.flatnonzero(matches.outcome != LEFT_OUT)
        images, scores = matches.ranking.image_index[counted], matches.ranking.scores[counted]
        is_false = matches.outcome[counted] == FALSE_POSITIVE
        starts_run = (np.diff(images, prepend=-1) != 0) | (np.diff(scores, prepend=np.inf) != 0)
        false_before = np.append(0, np.cumsum(is_false))
        run_bounds = false_before[np.append(np.flatnonzero(starts_run), len(counted))]
        hits = np.flatnonzero(~is_false)
        run = (np.cumsum(starts_run) - 1)[hits]
        self._hit_images = images[hits]
        self._above_run = run_bounds[run]
        self._above_in_run = false_before[hits] - self._above_run
        self._in_run = run_bounds[run + 1] - self._above_run
        self._mixed = np.flatnonzero(self._in_run)
        self._false_images = images[is_false][: self._above_run.max(initial=0)]
        annotations = matches.annotations
        self._targets = np.bincount(
            annotations.image_index[matches.is_target], minlength=annotations.num_images
        )

    def hits(self, weights: Ints, whole_curve: bool) -> Hits:
        images, length = int(weights.sum()), len(self._false_images)
        # MR-2 reads nothing past one false positive an image, so the head of the ranking nearly always does.
        head = length if whole_curve else min(length, 2 * images)
        totals = np.zeros(head + 1, dtype=np.int64)
        weights.take(self._false_images[:head]).cumsum(out=totals[1:])
        if head < length and totals[-1] <= images:
            return self.hits(weights, whole_curve=True)
        count = self._above_run.searchsorted(head, "right")
        copies = weights.take(self._hit_images[:count])
        above = totals.take(self._above_run[:count]).repeat(copies)
        if len(self._mixed):
            self._order_within_runs(above, copies)
        return Hits(above, int(self._targets @ weights), images)

    def _order_within_runs(self, above: Ints, copies: Ints) -> None:
        """Add, to each copy of a hit, the false positives that rank above it in its own repeated run."""
        mixed = self._mixed[self._mixed < len(copies)]
        repeats = copies[mixed]
        hit = mixed.repeat(repeats)
        copy_number = np.arange(len(hit)) - (repeats.cumsum() - repeats).repeat(repeats)
        first_copy = copies.cumsum()[hit] - copies[hit]
        above[first_copy + copy_number] += self._above_in_run[hit] + copy_number * self._in_run[hit]
        above.sort(kind="stable")
