"""Matches anchors or proposals to ground truths and ignore regions."""

from .function import Matches, match_boxes

__all__ = ["Matches", "match_boxes"]
