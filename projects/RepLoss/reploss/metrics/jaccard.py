"""CrowdHuman's Jaccard index (JI), which scores the detections above a threshold as a set."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from reploss.datasets.structures import Bools, Floats, Ints
from reploss.errors import UserError
from reploss.metrics.matching import Matcher
from reploss.metrics.overlaps import Overlaps
from reploss.metrics.protocols import Subset

SCORE_THRESHOLDS = 0.1 * np.arange(10)
MAX_ASSIGNMENT_CELLS = 10_000_000


@dataclass(frozen=True, eq=False)
class Jaccard:
    """Each image's index at each score threshold."""

    ratios: Floats
    """[10, I]"""
    counted: Floats
    """[10, I] 1 where the image has detections or targets."""

    def best(self, weights: Floats | Ints | None = None) -> float:
        """JI in percent at the best threshold, with each image counted `weights` times."""
        weights = np.ones(self.ratios.shape[1]) if weights is None else weights
        return float(100 * np.max(self.ratios @ weights / np.maximum(self.counted @ weights, 1)))


def jaccard(matcher: Matcher, subset: Subset, is_target: Bools) -> Jaccard:
    ranking, annotations = matcher.ranking, matcher.annotations
    right_size = ~matcher.wrong_size(subset)
    pairs = matcher.candidates
    pairs = pairs.take(is_target[pairs.other] & right_size[pairs.box] & (ranking.scores[pairs.box] > 0))
    # Unless it is matched, a box that an ignored one covers is left out.
    always_counts = right_size.copy()
    always_counts[matcher.covers.box[~is_target[matcher.covers.other]]] = False
    covers = matcher.covers_among_annotations()
    target_always_counts = is_target.copy()
    target_always_counts[covers.box[~is_target[covers.other]]] = False

    def per_image(image_index: Ints) -> Ints:
        return np.bincount(image_index, minlength=annotations.num_images)

    limits = np.searchsorted(-ranking.scores, -SCORE_THRESHOLDS)
    chosen = _best_matchings(pairs, ranking.image_index[pairs.box], limits)
    ratios, counted = [], []
    for limit, rows in zip(limits, chosen, strict=True):
        detections, targets = always_counts.copy(), target_always_counts.copy()
        detections[pairs.box[rows]] = targets[pairs.other[rows]] = True
        matched = per_image(ranking.image_index[pairs.box[rows]])
        total = per_image(ranking.image_index[:limit][detections[:limit]])
        total += per_image(annotations.image_index[targets])
        ratios.append(matched / (total - matched + 1e-6))
        counted.append(total > 0)
    return Jaccard(np.array(ratios), np.array(counted, dtype=np.float64))


def _best_matchings(pairs: Overlaps, image_index: Ints, limits: Ints) -> list[Ints]:
    """For each limit on the detections' rank, the pairs that form the matching of greatest total IoU."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and only this protocol needs it.

    alone = (np.bincount(pairs.box)[pairs.box] == 1) & (np.bincount(pairs.other)[pairs.other] == 1)
    chosen = [[np.flatnonzero(alone & (pairs.box < limit))] for limit in limits]
    for rows in _by_image(np.flatnonzero(~alone), image_index):
        ranks, row = np.unique(pairs.box[rows], return_inverse=True)
        targets, column = np.unique(pairs.other[rows], return_inverse=True)
        if len(ranks) * len(targets) > MAX_ASSIGNMENT_CELLS:
            raise UserError(
                f"JI cannot match {len(ranks):,} detections to {len(targets):,} targets in one image; "
                f"their product is limited to {MAX_ASSIGNMENT_CELLS:,}"
            )
        ious, pair_at = np.zeros((len(ranks), len(targets))), np.full((len(ranks), len(targets)), -1)
        ious[row, column], pair_at[row, column] = pairs.iou[rows], rows
        solved: dict[int, Ints] = {}
        for matchings, count in zip(chosen, ranks.searchsorted(limits).tolist(), strict=True):
            if count not in solved:
                solved[count] = pair_at[linear_sum_assignment(ious[:count], maximize=True)]
            matchings.append(solved[count])
    return [rows[rows >= 0] for rows in map(np.concatenate, chosen)]


def _by_image(rows: Ints, image_index: Ints) -> Iterator[Ints]:
    rows = rows[np.argsort(image_index[rows], kind="stable")]
    bounds = np.flatnonzero(np.diff(image_index[rows], prepend=-1, append=-1)).tolist()
    return (rows[start:end] for start, end in pairwise(bounds))
