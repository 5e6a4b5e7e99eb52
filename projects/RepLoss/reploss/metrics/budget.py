"""What each kind of error costs in MR-2, as TIDE (Bolya et al., ECCV 2020) does for AP."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reploss.datasets.structures import Ints
from reploss.metrics.diagnosis import focus
from reploss.metrics.matching import FALSE_POSITIVE, Matcher, Ranking, SubsetMatches
from reploss.metrics.overlaps import find_overlaps
from reploss.metrics.protocols import Protocol
from reploss.metrics.results import Evaluation
from reploss.metrics.targets import CROWD_IOU

ERROR_KINDS = ("background", "duplicate", "loose", "crowd", "never_found")


@dataclass(frozen=True)
class Cost:
    """What one kind of error costs."""

    count: int
    """At any score."""
    mr_without: float
    gain: float
    """In points of MR-2. The kinds' gains do not add up to the score."""
    collapses: bool
    """One miss rate of 0 makes `mr_without` 0 although errors remain, so the gain overstates."""


@dataclass(frozen=True)
class ErrorBudget:
    """One subset's MR-2, and what would remain of it without each kind of error."""

    subset: str
    mr: float
    costs: dict[str, Cost]
    """By `ERROR_KINDS`."""
    largest: str | None
    """The costliest kind, if any costs anything. An MR-2 of 0 is ranked as if half a target were missed."""

    def to_dict(self) -> dict[str, Any]:
        costs = {kind: dict(vars(cost)) for kind, cost in self.costs.items()}
        return {"mr": self.mr, "largest": self.largest, "costs": costs}


def error_budget(evaluation: Evaluation, subset: str | None = None) -> ErrorBudget:
    """Score a subset again without each kind of error in turn. By default it is the first with targets.

    A false positive has IoU 0.1 or more with no annotation of any kind ("background"), with one
    ("duplicate" if that is a target which a surer detection hit first, else "loose"), or with more
    ("crowd"). Those of one kind are deleted. Targets that nothing hits ("never_found") cease to be targets.
    """
    evaluation, subset = focus(evaluation, subset)
    matches, rules = evaluation.subsets[subset].matches[0], evaluation.protocol
    hits, kinds = matches.hits, _false_positive_kinds(matches, rules, evaluation.iou)
    found = len(hits.false_positives)
    counts = [*np.bincount(kinds, minlength=4).tolist(), hits.targets - found]
    # A false positive claims no target, so deleting it leaves every other match as it is.
    without = [
        replace(hits, false_positives=np.append(0, np.cumsum(kinds != kind))[hits.false_positives])
        for kind in range(4)
    ]
    without.append(replace(hits, targets=found))
    mr = hits.log_average_miss_rate(rules)
    costs, cushioned = {}, {}
    for kind, count, rest in zip(ERROR_KINDS, counts, without, strict=True):
        left = rest.log_average_miss_rate(rules) if rest.targets else 0.0
        costs[kind] = Cost(count, left, mr - left, left == 0 < mr and bool(rest.false_positives.any()))
        if left < mr:
            doubled = replace(
                rest, false_positives=rest.false_positives.repeat(2), targets=2 * rest.targets + 1
            )
            cushioned[kind] = left or doubled.log_average_miss_rate(rules)
    return ErrorBudget(subset, mr, costs, min(cushioned, key=cushioned.__getitem__, default=None))


def _false_positive_kinds(matches: SubsetMatches, rules: Protocol, iou: float) -> Ints:
    """[F] Index into `ERROR_KINDS`, by falling score."""
    annotations, ranking, is_false = matches.annotations, matches.ranking, matches.outcome == FALSE_POSITIVE
    false = Ranking(ranking.image_index[is_false], ranking.boxes[is_false], ranking.scores[is_false])
    pairs = find_overlaps(
        false.image_index, false.boxes, annotations.image_index, annotations.boxes, CROWD_IOU
    )
    touched = np.bincount(pairs.box[pairs.iou >= CROWD_IOU], minlength=len(false.scores))
    # The matcher says which could have hit, since a protocol may reshape or clip the targets.
    targets = annotations.take(matches.is_target)
    already_scaled = replace(rules, detection_height_scale=1, metrics=("mr",))
    could_hit = Matcher(targets, targets.classes[0], false, already_scaled, iou).candidates.box
    fits = np.bincount(could_hit, minlength=len(touched)) > 0
    return np.select([touched > 1, fits, touched == 1], [3, 1, 2], 0)
