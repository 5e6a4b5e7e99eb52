"""Tests a reading of a file by laying its surest boxes on the annotations."""

from dataclasses import dataclass

import numpy as np

from reploss.datasets.arrays import distinct
from reploss.datasets.structures import Annotations, Bools, Detections, Floats, Ints
from reploss.metrics.overlaps import find_overlaps

_SAMPLE = 200
_HIT_IOU = 0.5


def surest(detections: Detections, annotations: Annotations, among: Bools | None = None) -> Ints:
    """The rows with the best scores, and no more of them than could all be right."""
    rows = np.arange(len(detections)) if among is None else np.flatnonzero(among)
    count = min(_SAMPLE, max(len(annotations.boxes), 1))
    rows = rows[:: max(len(rows) // (200 * _SAMPLE), 1)]
    return rows if len(rows) <= count else rows[np.argpartition(-detections.scores[rows], count)[:count]]


def in_pixels(boxes: Floats, detections: Detections, annotations: Annotations, image_index: Ints) -> Floats:
    if not detections.origin.in_shares:
        return boxes
    return boxes * np.tile(annotations.image_sizes.take(image_index, axis=0), 2)


@dataclass(frozen=True)
class Fit:
    """How well some boxes lie on the annotations."""

    ious: Floats
    """Each box's best IoU, or 0 if it hits nothing."""
    classes: Ints
    """The class of the annotation that it hits best, or -1."""

    @classmethod
    def of(
        cls, annotations: Annotations, image_index: Ints, boxes: Floats, classes: Ints | None = None
    ) -> "Fit":
        """Given `classes`, a box can only hit an annotation of its own."""
        images = distinct(image_index)
        starts, ends = annotations.image_index.searchsorted([images, images + 1])
        counts = ends - starts
        near = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        # A wrong reading can give negative sizes.
        boxes, truth = (each.clip((-np.inf, -np.inf, 0, 0)) for each in (boxes, annotations.boxes[near]))
        pairs = find_overlaps(image_index, boxes, annotations.image_index[near], truth, _HIT_IOU)
        hit = pairs.iou >= _HIT_IOU
        if classes is not None:
            hit &= classes[pairs.box] == annotations.classes[near[pairs.other]]
        ious = np.zeros(len(boxes))
        np.maximum.at(ious, pairs.box[hit], pairs.iou[hit])
        best = hit & (pairs.iou == ious[pairs.box])
        found = np.full(len(boxes), -1)
        found[pairs.box[best]] = annotations.classes[near[pairs.other[best]]]
        return cls(ious, found)

    @property
    def hits(self) -> int:
        return int(np.count_nonzero(self.ious))

    @property
    def share(self) -> float:
        return self.hits / max(len(self.ious), 1)

    @property
    def is_good(self) -> bool:
        """Whether so many boxes lie close on annotations that no other reading can be far better."""
        return int(np.count_nonzero(self.ious >= 0.7)) >= 0.4 * len(self.ious)

    def beats(self, other: "Fit", fewest: int = 3) -> bool:
        """Whether this reading of the same boxes is far better, by at least `fewest` of them."""
        wins, losses = (
            np.count_nonzero(a > b + 0.1) for a, b in ((self.ious, other.ious), (other.ious, self.ious))
        )
        return bool(wins >= 4 * losses + fewest and wins >= 0.15 * len(self.ious))

    def outnumbers(self, other: "Fit", fewest: int = 3) -> bool:
        """Whether these boxes hit far more often than some other boxes do."""
        return self.hits >= 2 * other.hits + fewest and self.share >= max(2 * other.share, 0.15)
