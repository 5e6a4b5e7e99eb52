"""From a data set to a detector, its scores, a threshold and a report."""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from tqdm import tqdm

from reploss.datasets import read_coco_results
from reploss.engine.data import register_datasets
from reploss.engine.evaluator import CrowdEvaluator
from reploss.engine.failures import explained_failures
from reploss.engine.logs import LOG
from reploss.engine.recipe.fitting import fit_config
from reploss.engine.recipe.schedule import steps_until
from reploss.engine.training import Trainer, train_detector
from reploss.engine.training.checkpoints import FINAL, LOCK
from reploss.engine.training.loop import Results
from reploss.errors import UserError
from reploss.files import PathLike, write_atomically
from reploss.metrics import Curve, Evaluation, evaluate
from reploss.report import write_report

MODELS = {"cpu": "Models/Fitted.yaml", "cuda": "Models/Fitted_GPU.yaml"}


@dataclass(frozen=True)
class Threshold:
    """The score from which to keep detections for the best F1, and what that gives, in percent."""

    score: float
    precision: float
    recall: float


@dataclass(frozen=True)
class Outcome:
    """`evaluation` and `threshold` are on the validation split. No threshold means that nobody was found."""

    cfg: CfgNode
    checkpoint: Path
    report: Path
    evaluation: Evaluation
    threshold: Threshold | None


class _TrainerWithBar(Trainer):
    def fit(self) -> Results:
        with tqdm(desc="training", total=self.max_iter, unit="step", mininterval=2, leave=False) as self.bar:
            return super().fit()

    def run_step(self) -> None:
        super().run_step()
        self.bar.set_postfix_str(f"loss {self.storage.history('total_loss').median(50):.2f}", refresh=False)
        self.bar.update()


def train_on_data(
    data: PathLike,
    out: PathLike,
    minutes: float = 10,
    *,
    images: PathLike | None = None,
    overrides: Sequence[Any] = (),
) -> Outcome:
    """Trains a detector of people in about this time. `out/config.yaml` repeats the run.

    Args:
        data: annotations in any format that `read_annotations` takes, with or without splits.
        images: their folder, if the annotations do not say where it is.
        overrides: config keys and values in turn, which replace what would be chosen.
    """
    if not 0 < minutes < math.inf:
        raise UserError(f"--minutes must be above 0, not {minutes}")
    deadline, out = time.monotonic() + 60 * minutes, Path(out)
    # A run that failed before its first step has left only these.
    if out.exists() and (out.is_file() or {each.name for each in out.iterdir()} - {LOG, LOCK}):
        raise UserError(f"{out} is not an empty folder; choose another --out")
    given = dict(zip(overrides[::2], overrides[1::2], strict=False))
    on_gpu = str(given.get("MODEL.DEVICE", "cuda" if torch.cuda.is_available() else "cpu")).startswith("cuda")
    model = MODELS["cuda" if on_gpu else "cpu"]
    cfg = fit_config(
        Path(data), Path(images) if images else None, model, [*overrides, "OUTPUT_DIR", str(out)]
    )
    register_datasets(cfg)
    if "SOLVER.MAX_ITER" not in given:
        with explained_failures():
            Trainer.check_data((*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST))
            cfg.SOLVER.MAX_ITER = steps_until(deadline, cfg)
    if "SOLVER.WARMUP_ITERS" not in given:
        cfg.SOLVER.WARMUP_ITERS = min(cfg.SOLVER.WARMUP_ITERS, cfg.SOLVER.MAX_ITER // 5)
    train_detector(cfg, trainer=_TrainerWithBar)

    name = cfg.DATASETS.TEST[0]
    evaluator = CrowdEvaluator(cfg, name)
    split, found = (
        evaluator.split,
        read_coco_results(out / "inference/model_final" / name / "detections.json"),
    )
    options: dict[str, Any] = {"iou": evaluator.ious[0], "classes": evaluator.scored_names, "check": False}
    evaluation = evaluate(split.annotations, found, split.protocol, evaluator.subsets, **options)
    curve = next((result.curve for result in evaluation.subsets.values() if result.curve), None)
    threshold = best_threshold(curve) if curve else None
    write_atomically(out / "threshold.json", json.dumps(threshold and asdict(threshold), indent=2))
    report = write_report({"model_final": evaluation}, out / "report", images=split.images)
    return Outcome(cfg, out / FINAL, report, evaluation, threshold)


def best_threshold(curve: Curve) -> Threshold | None:
    """Among thresholds of two decimals, so that the one which is printed is the one that was measured."""
    scores = np.arange(1, 100) / 100
    kept = np.searchsorted(-curve.scores, -scores, side="right")
    hits = np.append(0, np.cumsum(curve.is_hit))[kept]
    f1 = 2 * hits / (kept + curve.targets)
    ties = np.flatnonzero(f1 == f1.max())
    best = ties[len(ties) // 2]
    if not hits[best]:
        return None
    return Threshold(
        float(scores[best]), float(100 * hits[best] / kept[best]), float(100 * hits[best] / curve.targets)
    )
