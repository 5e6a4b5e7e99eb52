"""Which annotations are a subset's targets."""

import numpy as np

from reploss.datasets.structures import Annotations, Bools
from reploss.errors import UserError
from reploss.metrics.overlaps import highest_neighbour_iou
from reploss.metrics.protocols import ANY, UNKNOWN_IS_VISIBLE, Protocol, Subset, get_protocol

CROWD_IOU = 0.1


class SubsetUnavailableError(UserError):
    """The annotations lack what the subset tests."""


def select_targets(annotations: Annotations, protocol: str | Protocol, subset: str | Subset) -> Bools:
    """[N] True for each box that is a target of the subset; all others are ignored in it.

    Raises a `UserError` if the subset needs visibility that the annotations lack.
    """
    rules = get_protocol(protocol)
    subset = rules.subset(subset)
    heights, visibility = annotations.heights, annotations.visibility
    low, high = subset.height
    targets = ~annotations.ignore & (heights >= low)
    targets &= heights <= high if rules.includes_top_height else heights < high
    if subset.visibility != ANY:
        if subset.unknown_is_visible:
            visibility = np.where(np.isnan(visibility), 1, visibility)
        if np.isnan(visibility[targets]).any():
            raise SubsetUnavailableError(
                f"needs visibility, but {annotations.source} has people without a vis_bbox; "
                f"a subset such as height=50: or visibility=0.25:,{UNKNOWN_IS_VISIBLE} needs none"
            )
        low, high = subset.visibility
        targets &= visibility >= low
        targets &= visibility < high if subset.below_top_visibility else visibility <= high
    if rules.edge_margin is not None:
        corners = annotations.boxes[:, :2]
        sizes = annotations.image_sizes[annotations.image_index]
        far_edges = np.where(sizes > 0, sizes - rules.edge_margin, np.inf)
        inside = (corners >= rules.edge_margin) & (corners + annotations.boxes[:, 2:] <= far_edges)
        targets &= inside.all(axis=1)
    if subset.crowd:
        targets &= in_crowd(annotations, rules)
    return targets


def in_crowd(annotations: Annotations, rules: Protocol) -> Bools:
    """[N] Whether each box overlaps another annotation. The benchmarks count ignored ones too."""
    if not rules.crowds_count_ignored:
        people, crowded = annotations.take(~annotations.ignore), np.zeros(len(annotations.boxes), dtype=bool)
        crowded[~annotations.ignore] = (
            highest_neighbour_iou(people.image_index, people.boxes, CROWD_IOU) >= CROWD_IOU
        )
        return crowded
    if not rules.per_class:
        return highest_neighbour_iou(annotations.image_index, annotations.boxes, CROWD_IOU) >= CROWD_IOU
    # VOC's crowd is counted within a class and on the raw corners, without the devkit's extra pixel.
    groups = annotations.image_index * len(annotations.class_names) + annotations.classes
    return highest_neighbour_iou(groups, annotations.boxes - (0, 0, 1, 1), CROWD_IOU) > CROWD_IOU
