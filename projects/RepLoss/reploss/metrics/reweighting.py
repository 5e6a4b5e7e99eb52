"""Scores a subset as if its images were repeated, from matches that were made once."""

from typing import Any

import numpy as np

from reploss.datasets.structures import Ints
from reploss.metrics.curves import Hits, coco_ap, curve_scores
from reploss.metrics.matching import FALSE_POSITIVE, LEFT_OUT, SubsetMatches
from reploss.metrics.protocols import Protocol
from reploss.metrics.results import SubsetResult

_SKETCH_POINTS = 1000
_SKETCHED_ABOVE = 5 * _SKETCH_POINTS


class Reweighting:
    """Scores a subset exactly as if each image stood `weights` times in a row in the data set.

    Only `ap_coco` over very many hits is approximate, since its ten whole curves would take most of the time.
    The images of one unit must have one weight.
    """

    def __init__(self, result: SubsetResult, rules: Protocol, unit_of_image: Ints) -> None:
        self._rules, self._jaccard = rules, result.jaccard
        self._classes = [_Outcomes(matches) for matches in result.matches]
        self._by_iou = [
            _Sketch(matches, unit_of_image)
            if np.count_nonzero(matches.outcome >= 0) > _SKETCHED_ABOVE
            else _Outcomes(matches)
            for matches in (result.match_coco_ious() if result.match_coco_ious else ())
        ]
        # A sketch misses some peaks of precision, about as many under any weights.
        self._shortfall = result.ap_coco - self._coco_ap(np.ones_like(unit_of_image)) if result.ap_coco else 0

    def _coco_ap(self, weights: Ints) -> float:
        return coco_ap(outcomes.hits(weights, True) for outcomes in self._by_iou)

    def scores(self, weights: Ints) -> dict[str, float]:
        whole_curve = "ap" in self._rules.metrics
        scores = curve_scores(
            [outcomes.hits(weights, whole_curve) for outcomes in self._classes], self._rules
        )
        if scores and self._by_iou:
            scores["ap_coco"] = self._coco_ap(weights) + self._shortfall
        if scores and self._jaccard:
            scores["ji"] = self._jaccard.best(weights)
        return scores


class _Outcomes:
    """The hits and false positives of one class, ready to be counted under any weights.

    Detections of one image with one score form a run. Copies of the image repeat the run as a whole, which
    matters where it holds both hits and false positives.
    """

    def __init__(self, matches: SubsetMatches) -> None:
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


class _Sketch:
    """A long curve at evenly spaced points, whose counts are summed beforehand for each unit."""

    def __init__(self, matches: SubsetMatches, unit_of_image: Ints) -> None:
        from scipy.sparse import csr_array  # Slow to import.

        counted = np.flatnonzero(matches.outcome != LEFT_OUT)
        is_hit = matches.outcome[counted] >= 0
        hits, hits_above = is_hit.sum(), np.cumsum(is_hit) - is_hit
        # Each row counts the hits, or the false positives, up to a point. Point 0 is the origin.
        point = 1 + hits_above * _SKETCH_POINTS // hits
        rows, units = 2 * point + is_hit, unit_of_image[matches.ranking.image_index[counted]]
        self._image_of_unit = np.unique(unit_of_image, return_index=True)[1]
        shape = 2 * (_SKETCH_POINTS + 2), len(self._image_of_unit)
        self._counts = csr_array((np.ones(len(rows)), (rows, units)), shape)[:-2]
        target_units = unit_of_image[matches.annotations.image_index[matches.is_target]]
        self._targets = np.bincount(target_units, minlength=shape[1])

    def hits(self, weights: Ints, whole_curve: bool) -> Hits:
        """Scaled so that each hit stands for an equal share of all. That leaves precision and recall."""
        weights = weights[self._image_of_unit]
        false, hits = (self._counts @ weights).reshape(-1, 2).T.cumsum(axis=1)
        if not hits[-1]:
            return Hits(np.zeros(0, dtype=np.int64), 1, 1)
        step = hits[-1] / _SKETCH_POINTS
        above: Any = np.interp(step * np.arange(1, _SKETCH_POINTS + 1), hits, false) / step
        return Hits(above, self._targets @ weights / step, 1)
