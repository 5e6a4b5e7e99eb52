"""Fits the number of steps to the time, by timing a few on this machine."""

import time
from collections.abc import Callable
from itertools import cycle, islice

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils.events import EventStorage

from reploss.engine.models import build_detector
from reploss.engine.training import Trainer
from reploss.engine.weights import load_weights
from reploss.errors import UserError

FEWEST_STEPS = 20
REPORT_SECONDS = 10
# A large validation split is scored past the time, not at the cost of the training.
MOST_FOR_SCORING = 0.2


def _seconds_each(work: Callable[[], object], seconds: float) -> float:
    """After a few calls, in which kernels compile and the loader's workers start."""
    for _ in range(3):
        work()
    start, calls = time.perf_counter(), 0
    while calls < 3 or time.perf_counter() - start < seconds:
        work()
        calls += 1
    return (time.perf_counter() - start) / calls


def steps_until(deadline: float, cfg: CfgNode) -> int:
    """How many steps leave time to score and report before `time.monotonic()` reaches the deadline."""
    model = build_detector(cfg)
    if cfg.MODEL.WEIGHTS:
        load_weights(cfg, model, cfg.MODEL.WEIGHTS)
    trainer = Trainer(cfg, model)
    trainer.start_loading()

    def one_batch() -> None:
        for _ in range(cfg.SOLVER.REPLAY):
            trainer.run_step()

    with EventStorage() as trainer.storage:
        step = _seconds_each(one_batch, min(0.01 * (deadline - time.monotonic()), 10)) / cfg.SOLVER.REPLAY
    images = cycle(islice(trainer.build_test_loader(cfg, cfg.DATASETS.TEST[0]), 4))
    with torch.no_grad():
        scoring = _seconds_each(lambda: model.eval()(next(images)), 0)
    scoring *= 1.2 * len(DatasetCatalog.get(cfg.DATASETS.TEST[0]))
    left = deadline - time.monotonic()
    steps = int((left - min(scoring + REPORT_SECONDS, MOST_FOR_SCORING * left)) / step)
    if steps < FEWEST_STEPS:
        raise UserError(f"a step takes {step:.1f} s here, which leaves no time to train; raise --minutes")
    return steps
