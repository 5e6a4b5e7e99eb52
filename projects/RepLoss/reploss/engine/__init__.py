"""Training, evaluation and prediction in Detectron2."""

import reploss.modeling  # noqa: F401  (fills Detectron2's registries)
from reploss.engine.config import add_reploss_config, load_config
from reploss.engine.evaluation import CrowdEvaluator
from reploss.engine.mapper import CrowdMapper
from reploss.engine.registration import register_datasets
from reploss.engine.trainer import Trainer

__all__ = [
    "CrowdEvaluator",
    "CrowdMapper",
    "Trainer",
    "add_reploss_config",
    "load_config",
    "register_datasets",
]
