"""The training loop.

It builds on `TrainerBase`, because Detectron2 0.6's `DefaultTrainer` needs CUDA for several processes and for
mixed precision, and leaves the optimizer out of its checkpoints.
"""

import atexit
import logging
import math
import signal
import time
from collections.abc import Iterable, Iterator
from functools import cache
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog, build_detection_test_loader, build_detection_train_loader
from detectron2.engine import TrainerBase, hooks
from detectron2.evaluation import DatasetEvaluator, inference_on_dataset
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.solver import build_lr_scheduler
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from reploss.engine.config_checks import building, value_of
from reploss.engine.data import CrowdMapper
from reploss.engine.data.image_check import check_images
from reploss.engine.data.registration import category_ids_of, is_validation
from reploss.engine.evaluator import CrowdEvaluator
from reploss.engine.failures import LESS_FOR_DETECTING, LESS_FOR_TRAINING, explain, explained_failures
from reploss.engine.precision import half_type
from reploss.engine.signals import StoppedError, on_stop_signals, stopping_at_once
from reploss.engine.training.best import BestCheckpoint, validation_error
from reploss.engine.training.checkpoints import BEST, FINAL, mark_last, numbered_name, save_checkpoint
from reploss.engine.training.optimizer import build_optimizer
from reploss.engine.training.replay import Batch, check_frozen, features_of, replayed
from reploss.engine.training.scores import ScoreFolder, scoring_settings
from reploss.engine.training.writers import metric_writers
from reploss.engine.weights import load_weights
from reploss.errors import UserError

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, float]]]
"""{data set: {subset: {metric: percent}}}"""

# A head of a user's own may hold a `CrowdLoss` and never call it.
_TERMS = {
    "MODEL.REPLOSS.ALPHA": "loss_rep_gt",
    "MODEL.REPLOSS.BETA": "loss_rep_box",
    "MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT": "loss_com",
}


@cache
def _scratch_folder() -> Path:
    """For files that nobody wants. It lasts, as `COCOEvaluator` goes on reading one from its first folder."""
    folder = TemporaryDirectory()
    atexit.register(folder.cleanup)
    return Path(folder.name)


def _layout(groups: list[dict[str, Any]]) -> list[tuple[list[int], bool]]:
    return [(group["params"], "betas" in group) for group in groups]


class Trainer(TrainerBase):
    """Trains `model` on `DATASETS.TRAIN`, in `OUTPUT_DIR`, and scores it on `DATASETS.TEST`.

    The data sets must be registered. A subclass may replace any `build_` method. `results` holds the latest
    scores.
    """

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable[Batch]:
        return build_detection_train_loader(cfg, mapper=CrowdMapper(cfg, is_train=True))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable[Batch]:
        return build_detection_test_loader(cfg, dataset_name, mapper=CrowdMapper(cfg, is_train=False))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str, folder: Path) -> DatasetEvaluator:
        """`folder` is for its files."""
        return CrowdEvaluator(cfg, dataset_name, folder)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def check_data(cls, dataset_names: Iterable[str]) -> None:
        """Runs before any work. Replace it along with a loader that reads something other than pictures."""
        check_images(dataset_names)

    @classmethod
    def score(cls, cfg: CfgNode, model: nn.Module, checkpoint: Path) -> Results:
        """Scores the model, which has this checkpoint's weights, and saves the results under its name."""
        results = {}
        for name in cfg.DATASETS.TEST:
            folder = ScoreFolder(cfg, checkpoint, name, cls)
            results[name] = cls._score_on(cfg, model, name, folder.path)
            folder.sign()
        return results

    @classmethod
    def _score_on(cls, cfg: CfgNode, model: nn.Module, name: str, folder: Path | None = None) -> Any:
        with explained_failures(LESS_FOR_DETECTING):
            evaluator = cls.build_evaluator(cfg, name, folder or _scratch_folder())
            return inference_on_dataset(model, cls.build_test_loader(cfg, name), evaluator)

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        super().__init__()
        self.cfg, self.folder, self.max_iter = cfg, Path(cfg.OUTPUT_DIR), cfg.SOLVER.MAX_ITER
        self.model = model.train()
        self.device = next(model.parameters()).device
        self.results: Results = {}
        self._steps_done = self._steps_saved = 0
        self._signals: list[int] = []
        # A wrong subset must show now, not after a day of training.
        for name in cfg.DATASETS.TEST:
            self.build_evaluator(cfg, name, _scratch_folder())
        self.validation = next((name for name in cfg.DATASETS.TEST if is_validation(name)), None)

        if cfg.SOLVER.REPLAY > 1:
            check_frozen(model)
        with building("SOLVER"):
            self.optimizer = self.build_optimizer(cfg, model)
            self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        self.dtype = half_type(cfg)
        self.scaler = torch.GradScaler(
            self.device.type, enabled=cfg.SOLVER.AMP.ENABLED and self.dtype == torch.float16
        )
        self.replica = model
        if comm.get_world_size() > 1:
            self.replica = DistributedDataParallel(model, broadcast_buffers=False)

    def resume(self, checkpoint: Path) -> None:
        state = load_weights(self.cfg, self.model, str(checkpoint), whole=True)
        if "optimizer" not in state:
            raise UserError(f"{checkpoint} holds no training state; start from it with MODEL.WEIGHTS instead")
        # Only the momentum is restored. The config decides the settings, such as the weight decay.
        groups = self.optimizer.state_dict()["param_groups"]
        if _layout(groups) != _layout(state["optimizer"]["param_groups"]):
            raise UserError(
                f"{checkpoint} was trained with other layers frozen or decayed, or another optimizer; "
                "resume with its config, or start from it with MODEL.WEIGHTS in another OUTPUT_DIR"
            )
        self.optimizer.load_state_dict(state["optimizer"] | {"param_groups": groups})
        if state["grad_scaler"]:
            self.scaler.load_state_dict(state["grad_scaler"])
        self.start_iter = self._steps_done = self._steps_saved = state["iteration"] + 1
        self._checkpoint = checkpoint
        # The config decides the rates, so a run may be resumed with a longer schedule or a lower rate.
        self.scheduler.last_epoch = self.start_iter
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate

    def fit(self) -> Results:
        """Trains up to `SOLVER.MAX_ITER`, and returns the final scores. Whatever stops it, it saves first."""
        if len(set(comm.all_gather(self.start_iter))) > 1:
            raise UserError(
                f"the machines hold different checkpoints; copy the first one's {self.folder} to all"
            )
        if self.start_iter >= self.max_iter:
            logger.info(
                "This run has finished its %d steps; raise SOLVER.MAX_ITER to train on", self.start_iter
            )
            self._evaluate()
            return self.results
        if self.cfg.SEED >= 0:
            # A resumed run must not see its first batches again.
            seed_all_rng((self.cfg.SEED + comm.get_rank() + self.start_iter * comm.get_world_size()) % 2**32)
        self.start_loading()
        with on_stop_signals(self._note_signal), metric_writers(self.folder, self.max_iter) as writers:
            saver = hooks.CallbackHook(after_step=lambda _: self._save_and_evaluate())
            self.register_hooks([hooks.IterationTimer(), hooks.LRScheduler(), saver, writers])
            try:
                self.train(self.start_iter, self.max_iter)
            except FloatingPointError:
                raise
            except BaseException:
                # The other processes may be waiting for this one, so it saves whatever its rank.
                self._save_progress()
                raise
        return self.results

    def start_loading(self) -> None:
        with building("INPUT or DATALOADER"):
            self.batches: Iterator[Batch] = iter(self.build_train_loader(self.cfg))
        if self.cfg.SOLVER.REPLAY > 1:
            self.batches = replayed(self.batches, self.model, self.cfg.SOLVER.REPLAY)

    def _note_signal(self, number: int) -> None:
        if number == signal.SIGINT and number in self._signals:
            raise KeyboardInterrupt
        self._signals.append(number)

    def _next_batch(self) -> Batch:
        """If a bad image or a signal reaches any process, all stop here, between two steps."""
        batch, reason = [], None
        try:
            batch = [] if self._signals else next(self.batches)
        except Exception as error:
            reason = explain(error, LESS_FOR_TRAINING)
            if not (reason or self._signals):
                raise
        reason = StoppedError(self._signals[0]) if self._signals else reason
        if reason := next(filter(None, comm.all_gather(reason)), None):
            self._save_everywhere()
            raise reason
        return batch

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = self._next_batch()
        self.storage.put_scalar("data_time", time.perf_counter() - start)

        precision = torch.autocast(self.device.type, self.dtype, enabled=self.cfg.SOLVER.AMP.ENABLED)
        with features_of(batch, self.model), precision:
            named = self.replica(batch)
        if self._steps_done == self.start_iter:
            self._check_terms(named)
        losses = torch.stack(list(named.values()))
        self.optimizer.zero_grad()
        self.scaler.scale(losses.sum()).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._record(list(named), losses.detach())
        self._steps_done += 1

    def _check_terms(self, names: Iterable[str]) -> None:
        for option, term in _TERMS.items():
            if value_of(self.cfg, option) and not any(term in name for name in names):
                raise UserError(
                    f"{option} is on, but the model returns no {term}; set it to 0, or have the head add "
                    "its CrowdLoss's terms to its losses"
                )

    def _record(self, names: list[str], losses: Tensor) -> None:
        """All losses reach the host in one transfer, so a further term costs no further sync."""
        if comm.get_world_size() > 1:
            losses = losses / comm.get_world_size()
            distributed.all_reduce(losses)
        values = dict(zip(names, losses.tolist(), strict=True))
        if not math.isfinite(sum(values.values())):
            raise FloatingPointError(f"The losses are {values}")
        self.storage.put_scalars(total_loss=sum(values.values()), **values)

    def _save_and_evaluate(self) -> None:
        steps, period = self._steps_done, self.cfg.TEST.EVAL_PERIOD
        evaluates = steps == self.max_iter or (period > 0 and steps % period == 0)
        # Saved before each evaluation too, which may run out of memory, and which a signal ends at once.
        if evaluates or steps % self.cfg.SOLVER.CHECKPOINT_PERIOD == 0:
            self._save_everywhere()
        if evaluates:
            with stopping_at_once():
                if signals := max(comm.all_gather(self._signals)):
                    raise StoppedError(signals[0])
                self._evaluate()
            for name, score in flatten_results_dict(self.results).items():
                if isinstance(score, Real):
                    self.storage.put_scalar(name, score, smoothing_hint=False)

    def _evaluate(self) -> None:
        self._share_statistics()
        self.results = self.score(self.cfg, self.model, self._checkpoint)
        if (name := self.validation) and self.cfg.TEST.EVAL_PERIOD > 0:
            best = BestCheckpoint(
                self.folder / BEST,
                scoring_settings(self.cfg, name, type(self)),
                lambda model: validation_error(self._score_on(self.cfg, model, name)),
            )
            best.offer(self.model, self._weights(), validation_error(self.results[name]))
        comm.synchronize()

    def _share_statistics(self) -> None:
        """Each process has its own batch-norm statistics, but the scores must be those of the saved model."""
        if comm.get_world_size() > 1:
            for module in self.model.modules():
                if getattr(module, "track_running_stats", False):
                    for buffer in module.buffers():
                        distributed.broadcast(buffer, src=0)

    def _save_everywhere(self) -> None:
        """The first process writes, and the others wait for it."""
        self._save_progress(write=comm.is_main_process())
        comm.synchronize()

    def _save_progress(self, write: bool = True) -> None:
        if self._steps_saved == self._steps_done:
            return
        self._steps_saved = steps = self._steps_done  # Set first, so that a full disk is not tried twice.
        self._checkpoint = self.folder / (FINAL if steps == self.max_iter else numbered_name(steps - 1))
        if write:
            state = {"optimizer": self.optimizer.state_dict(), "grad_scaler": self.scaler.state_dict()}
            save_checkpoint(self._checkpoint, self._weights() | state)
            mark_last(self._checkpoint)

    def _weights(self) -> dict[str, Any]:
        name = self.cfg.DATASETS.TRAIN[0]
        names = MetadataCatalog.get(name).get("thing_classes")
        classes = {"class_names": names and list(map(str, names)), "category_ids": category_ids_of(name)}
        return {"model": self.model.state_dict(), "iteration": self._steps_done - 1, **classes}
