"""Ties each detection to an image and a class of the annotations, or says why it cannot be."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from reploss.datasets.structures import MAX_BOXES_PER_IMAGE, Annotations, Detections, ImageId, Ints
from reploss.errors import UserError

_PERSON_NAMES = ("person", "pedestrian")


def link_images(annotations: Annotations, detections: Detections) -> Ints:
    """[D] Each detection's position among the images."""
    ids = detections.image_ids
    # Detections come image by image, so one look-up serves a whole run.
    starts = np.flatnonzero(np.append(len(ids) > 0, ids[1:] != ids[:-1]))
    run_ids = ids[starts].tolist()
    lookup = {image_id: position for position, image_id in enumerate(annotations.image_ids)}
    if not lookup.keys() >= set(run_ids):
        lookup = _other_spellings(annotations) | lookup
        plain = {
            image_id: image_id if image_id in lookup else _as_number(image_id) for image_id in set(run_ids)
        }
        run_ids = [plain[image_id] for image_id in run_ids]
    positions = [lookup.get(image_id, -1) for image_id in run_ids]
    if -1 in positions:
        run = positions.index(-1)
        known = annotations.image_ids
        raise UserError(
            f"{detections.place(int(starts[run]))}: the image id {run_ids[run]!r} is not in "
            f"{annotations.source}, whose ids run from {known[0]!r} to {known[-1]!r}"
            + _off_by_one_hint(run_ids, known)
        )
    linked = np.repeat(np.array(positions, dtype=np.int64), np.diff(starts, append=len(ids)))
    counts = np.bincount(linked, minlength=1)
    if counts.max() > MAX_BOXES_PER_IMAGE:
        raise UserError(
            f"{detections.place(int(np.argmax(linked == counts.argmax())))}: this image has "
            f"{counts.max():,} detections, past the limit of {MAX_BOXES_PER_IMAGE:,}"
        )
    return linked


def _other_spellings(annotations: Annotations) -> dict[ImageId, int]:
    """An image may also be named by its file, or by its id as a number, where that is unambiguous."""
    lookup: dict[ImageId, int] = {}
    for position, image_id in enumerate(annotations.image_ids):
        path = annotations.file_names[position]
        name = path.rpartition("/")[2]
        stem = name.rpartition(".")[0] or name
        # A bare number is an id, never a file's stem: "7" must not find 7.jpg, whose id may be 3.
        names = [] if stem.isdigit() and not stem.startswith("0") else [stem]
        for spelling in {_as_number(image_id), path, name, *names}:
            lookup[spelling] = -1 if spelling in lookup else position
    return lookup


def _as_number(image_id: ImageId) -> ImageId:
    """7 for "7", "000007" and "7.000000", and 2008000001 for VOC's "2008_000001"; other text as it is."""
    with suppress(ValueError, TypeError):
        return int(image_id)
    with suppress(ValueError, TypeError):
        if (number := float(image_id)).is_integer():
            return int(number)
    return image_id


def _off_by_one_hint(ids: Sequence[ImageId], known: Sequence[ImageId]) -> str:
    for shift, advice in ((1, "add 1 to each"), (-1, "subtract 1 from each")):
        if {image_id + shift if isinstance(image_id, int) else None for image_id in ids} <= set(known):
            return f"; the ids look off by one ({advice})"
    return ""


def with_sizes_from(annotations: Annotations, detections: Detections) -> Annotations:
    """The annotations, with unknown image sizes filled in from those that came with the detections."""
    if not detections.image_sizes:
        return annotations
    given = {str(image_id): size for image_id, size in detections.image_sizes.items()}
    sizes = [given.get(str(image_id), (0, 0)) for image_id in annotations.image_ids]
    return replace(annotations, image_sizes=np.where(annotations.image_sizes, annotations.image_sizes, sizes))


def link_classes(annotations: Annotations, detections: Detections, scored: Sequence[int]) -> Ints:
    """[D] Each detection's index into the class names."""
    if detections.category_ids is None:
        if len(scored) > 1 and len(detections):
            raise UserError(f"{detections.place(0)}: no category id, but several classes are scored")
        return np.full(len(detections), scored[0])
    classes = np.full(len(detections), -1)
    for index, category_id in enumerate(annotations.category_ids):
        classes[detections.category_ids == category_id] = index
    unmatched = classes < 0
    annotated = set(annotations.classes.tolist())
    scored = [index for index in scored if index in annotated] or scored
    if len(classes) and (
        unmatched.any() or not np.bincount(classes, minlength=max(scored) + 1)[scored].any()
    ):
        row = int(unmatched.argmax())
        wanted = ", ".join(f"{annotations.category_ids[i]} ({annotations.class_names[i]})" for i in scored)
        raise UserError(
            f"{detections.place(row)}: the category id {detections.category_ids[row]} matches nothing "
            f"that is scored in {annotations.source}; expected {wanted}"
        )
    return classes


def scored_classes(annotations: Annotations, names: Sequence[str] | None, several: bool) -> list[int]:
    """The classes asked for. By default all if `several`, else the only one with targets, or the people."""
    known = [name.lower() for name in annotations.class_names]
    listing = ", ".join(annotations.class_names)
    if names:
        for name in names:
            if name.lower() not in known:
                raise UserError(f"{annotations.source} has no class {name!r}; it has {listing}")
        if len(names) > 1 and not several:
            raise UserError("this protocol scores one class at a time")
        return sorted({known.index(name.lower()) for name in names})
    if several:
        return list(range(len(known)))
    used = np.flatnonzero(np.bincount(annotations.classes[~annotations.ignore])).tolist() or [0]
    candidates = used if len(used) == 1 else [index for index in used if known[index] in _PERSON_NAMES]
    if len(candidates) != 1:
        raise UserError(f"{annotations.source} has several classes ({listing}); choose one with --classes")
    return candidates


def boxes_of_class(annotations: Annotations, index: int) -> Annotations:
    """The boxes of one class, and those of classes that mark nothing but ignore regions."""
    has_objects = np.bincount(
        annotations.classes[~annotations.is_region], minlength=len(annotations.class_names)
    )
    return annotations.take((annotations.classes == index) | (has_objects == 0)[annotations.classes])
