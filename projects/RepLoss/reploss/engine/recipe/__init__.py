"""Training with no config: the data decides the sizes and anchors, and the time the schedule."""

from reploss.engine.recipe.run import Outcome, train_on_data

__all__ = ["Outcome", "train_on_data"]
