"""The one matcher: decides for each detection whether it is a hit, a false positive or left out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from reploss.datasets.arrays import run_starts, stable_order
from reploss.datasets.structures import Annotations, Bools, Floats, Ints
from reploss.metrics.curves import COCO_IOUS, Curve, Hits
from reploss.metrics.linking import boxes_of_class
from reploss.metrics.overlaps import Overlaps, find_overlaps
from reploss.metrics.protocols import Protocol, Subset
from reploss.metrics.targets import select_targets

FALSE_POSITIVE, LEFT_OUT = -1, -2
_HEIGHT_SLACK = 1.25


@dataclass(frozen=True, eq=False)
class Ranking:
    """Detections by falling score, ties by image and then in input order."""

    image_index: Ints
    boxes: Floats
    scores: Floats

    @classmethod
    def of(cls, image_index: Ints, boxes: Floats, scores: Floats, wanted: Bools) -> "Ranking":
        rows = np.flatnonzero(wanted)
        images = image_index[rows]
        if (images[1:] < images[:-1]).any():
            rows = rows[stable_order(images)]
        rows = rows[stable_order(-scores[rows])]
        return cls(image_index[rows], boxes.take(rows, axis=0), scores[rows])

    def capped(self, limit: int | None) -> "Ranking":
        """The best `limit` detections of each image."""
        if limit is None or (counts := np.bincount(self.image_index, minlength=1)).max() <= limit:
            return self
        by_image = stable_order(self.image_index)
        place_in_image = np.arange(len(by_image)) - np.repeat(np.cumsum(counts) - counts, counts)
        rows = np.sort(by_image[place_in_image < limit])
        return Ranking(self.image_index[rows], self.boxes[rows], self.scores[rows])


@dataclass(frozen=True, eq=False)
class SubsetMatches:
    """The outcome of matching one class in one subset."""

    annotations: Annotations
    ranking: Ranking
    is_target: Bools
    """[N] For each annotation."""
    outcome: Ints
    """[D] For each ranked detection: the annotation that it hit, `FALSE_POSITIVE` or `LEFT_OUT`."""

    @property
    def hits(self) -> Hits:
        false_so_far = np.cumsum(self.outcome == FALSE_POSITIVE, dtype=np.int32)  # 64 bits take far longer.
        above = false_so_far.compress(self.outcome >= 0).astype(np.int64)
        return Hits(above, int(np.count_nonzero(self.is_target)), self.annotations.num_images)

    @property
    def curve(self) -> Curve:
        counted = np.flatnonzero(self.outcome != LEFT_OUT)
        return Curve(
            self.ranking.scores[counted],
            self.outcome[counted] >= 0,
            int(self.is_target.sum()),
            self.annotations.num_images,
        )


class Matcher:
    """Measures the overlaps of one class once, and then matches any number of subsets."""

    def __init__(
        self, annotations: Annotations, class_index: int, ranking: Ranking, rules: Protocol, iou: float
    ) -> None:
        self.rules, self.iou = rules, iou
        self._lowest_iou = min(iou, COCO_IOUS[0]) if "ap_coco" in rules.metrics else iou
        self.annotations = annotations = boxes_of_class(annotations, class_index)
        ranking = ranking.capped(rules.max_detections)
        boxes, truth = _scaled(ranking.boxes, rules.detection_height_scale), annotations.boxes
        boxes = _reshaped(boxes, rules.detection_aspect)
        if rules.clips_boxes:
            annotations.require_sizes(ranking.image_index, "this protocol clips boxes to their image")
            boxes = _clipped(boxes, ranking.image_index, annotations)
            truth = _clipped(truth, annotations.image_index, annotations)
        self.ranking = replace(ranking, boxes=boxes)
        self._truth, self._heights = truth, np.ascontiguousarray(boxes[:, 3])
        pairs = self._overlaps(ranking.image_index, boxes, truth)
        self.covers = self._reaching(pairs, pairs.covered)
        """Detections, and the annotations that would excuse them if ignored."""
        if rules.target_aspect is not None:
            pairs = self._overlaps(ranking.image_index, boxes, _reshaped(truth, rules.target_aspect))
        self.candidates = _by_preference(self._reaching(pairs, pairs.iou), rules.later_wins_tie)
        """Detections, and the annotations that they could hit."""

    def _overlaps(self, image_index: Ints, boxes: Floats, truth: Floats) -> Overlaps:
        epsilon = 1e-6 if self.rules.strict_overlap else 0.0
        return find_overlaps(
            image_index, boxes, self.annotations.image_index, truth, self._lowest_iou, epsilon
        )

    def _reaches(self, overlap: Floats, iou: float) -> Bools:
        return overlap > iou if self.rules.strict_overlap else overlap >= iou

    def _reaching(self, pairs: Overlaps, overlap: Floats) -> Overlaps:
        reaches = self._reaches(overlap, self._lowest_iou)
        return pairs if reaches.all() else pairs.take(np.flatnonzero(reaches))

    def covers_among_annotations(self) -> Overlaps:
        pairs = self._overlaps(self.annotations.image_index, self._truth, self._truth)
        return self._reaching(pairs, pairs.covered)

    def wrong_size(self, subset: Subset) -> Bools:
        """[D] The detections that are too short or too tall to count in the subset."""
        low, high = subset.height
        return (self._heights < low / _HEIGHT_SLACK) | (self._heights >= high * _HEIGHT_SLACK)

    def match(self, subset: Subset, ious: Sequence[float]) -> Iterator[SubsetMatches]:
        """The outcome at each of these thresholds, none below the lowest that was measured for."""
        is_target = select_targets(self.annotations, self.rules, subset)
        wrong_size, pairs = self.wrong_size(subset), self.candidates
        excusing = self.covers
        if self.rules.per_class:
            # VOC: a detection considers only its best overlap, even if that is claimed or difficult.
            excusing = pairs = pairs.take(run_starts(pairs.box))
        ignored = np.flatnonzero(~is_target[excusing.other])
        excused, excuse = (
            excusing.box[ignored],
            (pairs.iou if self.rules.per_class else excusing.covered)[ignored],
        )
        unmatched = np.subtract(FALSE_POSITIVE, wrong_size, dtype=np.int32)  # One less is LEFT_OUT.
        detection, truth, overlap = pairs.box, pairs.other, pairs.iou
        eligible = is_target[truth] & ~wrong_size[detection]
        for iou in ious:
            rows = np.flatnonzero(eligible & self._reaches(overlap, iou))
            outcome = unmatched.copy()
            outcome[excused.compress(self._reaches(excuse, iou))] = LEFT_OUT
            _claim_greedily(detection[rows], truth[rows], outcome, len(is_target))
            yield SubsetMatches(self.annotations, self.ranking, is_target, outcome)


def _by_preference(pairs: Overlaps, later_wins_tie: bool) -> Overlaps:
    """Order pairs by the detection's rank, then by falling IoU. They come ordered by annotation."""
    order = stable_order(-pairs.iou[::-1] if later_wins_tie else -pairs.iou)
    order = len(order) - 1 - order if later_wins_tie else order
    return pairs.take(order[stable_order(pairs.box[order])])


def _claim_greedily(detection: Ints, truth: Ints, outcome: Ints, annotations: int) -> None:
    """Accept each pair, in order, whose detection and target are both still free.

    A pair that comes first for both its detection and its target is sure to be accepted, so all such pairs
    are settled in one step. A few steps finish a real data set.
    """
    claimed = np.zeros(annotations, dtype=bool)
    while len(detection):
        pending = len(detection)
        first_for_target = np.full(annotations, pending)
        np.minimum.at(first_for_target, truth, np.arange(pending))
        sure = run_starts(detection)
        sure = sure.compress(first_for_target[truth[sure]] == sure)
        won = truth[sure]
        outcome[detection[sure]], claimed[won] = won, True
        free = np.flatnonzero(~claimed[truth] & (outcome[detection] < 0))
        detection, truth = detection[free], truth[free]
        if len(free) > 0.95 * pending:  # A pile of boxes would take a step for each.
            break
    for start, end in pairwise([*run_starts(detection).tolist(), len(detection)]):
        target = truth[start + claimed[truth[start:end]].argmin()]
        if not claimed[target]:
            outcome[detection[start]], claimed[target] = target, True


def _scaled(boxes: Floats, height_scale: float) -> Floats:
    if height_scale == 1:
        return boxes
    return boxes + np.outer((height_scale - 1) * boxes[:, 3], (0, -0.5, 0, 1))


def _reshaped(boxes: Floats, aspect: float | None) -> Floats:
    if aspect is None:
        return boxes
    growth = boxes[:, 3] * aspect - boxes[:, 2]
    return np.column_stack([boxes[:, 0] - growth / 2, boxes[:, 1], boxes[:, 2] + growth, boxes[:, 3]])


def _clipped(boxes: Floats, image_index: Ints, annotations: Annotations) -> Floats:
    known = annotations.image_sizes
    sizes = np.take(np.where(known > 0, known, np.inf), image_index, axis=0)
    near = np.clip(boxes[:, :2], 0, sizes - 1)
    far = np.clip(boxes[:, :2] + boxes[:, 2:], 0, sizes)
    return np.hstack([near, far - near])
