"""Tells a run that stopped early, or lost a part, from a detector that finds little."""

import math
from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Annotations, Bools, Detections, Floats, Ints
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
    annotations: Annotations,
    detections: Detections,
    image_index: Ints,
    heights: Floats,
    people: Bools,
    image_key: str | None,
    is_partial: bool,
) -> Absence | None:
    """`heights` are the detections', and `people` marks the annotations that they should have found.

    Of a run that `is_partial` but does not show where, every image without a detection is absent.
    """
    origin, names = detections.origin, annotations.file_names
    present = np.bincount(image_index, minlength=annotations.num_images) > 0
    if origin.lists_images:
        ids = list(detections.image_sizes)
        listed = Detections(ids, np.zeros((len(ids), 4)), np.zeros(len(ids)), place=lambda _: origin.source)
        present[link_images(annotations, listed, image_key)[0]] = True
    if present.all():
        return None
    if origin.lists_images:
        first, count = annotations.image_ids[int(present.argmin())], f"{present.sum():,} of {len(present):,}"
        return Absence(np.flatnonzero(~present), f"no line for the image {first!r} ({count} images have one)")
    lacking = np.zeros(len(present), dtype=bool)
    for positions in origin.lacks.values():
        lacking[np.asarray(positions)] = True
    gaps = _gaps(annotations, present, heights, people & ~lacking[annotations.image_index])
    if origin.lacks:
        others = f", and {len(origin.lacks) - 1} more" if len(origin.lacks) > 1 else ""
        description = f"{next(iter(origin.lacks))} is missing{others}"
    elif gaps:
        span = f"from {names[gaps[0][0]]} to {names[gaps[0][-1]]}"
        description = f"no detection in {len(gaps[0]):,} images in a row, {span}"
    else:
        return Absence(np.flatnonzero(~present), "") if is_partial and present.any() else None
    return Absence(np.unique(np.concatenate([np.flatnonzero(lacking), *gaps])), description)


def _gaps(annotations: Annotations, present: Bools, heights: Floats, people: Bools) -> list[Ints]:
    """Runs of images that are too long to be empty by chance, in the annotations' order or by name."""
    images = annotations.image_index[people]
    counts, tallest = np.bincount(images, minlength=len(present)), np.zeros(len(present))
    if np.count_nonzero(counts[~present]) < _SHORTEST_GAP or not counts[present].any():
        return []
    np.maximum.at(tallest, images, annotations.heights[people])
    # People smaller than most of what the detector finds may honestly all be missed.
    in_reach = tallest >= 0.9 * np.sort(heights)[len(heights) // 2]
    by_name = np.array(sorted(range(len(present)), key=annotations.file_names.__getitem__))
    for order in (np.arange(len(present)), by_name):
        gaps = [
            run
            for run in _outstanding_runs(order, present, counts > 0)
            if in_reach[run[counts[run] > 0]].mean() >= 0.3
            and _is_no_chance(counts[run], counts, present, annotations.sequences is not None)
        ]
        if gaps:
            return gaps
    return []


def _outstanding_runs(order: Ints, present: Bools, has_people: Bools) -> list[Ints]:
    """A weak detector leaves gaps of all lengths, and a broken run a few that dwarf the rest."""
    gap_number = np.cumsum(present[order])
    lengths = np.bincount(gap_number[(has_people & ~present)[order]])
    longest = np.argsort(-lengths)[: _MOST_GAPS + 1]
    sizes = np.append(lengths[longest], 0)
    stands_out = (sizes[:-1] >= np.maximum(_SHORTEST_GAP, _STANDS_OUT * sizes[1:]))[:_MOST_GAPS]
    count = np.flatnonzero(stands_out).max(initial=-1) + 1
    return [order[(gap_number == number) & ~present[order]] for number in longest[:count]]


def _is_no_chance(gap: Ints, counts: Ints, present: Bools, is_video: bool) -> bool:
    """`gap` and `counts` hold each image's number of people."""
    length, total = np.count_nonzero(gap), np.count_nonzero(counts)
    # One person can be missed in many frames in a row, and videos are not always marked as such.
    if length < 0.05 * total and gap.sum() < 3 * length and (is_video or length < 2 * _SHORTEST_GAP):
        return False
    # The chance that the images with detections, if strewn at random, leave so long a gap.
    found = np.count_nonzero(counts[present])
    avoided = np.log1p(-length / (total - np.arange(found))).sum()
    return bool(math.log(found + 1) + avoided < math.log(_BY_CHANCE))
