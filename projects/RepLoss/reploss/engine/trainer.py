"""The training loop.

It builds on `TrainerBase`, because Detectron2 0.6's `DefaultTrainer` needs CUDA for several processes and for
mixed precision, and leaves the optimizer out of its checkpoints.
"""

import logging
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.data import MetadataCatalog, build_detection_train_loader
from detectron2.engine import TrainerBase, default_writers, hooks
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from reploss.engine.checkpoints import BEST, FINAL, mark_last, numbered_name, save_checkpoint
from reploss.engine.config_checks import building
from reploss.engine.evaluation import CrowdEvaluator, evaluate_model
from reploss.engine.mapper import CrowdMapper
from reploss.engine.weights import load_weights, read_checkpoint
from reploss.errors import UserError

logger = logging.getLogger(__name__)


class Trainer(TrainerBase):
    """Trains `model` on `DATASETS.TRAIN`, in `OUTPUT_DIR`, and scores it on `DATASETS.TEST`.

    The data sets must be registered. `results` holds the latest scores.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        super().__init__()
        self.cfg, self.folder, self.max_iter = cfg, Path(cfg.OUTPUT_DIR), cfg.SOLVER.MAX_ITER
        self.model = model.train()
        self.device = next(model.parameters()).device
        self.results: dict[str, Any] = {}
        evaluators = [CrowdEvaluator(cfg, name) for name in cfg.DATASETS.TEST]
        self.validation = next((each.dataset_name for each in evaluators if each.split.is_validation), None)

        clipping = cfg.SOLVER.CLIP_GRADIENTS
        self.clips_full_model = clipping.ENABLED and clipping.CLIP_TYPE == "full_model"
        # Detectron2's optimizer knows only the kinds of clipping that go tensor by tensor.
        stock = cfg.clone()
        stock.SOLVER.CLIP_GRADIENTS["ENABLED"] = clipping.ENABLED and not self.clips_full_model
        with building("SOLVER"):
            self.optimizer = build_optimizer(stock, model)
            self.scheduler = build_lr_scheduler(cfg, self.optimizer)
        self.dtype = getattr(torch, cfg.SOLVER.AMP.DTYPE)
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
        if [each["params"] for each in groups] != [
            each["params"] for each in state["optimizer"]["param_groups"]
        ]:
            raise UserError(
                f"{checkpoint} was trained with other layers frozen or decayed; resume with its config, or "
                "start from it with MODEL.WEIGHTS in another OUTPUT_DIR"
            )
        self.optimizer.load_state_dict(state["optimizer"] | {"param_groups": groups})
        if state["grad_scaler"]:
            self.scaler.load_state_dict(state["grad_scaler"])
        self.start_iter = state["iteration"] + 1
        # The config decides the rates, so a run may be resumed with a longer schedule or a lower rate.
        self.scheduler.last_epoch = self.start_iter
        for group, rate in zip(self.optimizer.param_groups, self.scheduler.get_lr(), strict=True):
            group["lr"] = rate

    def fit(self) -> dict[str, Any]:
        """Trains up to `SOLVER.MAX_ITER`, and returns the final scores."""
        if len(set(comm.all_gather(self.start_iter))) > 1:
            raise UserError(
                f"the machines hold different checkpoints; copy the first one's {self.folder} to all"
            )
        if self.start_iter >= self.max_iter:
            logger.info(
                "This run has finished its %d steps; raise SOLVER.MAX_ITER to train on", self.start_iter
            )
            return evaluate_model(self.cfg, self.model, "model_final")
        if self.cfg.SEED >= 0:
            # A resumed run must not see its first batches again.
            seed_all_rng((self.cfg.SEED + comm.get_rank() + self.start_iter * comm.get_world_size()) % 2**32)
        with building("INPUT or DATALOADER"):
            loader = build_detection_train_loader(self.cfg, mapper=CrowdMapper(self.cfg, is_train=True))
        self.batches: Iterator[list[dict[str, Any]]] = iter(loader)
        self.register_hooks(
            [
                hooks.IterationTimer(),
                hooks.LRScheduler(),
                hooks.CallbackHook(after_step=lambda _: self._save_and_evaluate()),
                hooks.PeriodicWriter(default_writers(str(self.folder), self.max_iter))
                if comm.is_main_process()
                else None,
            ]
        )
        self.train(self.start_iter, self.max_iter)
        return self.results

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self.batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)

        with torch.autocast(self.device.type, self.dtype, enabled=self.cfg.SOLVER.AMP.ENABLED):
            named = self.replica(batch)
        losses = torch.stack(list(named.values()))
        self.optimizer.zero_grad()
        self.scaler.scale(losses.sum()).backward()
        if self.clips_full_model:
            clipping = self.cfg.SOLVER.CLIP_GRADIENTS
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.model.parameters(), clipping.CLIP_VALUE, clipping.NORM_TYPE)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._record(list(named), losses.detach())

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
        steps, period = self.iter + 1, self.cfg.TEST.EVAL_PERIOD
        is_final = steps == self.max_iter
        evaluates = is_final or (period > 0 and steps % period == 0)
        # Saved before each evaluation too, which may meet a bad image or run out of memory.
        if comm.is_main_process() and (evaluates or steps % self.cfg.SOLVER.CHECKPOINT_PERIOD == 0):
            path = self.folder / (FINAL if is_final else numbered_name(self.iter))
            self._save(path, optimizer=self.optimizer.state_dict(), grad_scaler=self.scaler.state_dict())
            mark_last(path)
        if evaluates:
            self._share_statistics()
            self.results = evaluate_model(self.cfg, self.model, "model_final" if is_final else "periodic")
            for name, subsets in self.results.items():
                for subset, scores in subsets.items():
                    for metric, score in scores.items():
                        self.storage.put_scalar(f"{name}/{subset}/{metric}", score, smoothing_hint=False)
            if comm.is_main_process() and self.validation and period > 0:
                self._keep_best(self.results[self.validation])
            comm.synchronize()

    def _share_statistics(self) -> None:
        """Each process has its own batch-norm statistics, but the scores must be those of the saved model."""
        if comm.get_world_size() > 1:
            for module in self.model.modules():
                if getattr(module, "track_running_stats", False):
                    for buffer in module.buffers():
                        distributed.broadcast(buffer, src=0)

    def _keep_best(self, subsets: dict[str, dict[str, float]]) -> None:
        """Judges by the first subset that has a score: its MR-2, or under VOC's protocol 100 - AP."""
        scores = next((scores for scores in subsets.values() if scores), None)
        if scores is None:
            return
        error, path = scores["mr"] if "mr" in scores else 100 - scores["ap"], self.folder / BEST
        # The score to beat lives in the file itself, so the two agree however a run was interrupted.
        if not path.exists() or error < read_checkpoint(path).get("validation_error", math.inf):
            self._save(path, validation_error=error)

    def _save(self, path: Path, **extra: Any) -> None:
        weights = self.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError("The weights are not finite")
        metadata = MetadataCatalog.get(self.cfg.DATASETS.TRAIN[0])
        classes = {"class_names": metadata.get("thing_classes"), "category_ids": metadata.get("category_ids")}
        save_checkpoint(path, {"model": weights, "iteration": self.iter, **classes, **extra})
        logger.info("Saved %s", path)
