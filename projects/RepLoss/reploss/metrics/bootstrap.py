"""Intervals from resampling. Detections are matched once, and each resample reweights the matches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Floats
from reploss.metrics.resampling import Resampling
from reploss.metrics.results import Evaluation
from reploss.metrics.reweighting import Reweighting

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
        self.widening = {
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
        low, high = _bounds(value, samples, self.widening[subset])
        collapsed = self._collapsed(position, subset, metric)
        return Estimate(
            value,
            -math.inf if collapsed >= _TAIL or (metric == "mr" and low <= 0) else _within(low, 0, 100),
            math.inf if collapsed >= 0.5 else _within(high, 0, 100),
        )

    def _difference(self, a: int, b: int, subset: str, metric: str) -> Estimate:
        value = self._value(b, subset, metric) - self._value(a, subset, metric)
        samples = self.samples[b][subset][metric] - self.samples[a][subset][metric]
        low, high = _bounds(value, samples, self.widening[subset])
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
                reweighting = Reweighting(result, evaluation.protocol, resampling.unit_of_image)
                jobs.append((reweighting, by_subset[name]))
    first_drawn: dict[int, int] = {}  # A few videos give the same resample again and again.
    draws = tqdm(resampling.weights(), "Resampling", resamples, leave=False, delay=2, disable=None)
    for number, weights in enumerate(draws):
        first = first_drawn.setdefault(hash(weights.tobytes()), number)
        for reweighting, by_metric in jobs:
            scores = reweighting.scores(weights) if first == number else {}
            for metric, values in by_metric.items():
                values[number] = scores.get(metric, values[first])
    return samples
