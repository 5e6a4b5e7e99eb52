"""Readers that turn the files that people have into `Annotations` and `Detections`. No torch is imported."""

from reploss.datasets.caltech import read_caltech
from reploss.datasets.caltech_layout import CALTECH_SPLITS
from reploss.datasets.caltech_new import read_caltech_new
from reploss.datasets.caltech_results import read_caltech_results
from reploss.datasets.citypersons import list_citypersons_images, read_citypersons
from reploss.datasets.coco import read_coco
from reploss.datasets.coco_results import read_coco_results, write_coco_results
from reploss.datasets.crowdhuman import read_crowdhuman, read_crowdhuman_results
from reploss.datasets.images import with_image_sizes
from reploss.datasets.loading import DETECTION_FORMATS, TRUTH_FORMATS, read_annotations, read_detections
from reploss.datasets.seqfile import extract_frames
from reploss.datasets.source import NoSuchSplitError
from reploss.datasets.structures import Annotations, Detections
from reploss.datasets.text import read_text_detections
from reploss.datasets.voc import read_voc
from reploss.datasets.voc_results import VOC_CLASSES, read_voc_results

__all__ = [
    "CALTECH_SPLITS",
    "DETECTION_FORMATS",
    "TRUTH_FORMATS",
    "VOC_CLASSES",
    "Annotations",
    "Detections",
    "NoSuchSplitError",
    "extract_frames",
    "list_citypersons_images",
    "read_annotations",
    "read_caltech",
    "read_caltech_new",
    "read_caltech_results",
    "read_citypersons",
    "read_coco",
    "read_coco_results",
    "read_crowdhuman",
    "read_crowdhuman_results",
    "read_detections",
    "read_text_detections",
    "read_voc",
    "read_voc_results",
    "with_image_sizes",
    "write_coco_results",
]
