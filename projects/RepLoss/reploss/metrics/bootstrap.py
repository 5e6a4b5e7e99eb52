"""Intervals from resampling images. Detections are matched once, and each resample reweights the matches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Floats, Ints
from reploss.errors import UserError
from reploss.metrics.curves import Hits, curve_scores
from reploss.metrics.matching import FALSE_POSITIVE, LEFT_OUT, Matches
from reploss.metrics.protocols import Protocol
from reploss.metrics.results import Evaluation, SubsetResult

MAX_RESAMPLES = 100_000

Samples = dict[str, dict[str, Floats]]
"""By subset and metric, the score of each resample; NaN where a resample has no targets."""


@dataclass(frozen=True)
class Estimate:
    """A score or a difference in percentage points, with its 95% percentile interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, samples: Floats) -> "Estimate":
        known = samples[~np.isnan(samples)]
        low, high = np.percentile(known, [2.5, 97.5]).tolist()
        return cls(value, low, high)

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def format(self, sign: str = "") -> str:
        return f"{self.value:{sign}.2f} [{self.low:{sign}.2f}, {self.high:{sign}.2f}]"


def draw_weights(images: int, resamples: int, seed: int) -> Iterator[Ints]:
    """For each resample, how often each image is drawn."""
    generator = np.random.default_rng(seed)
    for _ in range(resamples):
        yield np.bincount(generator.integers(images, size=images), minlength=images)


def resample(evaluations: Sequence[Evaluation], resamples: int = 1000, seed: int = 0) -> list[Samples]:
    """Score every evaluation on the same resamples of their images, with a progress bar if that is slow."""
    from tqdm import tqdm  # Scoring imports this package and should not wait for it.

    if not 20 <= resamples <= MAX_RESAMPLES or seed < 0:
        raise UserError(f"resamples must be from 20 to {MAX_RESAMPLES:,}, and the seed not negative")
    samples: list[Samples] = [{} for _ in evaluations]
    jobs = []
    for evaluation, by_subset in zip(evaluations, samples, strict=True):
        for name, result in evaluation.subsets.items():
            if result.targets:
                by_subset[name] = {
                    metric: np.full(resamples, np.nan) for metric in evaluation.protocol.metrics
                }
                jobs.append((Reweighting(result, evaluation.protocol), by_subset[name]))
    draws = draw_weights(evaluations[0].images, resamples, seed)
    for number, weights in enumerate(
        tqdm(draws, "Resampling", resamples, leave=False, delay=2, disable=None)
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

    def scores(self, weights: Ints) -> dict[str, float]:
        whole_curve = "ap" in self._rules.metrics
        scores = curve_scores(
            [outcomes.hits(weights, whole_curve) for outcomes in self._classes], self._rules
        )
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
        images, length = len(weights), len(self._false_images)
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
