"""Detectron2's side: configs, data, models, training and scoring."""

from reploss.engine.config import add_reploss_config, load_config
from reploss.engine.data import CrowdMapper, register_datasets
from reploss.engine.evaluator import CrowdEvaluator
from reploss.engine.launch import launch
from reploss.engine.models import build_detector
from reploss.engine.recipe import train_on_data
from reploss.engine.training import Trainer, build_optimizer, score_checkpoint, train_detector
from reploss.engine.weights import load_weights

__all__ = [
    "CrowdEvaluator",
    "CrowdMapper",
    "Trainer",
    "add_reploss_config",
    "build_detector",
    "build_optimizer",
    "launch",
    "load_config",
    "load_weights",
    "register_datasets",
    "score_checkpoint",
    "train_detector",
    "train_on_data",
]
