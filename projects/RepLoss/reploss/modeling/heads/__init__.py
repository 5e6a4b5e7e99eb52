"""Detectron2's heads with `CrowdLoss`. A new one is a file here, and its import below."""

from .cascade import RepLossCascadeROIHeads
from .retinanet import RepLossRetinaNet
from .standard import RepLossROIHeads

__all__ = ["RepLossCascadeROIHeads", "RepLossROIHeads", "RepLossRetinaNet"]
