"""The CPU backend: the shared formulas, compiled by Numba to vector instructions."""

from . import backward, compactness, repulsion

__all__ = ["backward", "compactness", "repulsion"]
