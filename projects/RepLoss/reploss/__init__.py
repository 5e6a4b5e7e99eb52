"""Pedestrian detection in crowds: data sets, metrics and a Detectron2 project."""

__version__ = "0.2.0"
