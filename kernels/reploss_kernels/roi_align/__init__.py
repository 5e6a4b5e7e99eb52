"""RoIAlign on one map or a pyramid."""

from .function import roi_align

__all__ = ["roi_align"]
