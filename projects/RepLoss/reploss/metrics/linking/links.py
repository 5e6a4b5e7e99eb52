"""Puts the rules for images, classes and boxes together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Annotations, Detections, Floats, Ints
from reploss.errors import UserError
from reploss.metrics.linking.boxes import check_boxes
from reploss.metrics.linking.class_field import with_class_field
from reploss.metrics.linking.classes import Label, link_classes
from reploss.metrics.linking.evidence import in_pixels, surest
from reploss.metrics.linking.images import link_images, positions_of_ids
from reploss.metrics.linking.whole_run import PARTIAL_RUNS, find_absence
from reploss.metrics.reading import Reading


@dataclass(frozen=True, eq=False)
class Links:
    """A file's detections in the annotations' terms."""

    annotations: Annotations
    """With the image sizes that the detections brought, and without the images that a partial run skips."""
    image_index: Ints
    """[D] Each detection's position among those images."""
    class_index: Ints
    """[D] Each detection's index into the class names, or -1 if its class is not scored."""
    boxes: Floats
    """[D, 4] In pixels."""
    reading: Reading


def link(
    annotations: Annotations,
    detections: Detections,
    scored: Sequence[int],
    *,
    image_key: str | None = None,
    dt_classes: Sequence[Label] | None = None,
    partial: str | None = None,
    check: bool = True,
) -> Links:
    """`scored` indexes the class names. The other arguments are `evaluate`'s."""
    if partial not in (None, *PARTIAL_RUNS):
        raise UserError(f"`partial` must be one of {', '.join(PARTIAL_RUNS)}, not {partial!r}")
    origin, notes = detections.origin, list(annotations.notes)
    image_index, images_by = link_images(annotations, detections, image_key if check else image_key or "id")
    annotations = _with_sizes_from(annotations, detections, image_index, by_id=images_by == "image id")
    if origin.in_shares:
        annotations.require_sizes(image_index, f"{origin.source} has shares of each image")
    if check:
        detections = with_class_field(annotations, detections, image_index, scored, bool(dt_classes))
    try:
        class_index, placing = link_classes(annotations, detections, image_index, scored, dt_classes, check)
    except UserError:
        if check:  # Misread boxes confirm no class, and are the likelier cause.
            check_boxes(annotations, detections, image_index, surest(detections, annotations))
        raise
    is_scored = class_index >= 0
    boxes = in_pixels(detections.boxes, detections, annotations, image_index)
    if check:
        notes += check_boxes(annotations, detections, image_index, surest(detections, annotations, is_scored))
        people = ~annotations.ignore & np.isin(annotations.classes, scored)
        if absence := find_absence(
            annotations, detections, image_index, boxes[:, 3], people, image_key, partial == "skip"
        ):
            if not partial:
                raise UserError(
                    f"{origin.source}: {absence.description}. Is it the whole run? To score it as it is, say "
                    '`partial="miss"`; to score only the images that it reached, `partial="skip"`'
                )
            notes.append(
                f"A partial run: the {len(absence.images):,} images that it lacks {PARTIAL_RUNS[partial]}."
            )
            if partial == "skip":
                kept = np.setdiff1d(np.arange(annotations.num_images), absence.images)
                annotations, image_index = annotations.take_images(kept), kept.searchsorted(image_index)
    others = len(detections) - int(is_scored.sum())
    left_out = {**origin.left_out, **({"of other classes": others} if others else {})}
    reading = Reading(
        gt_format=annotations.format,
        split=annotations.split,
        dt_format=origin.format,
        box_format=origin.box_format,
        images_by=images_by,
        classes=tuple(annotations.class_names[index] for index in scored),
        dt_classes=tuple(placing),
        detections=len(detections) - others,
        images_with_detections=int(
            np.count_nonzero(np.bincount(image_index[is_scored] if others else image_index))
        ),
        left_out=left_out,
        passed_over=detections.origin.passed_over,
        notes=tuple(notes),
    )
    return Links(annotations, image_index, class_index, boxes, reading)


def _with_sizes_from(
    annotations: Annotations, detections: Detections, image_index: Ints, by_id: bool
) -> Annotations:
    sizes = detections.image_sizes
    if not sizes or annotations.image_sizes.all():
        return annotations
    # Only its rows can say where an image belongs, unless the file uses the annotations' own ids.
    if by_id:
        positions = dict(zip(sizes, positions_of_ids(annotations, list(sizes)), strict=True))
    else:
        positions = dict(zip(detections.image_ids.tolist(), image_index.tolist(), strict=True))
    return annotations.with_sizes(
        {at: sizes[key] for key, at in positions.items() if at >= 0 and key in sizes}
    )
