"""What the Triton backends share. A loss makes two launches forward and one backward, for a whole batch."""

from . import launch

__all__ = ["launch"]
