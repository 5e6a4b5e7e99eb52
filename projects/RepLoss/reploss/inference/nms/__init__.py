"""Choosing an NMS setting, and applying it to files. Only `sweep_checkpoints` needs Detectron2."""

from reploss.inference.nms.advice import Advice
from reploss.inference.nms.files import Suppressed, suppress_files
from reploss.inference.nms.results import Point, Sweep, format_sweep
from reploss.inference.nms.suppression import METHODS, Setting
from reploss.inference.nms.sweep import sweep_checkpoints, sweep_files

__all__ = [
    "METHODS",
    "Advice",
    "Point",
    "Setting",
    "Suppressed",
    "Sweep",
    "format_sweep",
    "suppress_files",
    "sweep_checkpoints",
    "sweep_files",
]
