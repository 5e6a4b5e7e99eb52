"""How the scores depend on NMS, with each checkpoint run only once."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tqdm import tqdm

from reploss.engine import CrowdEvaluator, Trainer, register_datasets
from reploss.engine.evaluator import Found
from reploss.engine.failures import LESS_FOR_DETECTING, explained_failures
from reploss.engine.models import check_classes
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.inference.predictor import Predictor
from reploss.metrics import Evaluation
from reploss.modeling.rescaling import rescale
from reploss.modeling.suppression import METHODS
from reploss.outputs import OutputFolder
from reploss.report.figures import COLOURS, add_legend, new_figure, render_figure

THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7)
LOW_FPPI = 0.01
LINE_STYLES = dict(zip(METHODS, ("o-", "s--", "^:"), strict=True))


@dataclass(frozen=True)
class Point:
    """One checkpoint's miss rates in percent under one NMS setting."""

    checkpoint: str
    method: str
    threshold: float
    mr: float
    miss_rate_at_low_fppi: float


class Candidates:
    """A detector's boxes before NMS on a data set, to be scored under any setting."""

    def __init__(self, predictor: Predictor, evaluator: CrowdEvaluator, title: str = "running") -> None:
        self.suppression, self.evaluator = predictor.suppression, evaluator
        loader = Trainer.build_test_loader(predictor.cfg, evaluator.dataset_name)
        with explained_failures(LESS_FOR_DETECTING):
            self._images = [
                (image["image_id"], predictor.candidates(image), (image["height"], image["width"]))
                for (image,) in tqdm(loader, desc=title, unit="image", disable=None)
            ]

    def before_nms(self) -> list[Found]:
        return [(image_id, rescale(boxes, *size)) for image_id, boxes, size in self._images]

    def score(self, **changes: Any) -> Evaluation:
        """Under the config's `Suppression`, with these fields changed."""
        suppress = replace(self.suppression, **changes)
        found = [(image_id, rescale(suppress(boxes), *size)) for image_id, boxes, size in self._images]
        return self.evaluator.score(found, self.evaluator.ious[0])


def sweep_checkpoints(
    checkpoints: Sequence[PathLike],
    out: PathLike,
    *,
    dataset: str | None = None,
    subset: str | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
    methods: Sequence[str] = ("hard", "linear"),
    config: PathLike | None = None,
    overrides: Sequence[Any] = (),
) -> tuple[str, list[Point]]:
    """Writes `nms_sweep.json`, `.png` and `.pdf`, and returns what was scored with the points."""
    if not all(0 <= threshold <= 1 for threshold in thresholds):
        raise UserError("--thresholds are IoUs, from 0 to 1")
    folder = OutputFolder(out, [f"nms_sweep.{suffix}" for suffix in ("json", "png", "pdf")])
    paths = list(dict.fromkeys(Path(path).absolute() for path in checkpoints))
    common = os.path.commonpath([path.parent for path in paths])
    # Every checkpoint is opened first, so that a wrong one shows before the long work.
    predictors = {path.relative_to(common).as_posix(): Predictor(path, config, overrides) for path in paths}
    evaluator = _evaluator(list(predictors.values()), dataset, subset)
    points = []
    for name, predictor in predictors.items():
        candidates = Candidates(predictor, evaluator, f"running {name}")
        settings = list(
            product(dict.fromkeys(methods), sorted({*thresholds, candidates.suppression.threshold}))
        )
        for method, threshold in tqdm(settings, desc=f"sweeping {name}", disable=None):
            (result,) = candidates.score(method=method, threshold=threshold).subsets.values()
            assert result.mr is not None and result.curve is not None
            points.append(Point(name, method, threshold, result.mr, result.curve.miss_rate_at(LOW_FPPI)))

    empty = evaluator.score([], evaluator.ious[0])
    (subset,) = empty.subsets
    summary = {
        "dataset": evaluator.dataset_name,
        "subset": subset,
        "protocol": empty.protocol.name,
        "iou": empty.iou,
        "low_fppi": LOW_FPPI,
        "points": list(map(asdict, points)),
    }
    folder.write("nms_sweep.json", json.dumps(summary, indent=2))
    title = f"{evaluator.dataset_name}, {subset}"
    figure = _plot(points, title)
    for suffix in ("png", "pdf"):
        folder.write(f"nms_sweep.{suffix}", render_figure(figure, suffix))
    return f"{title}: {empty.title}", points


def _evaluator(predictors: Sequence[Predictor], dataset: str | None, subset: str | None) -> CrowdEvaluator:
    """One data set and subset for all, so that their curves compare."""
    cfg = predictors[0].cfg
    name = dataset or next(iter(cfg.DATASETS.TEST), None)
    if name is None:
        raise UserError("the config has no DATASETS.TEST; name a data set with --dataset")
    register_datasets(cfg, (name,))
    for predictor in predictors:
        check_classes(predictor.learned_names, name)
    evaluator = CrowdEvaluator(cfg, name)
    protocol = evaluator.split.protocol
    if "mr" not in protocol.metrics or not evaluator.split.is_annotated:
        raise UserError(f"{name} has no miss rate; choose an annotated pedestrian data set with --dataset")
    evaluator.subsets = [subset or next(iter(evaluator.subsets or protocol.subsets))]
    (result,) = evaluator.score([], evaluator.ious[0]).subsets.values()
    if result.reason:
        raise UserError(f"{name}: {result.reason}; choose another --subset")
    return evaluator


def _plot(points: Sequence[Point], title: str) -> Figure:
    figure, panels = new_figure(2)
    checkpoints = list(dict.fromkeys(point.checkpoint for point in points))
    curves = {
        key: list(curve) for key, curve in groupby(points, lambda point: (point.checkpoint, point.method))
    }
    labels = {"mr": "MR-2 (%)", "miss_rate_at_low_fppi": f"miss rate at FPPI {LOW_FPPI} (%)"}
    for axes, (field, label) in zip(panels, labels.items(), strict=True):
        for (checkpoint, method), curve in curves.items():
            axes.plot(
                [point.threshold for point in curve],
                [getattr(point, field) for point in curve],
                LINE_STYLES[method],
                color=COLOURS[checkpoints.index(checkpoint) % len(COLOURS)],
                markersize=4,
            )
        axes.set(xlabel="NMS threshold (IoU)", ylabel=label)
        axes.set_title(title, fontsize=10, parse_math=False)
    kinds = {method: "NMS" if method == "hard" else f"{method} Soft-NMS" for method in METHODS}
    add_legend(panels[0], list(panels[0].lines), [f"{name}, {kinds[method]}" for name, method in curves])
    return figure
