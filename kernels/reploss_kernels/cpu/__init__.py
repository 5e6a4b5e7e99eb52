"""The CPU backend: the shared formulas, compiled by Numba to vector instructions."""

from .compactness import compactness, compactness_width
from .records import backward
from .repulsion import repulsion, repulsion_width

__all__ = ["backward", "compactness", "compactness_width", "repulsion", "repulsion_width"]
