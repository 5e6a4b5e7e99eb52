"""Readers that turn each benchmark's files into `Annotations` and `Detections`. No torch is imported."""

from reploss.datasets.citypersons import list_citypersons_images, read_citypersons
from reploss.datasets.coco import read_coco, read_coco_results, write_coco_results
from reploss.datasets.structures import Annotations, Detections

__all__ = [
    "Annotations",
    "Detections",
    "list_citypersons_images",
    "read_citypersons",
    "read_coco",
    "read_coco_results",
    "write_coco_results",
]
