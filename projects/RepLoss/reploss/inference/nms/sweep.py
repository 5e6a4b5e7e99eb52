"""How the scores depend on NMS, for files of detections and for checkpoints."""

import json
import os
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tqdm import tqdm

from reploss.errors import UserError, needs_extra
from reploss.files import PathLike
from reploss.inference.nms.advice import Chooser
from reploss.inference.nms.candidates import Candidates, read_candidates
from reploss.inference.nms.results import Point, Run, Sweep
from reploss.inference.nms.suppression import Setting
from reploss.metrics import Protocol, Reading
from reploss.metrics.resampling import Resampling
from reploss.outputs import OutputFolder

THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7)
USUAL_METHODS = ("hard", "linear")
METRICS = ("mr", "ap", "ap_coco")

_Source = tuple[str, Candidates, Callable[[Setting], list[str]]]
"""A name, its candidates, and the words that apply a setting to them."""


def sweep_files(
    gt: PathLike,
    *dt: PathLike,
    out: PathLike | None = None,
    against: float | None = None,
    subset: str | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
    methods: Sequence[str] = USUAL_METHODS,
    metric: str | None = None,
    resamples: int = 1000,
    seed: int = 0,
    resample_by: str | None = None,
    **reading: Any,
) -> Sweep:
    """Score each of `dt` under each setting, and choose one.

    Args:
        out: a folder for `nms_sweep.json`, `.png` and `.pdf`.
        against: the threshold of the hard NMS to beat, in place of each file as it is.
        subset: by default the protocol's first.
        metric: the one of `METRICS` to choose by; by default the first that the protocol has.
        resamples, seed, resample_by: as in `compare`.
        reading: the other arguments of `evaluate_files`.
    """
    plan = _Plan(thresholds, methods, metric, resamples, seed, resample_by)
    folder, present = _folder(out), None if against is None else Setting("hard", against)

    def source(name: str, path: Path) -> _Source:
        candidates = read_candidates(gt, path, subset, present, **reading)
        return (
            name,
            candidates,
            partial(_command, path, Path(out or "", "suppressed", name), candidates.reading),
        )

    sources = (source(name, path) for name, path in _named(dt).items())
    return _saved(plan.sweep(Path(gt).resolve().name, sources), folder)


def sweep_checkpoints(
    checkpoints: Sequence[PathLike],
    out: PathLike | None = None,
    *,
    dataset: str | None = None,
    subset: str | None = None,
    thresholds: Sequence[float] = THRESHOLDS,
    methods: Sequence[str] = USUAL_METHODS,
    metric: str | None = None,
    resamples: int = 1000,
    seed: int = 0,
    resample_by: str | None = None,
    config: PathLike | None = None,
    overrides: Sequence[Any] = (),
) -> Sweep:
    """As `sweep_files`, on the boxes before NMS of checkpoints that are each run once.

    `dataset` is by default the first of the first checkpoint's `DATASETS.TEST`. `config` and `overrides` are
    `Predictor`'s. Each config's own threshold is added to `thresholds`.
    """
    with needs_extra("detectron2"):
        from reploss.inference.nms.checkpoints import config_options, run_checkpoint, shared_evaluator
        from reploss.inference.predictor import Predictor

    plan = _Plan(thresholds, methods, metric, resamples, seed, resample_by)
    folder = _folder(out)
    # Every checkpoint is opened first, so that a wrong one shows before the long work.
    predictors = {name: Predictor(path, config, overrides) for name, path in _named(checkpoints).items()}
    evaluator = shared_evaluator(list(predictors.values()), dataset, subset)
    plan.metric_for(evaluator.split.protocol)
    sources = (
        (name, run_checkpoint(each, evaluator, f"running {name}")[0], partial(config_options, each))
        for name, each in predictors.items()
    )
    return _saved(plan.sweep(evaluator.dataset_name, sources), folder)


@dataclass(frozen=True)
class _Plan:
    """What to try. Making one checks it, before the long work."""

    thresholds: Sequence[float]
    methods: Sequence[str]
    metric: str | None
    resamples: int
    seed: int
    resample_by: str | None

    def __post_init__(self) -> None:
        if not self._settings(self.thresholds):
            raise UserError("a sweep needs at least one threshold and one method")
        Resampling(1, None, self.resample_by, self.resamples, self.seed)

    def _settings(self, thresholds: Iterable[float]) -> list[Setting]:
        pairs = product(dict.fromkeys(self.methods), sorted(set(map(float, thresholds))))
        return [Setting(*pair) for pair in pairs]

    def metric_for(self, protocol: Protocol) -> str:
        available = [metric for metric in METRICS if metric in protocol.metrics]
        if self.metric not in (None, *available):
            raise UserError(
                f"{protocol.name} has no {self.metric} to choose by; it has {', '.join(available)}"
            )
        return self.metric or available[0]

    def sweep(self, dataset: str, sources: Iterable[_Source]) -> Sweep:
        runs = []
        for name, candidates, apply in sources:
            # JI is slow, and says nothing that a choice is made by.
            metrics = tuple(each for each in candidates.protocol.metrics if each in METRICS)
            candidates = replace(candidates, protocol=replace(candidates.protocol, metrics=metrics))
            metric, as_is = self.metric_for(candidates.protocol), candidates.score(candidates.as_is)
            ((subset, result),) = as_is.subsets.items()
            if result.reason:
                raise UserError(f"{dataset}, {subset}: {result.reason}; choose another subset")
            own, ceiling = candidates.configured, candidates.suppressed_at
            thresholds = {*self.thresholds, *([own.threshold] if own else ())}
            untried = sorted(each for each in thresholds if ceiling and each >= ceiling)
            chooser = Chooser(candidates, as_is, metric, self.resamples, self.seed, self.resample_by)
            points, settings = [], self._settings(thresholds.difference(untried))
            for setting in tqdm(settings, f"sweeping {name}", leave=False, delay=2, disable=None):
                evaluation = candidates.score(candidates.suppress(setting))
                chooser.add(setting, evaluation)
                points.append(Point.of(setting, evaluation))
            advice = chooser.advice()
            words = shlex.join(apply(advice.best)) if advice.best else None
            facts = ceiling, untried, candidates.has_logits, candidates.reading, candidates.is_file
            runs.append(Run(name, Point.of(own, as_is), points, advice, words, *facts))
        return Sweep(dataset, subset, as_is.protocol.name, as_is.iou, as_is.title, metric, runs)


def _named(paths: Sequence[PathLike]) -> dict[str, Path]:
    """Each path by its name, with as many folders as tell them all apart."""
    if not paths:
        raise UserError("there is nothing to sweep")
    whole = {Path(os.path.normpath(Path(path).absolute())): Path(path) for path in paths}
    common = os.path.commonpath([path.parent for path in whole])
    return {path.relative_to(common).as_posix(): given for path, given in whole.items()}


def _command(dt: Path, out: Path, reading: Reading, setting: Setting) -> list[str]:
    """It states the formats, which the annotations helped to recognise."""
    if out.resolve().is_relative_to(dt.resolve()):
        out = Path(f"{dt.resolve()}_suppressed")
    source, target = (f"./{path}" if str(path).startswith("-") else str(path) for path in (dt, out))
    return [
        *("reploss", "nms", "--dt", source, "--out", target),
        *("--method", setting.method, "--iou", str(setting.threshold)),
        *("--dt-format", reading.dt_format, "--box-format", reading.box_format),
    ]


def _folder(out: PathLike | None) -> OutputFolder | None:
    return (
        None if out is None else OutputFolder(out, [f"nms_sweep.{kind}" for kind in ("json", "png", "pdf")])
    )


def _saved(sweep: Sweep, folder: OutputFolder | None) -> Sweep:
    if folder:
        from reploss.inference.nms.plot import plot_sweep  # matplotlib is slow to import.
        from reploss.report.figures import render_figure

        folder.write("nms_sweep.json", json.dumps(sweep.to_dict(), indent=2))
        figure = plot_sweep(sweep)
        for kind in ("png", "pdf"):
            folder.write(f"nms_sweep.{kind}", render_figure(figure, kind))
    return sweep
