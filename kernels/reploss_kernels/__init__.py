"""Repulsion Loss and OR-CNN's compactness loss on plain tensors, fused for GPUs and CPUs."""

from .compactness import CompactnessLoss, compactness_loss
from .fused import resolve_backend
from .repulsion import RepulsionLoss, repulsion_loss

__all__ = ["CompactnessLoss", "RepulsionLoss", "compactness_loss", "repulsion_loss", "resolve_backend"]
