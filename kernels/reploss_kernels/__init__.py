"""Crowd detection's losses, NMS, RoIAlign and box matching on plain tensors, for GPUs and CPUs."""

from .compactness import CompactnessLoss, compactness_loss
from .fused import resolve_backend
from .matching import Matches, match_boxes
from .nms import nms, soft_nms
from .repulsion import RepulsionLoss, repulsion_loss
from .roi_align import roi_align

__version__ = "0.2.0"
__all__ = [
    "CompactnessLoss",
    "Matches",
    "RepulsionLoss",
    "compactness_loss",
    "match_boxes",
    "nms",
    "repulsion_loss",
    "resolve_backend",
    "roi_align",
    "soft_nms",
]
