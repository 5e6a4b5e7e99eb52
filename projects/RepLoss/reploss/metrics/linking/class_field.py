"""Finds a class under a name that does not give it away, by how it parts the boxes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from reploss.datasets.structures import Annotations, Detections, Ints
from reploss.errors import UserError
from reploss.metrics.linking.evidence import Fit, in_pixels, surest

_FEWEST = 5


def with_class_field(
    annotations: Annotations, detections: Detections, image_index: Ints, scored: Sequence[int], stated: bool
) -> Detections:
    """Refuses a field of which one value finds the scored class, while the others, as sure, find none of it.

    If the detections' classes are `stated`, that field holds them.
    """
    fields = {name: column for name, column in detections.other_fields.items() if "track" not in name.lower()}
    classes = (detections.category_ids, detections.class_names)
    if (
        not fields
        or len(scored) > 1
        or any(each is not None and (each != each[:1]).any() for each in classes)
    ):
        return detections
    rows = surest(detections, annotations)
    images, scores = image_index[rows], detections.scores[rows]
    boxes = in_pixels(detections.boxes[rows], detections, annotations, images)
    hit = Fit.of(annotations, images, boxes, np.full(len(rows), scored[0])).ious > 0
    if hit.sum() < _FEWEST:
        return detections
    for name, column in fields.items():
        values = _as_text(column[rows])
        value, hits = Counter(values[hit].tolist()).most_common(1)[0]
        count = np.count_nonzero(values == value)
        if hits < max(0.9 * hit.sum(), 0.5 * count) or count == len(rows):
            continue
        # A class varies within an image, as a camera does not, and is no mere threshold on the score.
        labels = _as_text(column)
        rivals = (
            (values != value) & np.isin(images, image_index[labels == value]) & (scores > scores[hit].min())
        )
        if rivals.sum() < _FEWEST or hit[rivals].mean() > 0.1:
            continue
        if stated:
            passed_over = tuple(each for each in detections.origin.passed_over if each != name)
            return detections.changed(class_names=labels, category_ids=None).noting(passed_over=passed_over)
        raise UserError(
            f"{detections.origin.source}: its {name} looks like a class, since boxes with {value[:40]} "
            f"match and those with {values[rivals][0][:40]} do not; "
            "name the values to score with `dt_classes`"
        )
    return detections


def _as_text(column: np.ndarray) -> np.ndarray:
    return np.array([str(value).strip() for value in column.tolist()], dtype=object)
