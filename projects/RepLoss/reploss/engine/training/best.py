"""`model_best.pth`: the weights with the lowest error on the validation data."""

import copy
import logging
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from detectron2.utils import comm
from torch import nn

from reploss.engine.training.checkpoints import save_checkpoint
from reploss.engine.weights import read_checkpoint

logger = logging.getLogger(__name__)


def validation_error(results: Mapping[str, Any]) -> float | None:
    """By the first subset, or task, that has a score: its MR-2, or else 100 - AP. COCO's may be NaN."""
    for scores in (results, *results.values()):
        if isinstance(scores, Mapping):
            error = scores.get("mr", 100 - scores.get("ap", scores.get("AP", math.nan)))
            if math.isfinite(error):
                return float(error)
    return None


class BestCheckpoint:
    """The error to beat lives in the file itself, so the two agree however a run was interrupted.

    Args:
        settings: all that the error depends on, but the weights.
        error_of: measures a model under those settings.
    """

    def __init__(
        self, path: Path, settings: dict[str, Any], error_of: Callable[[nn.Module], float | None]
    ) -> None:
        self.path, self.settings, self.error_of = path, settings, error_of

    def offer(self, model: nn.Module, content: dict[str, Any], error: float | None) -> None:
        """Saves `content`, the model's checkpoint, if it is the best yet. All processes call it."""
        earlier = read_checkpoint(self.path) if comm.is_main_process() and self.path.exists() else None
        is_outdated = earlier is not None and earlier.get("validation_settings") != self.settings
        if weights := comm.all_gather(earlier["model"] if earlier and is_outdated else None)[0]:
            logger.info("Scoring %s again, as it was chosen under other settings", self.path)
            rival = copy.deepcopy(model)
            rival.load_state_dict(weights)
            rescored = self.error_of(rival)
            if earlier:
                earlier["validation_error"] = math.inf if rescored is None else rescored
        if not comm.is_main_process() or error is None:
            return
        if earlier is None or error < earlier["validation_error"]:
            save_checkpoint(
                self.path, content | {"validation_error": error, "validation_settings": self.settings}
            )
        elif is_outdated:
            save_checkpoint(self.path, earlier | {"validation_settings": self.settings})
