"""Ties a file's detections to the images and classes of the annotations, or says why it cannot be done."""

from reploss.metrics.linking.classes import boxes_of_class, scored_classes
from reploss.metrics.linking.images import IMAGE_KEYS
from reploss.metrics.linking.links import Links, link
from reploss.metrics.linking.whole_run import PARTIAL_RUNS

__all__ = ["IMAGE_KEYS", "PARTIAL_RUNS", "Links", "boxes_of_class", "link", "scored_classes"]
