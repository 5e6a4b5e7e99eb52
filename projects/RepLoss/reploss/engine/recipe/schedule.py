"""Fits the number of steps to the time, by timing a few on this machine."""

import math
import time
from collections.abc import Callable
from itertools import cycle

import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog
from detectron2.utils.events import EventStorage

from reploss.engine.data import CrowdMapper
from reploss.engine.models import build_detector
from reploss.engine.training import Trainer
from reploss.engine.weights import load_weights
from reploss.errors import UserError

FEWEST_STEPS, FEWEST_CALLS = 20, 3
# A few seconds' timing is this far off.
SLACK = 1.06
REPORT_SECONDS = 10
# A large validation split is scored past the time, not at the cost of the training.
MOST_FOR_SCORING = 0.2


def _seconds_each(work: Callable[[], object], seconds: float) -> float:
    """After a few calls, in which kernels compile and the loader's workers start."""
    for _ in range(FEWEST_CALLS):
        work()
    start, calls = time.perf_counter(), 0
    while calls < FEWEST_CALLS or time.perf_counter() - start < seconds:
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
    records, mapper = DatasetCatalog.get(cfg.DATASETS.TEST[0]), CrowdMapper(cfg, is_train=False)
    # From all over the split, since each camera has its own size.
    sample = cycle(records[:: math.ceil(len(records) / FEWEST_CALLS)])
    with torch.no_grad():
        scoring = len(records) * _seconds_each(lambda: model.eval()([mapper(next(sample))]), 0)
    left = deadline - time.monotonic()
    steps = int((left - min(SLACK * scoring + REPORT_SECONDS, MOST_FOR_SCORING * left)) / (SLACK * step))
    if steps < FEWEST_STEPS:
        raise UserError(f"a step takes {step:.1f} s here, which leaves no time to train; raise --minutes")
    return steps
