"""OR-CNN's compactness loss."""

from .function import CompactnessLoss, compactness_loss

__all__ = ["CompactnessLoss", "compactness_loss"]
