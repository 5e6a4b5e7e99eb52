"""Tells a run that stopped early, or lost a part, from a detector that finds little."""

import math
from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Annotations, Bools, Detections, Ints
from reploss.metrics.linking.images import link_images

PARTIAL_RUNS = {"miss": "count as missed", "skip": "are not scored"}

_SHORTEST_GAP = 10
_MOST_GAPS = 8
_STANDS_OUT = 4
_BY_CHANCE = 1e-6


@dataclass(frozen=True)
class Absence:
    """Images that the detector was plainly not run on."""

    images: Ints
    description: str


def find_absence(
    annotations: Annotations, detections: Detections, image_index: Ints, people: Bools, image_key: str | None
) -> Absence | None:
    """`people` marks the annotations that the detector should have found."""
    origin, names = detections.origin, annotations.file_names
    present = np.bincount(image_index, minlength=annotations.num_images) > 0
    if origin.lists_images:
        listed = list(detections.image_sizes)
        empty = Detections(
            listed, np.zeros((len(listed), 4)), np.zeros(len(listed)), place=lambda _: origin.source
        )
        present[link_images(annotations, empty, image_key)[0]] = True
        if present.all():
            return None
        return Absence(
            np.flatnonzero(~present),
            f"no line for the image {annotations.image_ids[int(present.argmin())]!r} "
            f"({present.sum():,} of {len(present):,} images have one)",
        )
    lacking = np.zeros(len(present), dtype=bool)
    for positions in origin.lacks.values():
        lacking[np.asarray(positions)] = True
    gaps = [] if present.all() else _gaps(annotations, present, people, lacking)
    if origin.lacks:
        others = f", and {len(origin.lacks) - 1} more" if len(origin.lacks) > 1 else ""
        description = f"{next(iter(origin.lacks))} is missing{others}"
    elif gaps:
        first, last = names[gaps[0][0]], names[gaps[0][-1]]
        description = f"no detection in {len(gaps[0]):,} images in a row, from {first} to {last}"
    else:
        return None
    return Absence(np.unique(np.concatenate([np.flatnonzero(lacking), *gaps])), description)


def _gaps(annotations: Annotations, present: Bools, people: Bools, lacking: Bools) -> list[Ints]:
    """Runs of images that are too long to have been empty by chance, in the annotations' order or by name."""
    images = annotations.image_index[people]
    counts, tallest = np.bincount(images, minlength=len(present)), np.zeros(len(present))
    counts[lacking] = 0
    if np.count_nonzero(~present & (counts > 0)) < _SHORTEST_GAP or not (present & (counts > 0)).any():
        return []
    np.maximum.at(tallest, images, annotations.heights[people])
    # People far smaller than in the images where the detector fires may honestly all be missed.
    in_reach = tallest >= 0.8 * np.percentile(tallest[present & (counts > 0)], 10)
    by_name = np.array(sorted(range(len(present)), key=annotations.file_names.__getitem__))
    for order in (np.arange(len(present)), by_name):
        runs = np.split(order, np.flatnonzero(present[order]))
        runs = [run[~present[run]] for run in runs if len(run) > 1]
        runs.sort(key=lambda run: -np.count_nonzero(counts[run]))
        lengths = [int(np.count_nonzero(counts[run])) for run in runs[: _MOST_GAPS + 1]]
        # A weak detector leaves gaps of all lengths, and a broken run a few that dwarf the rest.
        standing_out = [
            at + 1
            for at, (length, after) in enumerate(zip(lengths[:_MOST_GAPS], [*lengths[1:], 0], strict=False))
            if length >= max(_SHORTEST_GAP, _STANDS_OUT * after)
        ]
        gaps = [
            run
            for run in runs[: max(standing_out, default=0)]
            if in_reach[run[counts[run] > 0]].mean() >= 0.5
            and _is_no_chance(counts[run], counts, present, annotations.sequences is not None)
        ]
        if gaps:
            return gaps
    return []


def _is_no_chance(gap: Ints, counts: Ints, present: Bools, is_video: bool) -> bool:
    """`gap` and `counts` hold each image's number of people."""
    length, total = np.count_nonzero(gap), np.count_nonzero(counts)
    # One person can be missed in many frames in a row, and videos are not always marked as such.
    if not (
        length >= 0.05 * total or gap.sum() >= 3 * length or (not is_video and length >= 2 * _SHORTEST_GAP)
    ):
        return False
    # The chance that images with detections, if strewn at random, leave so long a gap.
    found = np.count_nonzero(present & (counts > 0))
    avoided = np.log1p(-length / (total - np.arange(found))).sum()
    return bool(math.log(found + 1) + avoided < math.log(_BY_CHANCE))
