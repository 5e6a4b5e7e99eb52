"""Faster forms of Detectron2's layers, with the same weights and, to rounding, the same results."""

from collections.abc import Mapping

from torch import nn


def specialise(model: nn.Module, subclasses: Mapping[type, type]) -> None:
    """Gives each module of exactly these classes its subclass. Names, weights and hooks stay as they are."""
    for module in model.modules():
        module.__class__ = subclasses.get(type(module), type(module))
