"""The Triton backend: two launches forward and one backward, for a whole batch."""

from .backward import backward
from .compactness import compactness, compactness_width
from .repulsion import repulsion, repulsion_width

__all__ = ["backward", "compactness", "compactness_width", "repulsion", "repulsion_width"]
