"""Repulsion Loss and OR-CNN's compactness loss on plain tensors, fused for GPUs and CPUs."""

from .losses import compactness_loss, repulsion_loss
from .modules import CompactnessLoss, RepulsionLoss

__all__ = ["CompactnessLoss", "RepulsionLoss", "compactness_loss", "repulsion_loss"]
