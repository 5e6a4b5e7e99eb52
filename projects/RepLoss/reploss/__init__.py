"""Pedestrian detection in crowds: data sets, metrics and a Detectron2 project."""
