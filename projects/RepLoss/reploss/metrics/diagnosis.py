"""Sorts misses and false positives by their cause, as the first half of the RepLoss paper does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from reploss.datasets.structures import Annotations, Bools, Floats, Ints
from reploss.errors import UserError
from reploss.metrics.matching import FALSE_POSITIVE, SubsetMatches
from reploss.metrics.overlaps import find_overlaps, highest_neighbour_iou
from reploss.metrics.protocols import Protocol
from reploss.metrics.results import Evaluation
from reploss.metrics.targets import CROWD_IOU, in_crowd

OCCLUDED_BELOW = 0.9
TARGET_KINDS = ("crowd-occluded", "otherwise occluded", "bare")
TARGET_KINDS_WITHOUT_VISIBILITY = ("in a crowd", "alone")
FALSE_POSITIVE_KINDS = ("background", "localisation", "crowd")


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """One detector's errors on the T targets of one subset, with its F false positives by falling score."""

    matches: SubsetMatches
    target_kinds: tuple[str, ...]
    targets: Ints
    """[T] Index into the annotations."""
    target_kind: Ints
    """[T] Index into `target_kinds`."""
    found_at: Floats
    """[T] The score of the detection that hit it, or -inf."""
    found_after: Floats
    """[T] How many false positives rank above that detection, or inf."""
    false_positives: Ints
    """[F] Index into the ranking."""
    false_positive_kind: Ints
    """[F] Index into `FALSE_POSITIVE_KINDS`."""
    fppi: float
    threshold: float | None
    """The lowest score that stays within `fppi`; None if none does."""

    @property
    def false_positive_scores(self) -> Floats:
        return self.matches.ranking.scores[self.false_positives]

    def kept(self, scores: Floats) -> Bools:
        """Which scores reach the threshold."""
        return scores >= (np.inf if self.threshold is None else self.threshold)

    @property
    def missed(self) -> Bools:
        """[T] Missed at the threshold."""
        return ~self.kept(self.found_at)

    def to_dict(self) -> dict[str, Any]:
        """The counts at the threshold."""
        made = self.false_positive_kind[self.kept(self.false_positive_scores)]
        return {
            "score_threshold": self.threshold,
            "fppi": len(made) / self.matches.annotations.num_images,
            "miss_rate": float(100 * self.missed.mean()),
            "targets": _split(self.target_kind, self.target_kinds),
            "misses": _split(self.target_kind[self.missed], self.target_kinds),
            "false_positives": _split(made, FALSE_POSITIVE_KINDS),
        }


def _split(kinds: Ints, names: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(kinds, minlength=len(names)).tolist()
    return {"total": len(kinds), **dict(zip(names, counts, strict=True))}


def diagnose(matches: SubsetMatches, rules: Protocol, fppi: float = 0.1) -> Diagnosis:
    """Classify the targets and false positives of one entry of `SubsetResult.matches`.

    A target is occluded below 0.9 visibility, and crowd-occluded if it also has IoU >= 0.1 with another
    annotation. A false positive has IoU >= 0.1 with no person (background), with one (localisation) or with
    more (crowd).
    """
    if not 0 <= fppi < np.inf:
        raise UserError(f"the FPPI must be 0 or more, not {fppi}")
    annotations, ranking = matches.annotations, matches.ranking
    targets = np.flatnonzero(matches.is_target)
    crowded, visibility = in_crowd(annotations, rules)[targets], annotations.visibility[targets]
    target_kinds: tuple[str, ...] = TARGET_KINDS_WITHOUT_VISIBILITY
    target_kind = np.where(crowded, 0, 1)
    if not np.isnan(visibility).any():
        target_kinds, target_kind = TARGET_KINDS, np.where(visibility < OCCLUDED_BELOW, target_kind, 2)

    hits = np.flatnonzero(matches.outcome >= 0)
    found_at, found_after = np.full(len(annotations.boxes), -np.inf), np.full(len(annotations.boxes), np.inf)
    found_at[matches.outcome[hits]] = ranking.scores[hits]
    found_after[matches.outcome[hits]] = matches.hits.false_positives

    false_positives = np.flatnonzero(matches.outcome == FALSE_POSITIVE)
    people = annotations.take(~annotations.ignore)
    images, boxes = ranking.image_index[false_positives], ranking.boxes[false_positives]
    pairs = find_overlaps(images, boxes, people.image_index, people.boxes, CROWD_IOU)
    touched = np.bincount(pairs.box[pairs.iou >= CROWD_IOU], minlength=len(false_positives))
    return Diagnosis(
        matches,
        target_kinds,
        targets,
        target_kind,
        found_at[targets],
        found_after[targets],
        false_positives,
        np.minimum(touched, 2),
        fppi,
        matches.curve.threshold_for(fppi),
    )


def overlap_shares(annotations: Annotations, thresholds: Sequence[float] = (0.1, 0.3)) -> list[float]:
    """The percentage of people who overlap another of their class above each IoU, ignored boxes aside."""
    people = annotations.take(~annotations.ignore)
    groups = people.image_index * len(people.class_names) + people.classes
    highest = highest_neighbour_iou(groups, people.boxes, min(thresholds))
    return [100 * np.count_nonzero(highest > threshold) / max(len(highest), 1) for threshold in thresholds]


def nms_shares(
    annotations: Annotations, thresholds: Sequence[float] = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
) -> dict[float, float]:
    """By IoU threshold, the percentage of true boxes that NMS would delete if a detector returned just them.

    Ignored boxes are left aside. The more visible person is taken as the surer, and then the taller.
    """
    if not len(thresholds) or not all(0 < threshold <= 1 for threshold in thresholds):
        raise UserError(f"NMS thresholds must be above 0 and at most 1, not {list(thresholds)}")
    people = annotations.take(~annotations.ignore)
    order = np.lexsort((-people.boxes[:, 3], -np.fmin(people.visibility, 1)))
    groups, boxes = (
        (people.image_index * len(people.class_names) + people.classes)[order],
        people.boxes[order],
    )
    pairs = find_overlaps(groups, boxes, groups, boxes, min(thresholds))
    pairs = pairs.take(pairs.other < pairs.box)
    shares = {}
    for threshold in thresholds:
        close = pairs.take(pairs.iou > threshold)
        deleted = np.zeros(len(boxes), dtype=bool)
        for start, end in pairwise(np.flatnonzero(np.diff(close.other, prepend=-1, append=-1)).tolist()):
            if not deleted[close.other[start]]:
                deleted[close.box[start:end]] = True
        shares[threshold] = 100 * int(deleted.sum()) / max(len(boxes), 1)
    return shares


def focus(evaluation: Evaluation, subset: str | None = None) -> tuple[Evaluation, str]:
    """The evaluation cut to one class, and the subset to analyse: by default the first with targets.

    Of several classes it keeps `person`, or else the first with targets.
    """
    usable = [name for name, result in evaluation.subsets.items() if result.targets]
    if not usable:
        raise UserError(f"nothing to report on; {'; '.join(evaluation.notes())}")
    subset = usable[0] if subset is None else subset
    if subset not in usable:
        raise UserError(f"{subset!r} is not a scored subset with targets; choose from {', '.join(usable)}")
    class_ap = evaluation.subsets[subset].class_ap
    if len(class_ap) < 2:
        return evaluation, subset
    with_targets = [name for name, ap in class_ap.items() if ap is not None]
    position = list(class_ap).index("person" if "person" in with_targets else with_targets[0])
    subsets = {}
    for name, result in evaluation.subsets.items():
        matches = result.matches[position : position + 1]
        targets = sum(int(each.is_target.sum()) for each in matches)
        subsets[name] = replace(result, matches=matches, targets=targets, class_ap={})
    return replace(evaluation, subsets=subsets), subset
