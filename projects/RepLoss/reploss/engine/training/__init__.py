"""Training runs: the loop, its checkpoints, and the scores of each."""

from reploss.engine.training.loop import Trainer
from reploss.engine.training.optimizer import build_optimizer
from reploss.engine.training.run import score_checkpoint, train_detector

__all__ = ["Trainer", "build_optimizer", "score_checkpoint", "train_detector"]
