"""Detectron2 model parts for crowds. Importing this package adds them to Detectron2's registries."""

from .anchors import DenseAnchorGenerator
from .backbones import build_dilated_resnet_backbone, build_small_backbone, build_vgg16_backbone
from .rcnn import CrowdRCNN
from .roi_heads import RepLossROIHeads
from .rpn import CrowdRPN
from .targets import CrowdTargets

__all__ = [
    "CrowdRCNN",
    "CrowdRPN",
    "CrowdTargets",
    "DenseAnchorGenerator",
    "RepLossROIHeads",
    "build_dilated_resnet_backbone",
    "build_small_backbone",
    "build_vgg16_backbone",
]
