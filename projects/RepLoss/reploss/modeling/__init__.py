"""Detectron2 model parts for crowds. Importing this package adds them to Detectron2's registries.

A part lists the options that it acts on in `acts_on`, so that one which no part reads can be refused.
"""

from .anchors import DenseAnchorGenerator
from .backbones import build_dilated_resnet_backbone, build_small_backbone, build_vgg16_backbone
from .batching import Regression
from .crowd_loss import CrowdLoss, attraction_strength
from .heads import RepLossCascadeROIHeads, RepLossRetinaNet, RepLossROIHeads
from .rcnn import CrowdRCNN
from .rpn import CrowdRPN
from .targets import CrowdTargets

__all__ = [
    "CrowdLoss",
    "CrowdRCNN",
    "CrowdRPN",
    "CrowdTargets",
    "DenseAnchorGenerator",
    "Regression",
    "RepLossCascadeROIHeads",
    "RepLossROIHeads",
    "RepLossRetinaNet",
    "attraction_strength",
    "build_dilated_resnet_backbone",
    "build_small_backbone",
    "build_vgg16_backbone",
]
