"""Hard NMS and Soft-NMS."""

from .function import nms, soft_nms

__all__ = ["nms", "soft_nms"]
