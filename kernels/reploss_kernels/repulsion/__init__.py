"""Repulsion Loss: RepGT and RepBox."""

from .function import RepulsionLoss, repulsion_loss

__all__ = ["RepulsionLoss", "repulsion_loss"]
