"""Refuses boxes that were plainly read in the wrong form, and would only score badly."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from reploss.datasets.arrays import BOX_FORMATS, LARGEST_SHARE, are_corners, are_shares, from_xywh, to_xywh
from reploss.datasets.structures import Annotations, Detections, Floats, Ints
from reploss.errors import UserError
from reploss.metrics.linking.evidence import Fit, in_pixels

_SHIFTED_HITS = 10  # Neighbouring images look alike, so it takes more to tell them apart.
_FEWEST_TO_DOUBT = 20


def check_boxes(
    annotations: Annotations, detections: Detections, image_index: Ints, sample: Ints
) -> list[str]:
    """Judge by the `sample` rows. A form that the user stated is believed, with any doubt as a note."""
    origin, images, boxes = detections.origin, image_index[sample], detections.boxes[sample]

    def fit(boxes: Floats, images: Ints = images, truth: Annotations = annotations) -> Fit:
        return Fit.of(truth, images, in_pixels(boxes, detections, truth, images))

    as_read = fit(boxes)
    if as_read.is_good:
        return []
    if (
        not origin.in_shares
        and are_shares(detections.boxes)
        and annotations.boxes.max(initial=0) > LARGEST_SHARE
    ):
        raise UserError(f"{origin.source}: the boxes look like shares of the image; give them in pixels")
    fewest = min(3, len(sample))
    readings = [(fit(other), looks, fix) for other, looks, fix in _other_readings(detections, sample)]
    better = [reading for reading in readings if reading[0].beats(as_read, fewest)]
    if better:
        _, looks, fix = max(better, key=lambda reading: reading[0].ious.sum())
        doubt = (
            f"the boxes match the annotations far better as {looks} than as {BOX_FORMATS[origin.box_format]}"
        )
    elif origin.box_format == "xywh" and are_corners(
        detections.boxes, annotations.image_sizes[image_index, 0]
    ):
        doubt, fix = f"the boxes look like {BOX_FORMATS['xyxy']}", 'say so with `box_format="xyxy"`'
    else:
        doubt = fix = ""
    if doubt and origin.box_format_is_stated:
        return [f"The box format was given as {origin.box_format}, but {doubt}."]
    if doubt:
        raise UserError(f"{origin.source}: {doubt}; {fix}")

    for form in ("xyxy", "cxcywh"):
        if fit(boxes, truth=replace(annotations, boxes=to_xywh(annotations.boxes, form))).beats(as_read):
            raise UserError(
                f"{annotations.source}: the boxes match the detections far better as {BOX_FORMATS[form]}; "
                f"give them as {BOX_FORMATS['xywh']}"
            )
    for shift, side in ((1, "next"), (-1, "previous")):
        if fit(boxes, (images + shift) % annotations.num_images).beats(as_read, _SHIFTED_HITS):
            raise UserError(
                f"{origin.source}: the boxes match far better on each {side} image; are the ids off by one?"
            )
    if len(sample) >= _FEWEST_TO_DOUBT and as_read.share < 0.1:
        return [
            f"Only {as_read.hits} of the {len(sample)} surest detections lie on an annotation. "
            "Unless the detector is that weak, check that both files number the images alike, and that "
            "neither has boxes of resized images."
        ]
    return []


def _other_readings(detections: Detections, rows: Ints) -> Iterator[tuple[Floats, str, str]]:
    """The boxes as each other reading has them, what that reading is, and how to ask for it."""
    given = from_xywh(detections.boxes[rows], detections.origin.box_format)
    score_first = np.column_stack([given[:, 1:], detections.scores[rows]]).clip(-1e7, 1e7)
    for form, looks in BOX_FORMATS.items():
        if form != detections.origin.box_format:
            yield to_xywh(given, form), looks, f'say so with `box_format="{form}"`'
        fix = 'name the columns in a header, or use `dt_format="voc"`' if form == "xyxy" else "put it last"
        yield to_xywh(score_first, form), f"a score and then {looks}", fix
    yield to_xywh(given[:, [1, 0, 3, 2]], "xyxy"), "y1, x1, y2, x2", "put x before y"
    yield given[:, [1, 0, 3, 2]], "y, x, h, w", "put x before y"
    yield given[:, [0, 1, 3, 2]], "x, y, h, w", "put the width before the height"
    yield to_xywh(given[:, [0, 2, 1, 3]], "xyxy"), "x1, x2, y1, y2", "name the columns in a header"
