"""The Triton backend: two launches forward and one backward, for a whole batch."""

from . import backward, compactness, repulsion

__all__ = ["backward", "compactness", "repulsion"]
