"""A whole training run, or the scoring of one checkpoint: what `reploss train` does in each process."""

import logging
from contextlib import nullcontext
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from reploss.engine.config import SAVED_CONFIG, save_config
from reploss.engine.config_checks import check_backend
from reploss.engine.data import register_datasets
from reploss.engine.failures import LESS_FOR_DETECTING, explained_failures
from reploss.engine.logs import log_file
from reploss.engine.models import build_detector, check_classes
from reploss.engine.training.checkpoints import (
    claim_folder,
    keep_copy,
    last_checkpoint,
    numbered_name,
    set_aside_later,
)
from reploss.engine.training.loop import Results, Trainer
from reploss.engine.training.scores import rename_scores
from reploss.engine.weights import load_weights, local_path
from reploss.errors import UserError
from reploss.files import PathLike

logger = logging.getLogger(__name__)


def score_checkpoint(
    cfg: CfgNode,
    checkpoint: PathLike | None = None,
    *,
    trust_pickle: bool = False,
    trainer: type[Trainer] = Trainer,
) -> Results:
    """Scores a checkpoint, by default `MODEL.WEIGHTS`, on each of `DATASETS.TEST`.

    Args:
        trust_pickle: whether to open a .pkl file from outside the model zoo, which can run any code.
        trainer: the class whose test loader and evaluator to use.
    """
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST is empty; name the data set to score")
    source = str(checkpoint or cfg.MODEL.WEIGHTS)
    with explained_failures(LESS_FOR_DETECTING):
        model = build_detector(cfg, for_training=False)
        content = load_weights(cfg, model, source, whole=True, trust_pickle=trust_pickle)
        register_datasets(cfg, cfg.DATASETS.TEST)
        check_classes(content.get("class_names"), cfg.DATASETS.TEST[0])
        trainer.check_data(cfg.DATASETS.TEST)
        with log_file(Path(cfg.OUTPUT_DIR)):
            logger.info("Scoring %s on %s", source, cfg.MODEL.DEVICE)
            return trainer.score(cfg, model, local_path(source))


def train_detector(
    cfg: CfgNode, *, resume: bool = False, trust_pickle: bool = False, trainer: type[Trainer] = Trainer
) -> Results:
    """Trains in `OUTPUT_DIR`, and returns the final scores on each of `DATASETS.TEST`.

    Args:
        resume: whether to go on from the folder's last checkpoint, if it has one.
        trust_pickle: whether `MODEL.WEIGHTS` may be a .pkl file, which can run any code.
        trainer: `Trainer`, or a subclass.
    """
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size()).clone()
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN is empty; name the data set to train on")
    if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}; make it a multiple of the "
            f"{comm.get_world_size()} processes"
        )
    check_backend(cfg)
    register_datasets(cfg)
    folder = Path(cfg.OUTPUT_DIR)
    with explained_failures(), claim_folder(folder, resume) if comm.is_main_process() else nullcontext():
        comm.synchronize()
        with log_file(folder):
            loop = _prepare(cfg, last_checkpoint(folder) if resume else None, trust_pickle, trainer)
            logger.info(
                "Training on %s with seed %d; the config is %s",
                cfg.MODEL.DEVICE,
                cfg.SEED,
                folder / SAVED_CONFIG,
            )
            return loop.fit()


def _prepare(cfg: CfgNode, checkpoint: Path | None, trust_pickle: bool, trainer: type[Trainer]) -> Trainer:
    if cfg.SEED < 0:
        cfg["SEED"] = int(comm.shared_random_seed())
    seed_all_rng(cfg.SEED)
    torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK
    model = build_detector(cfg)
    if cfg.MODEL.WEIGHTS and not checkpoint:
        load_weights(cfg, model, cfg.MODEL.WEIGHTS, whole=False, trust_pickle=trust_pickle)
    loop = trainer(cfg, model)
    if checkpoint:
        loop.resume(checkpoint)
    trainer.check_data((*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST))
    if comm.is_main_process() and loop.start_iter < loop.max_iter:
        # Training replaces the config, and in the end a finished run's model_final.pth.
        keep_copy(loop.folder / SAVED_CONFIG, f"config_until_{loop.start_iter}.yaml")
        if checkpoint:
            set_aside_later(checkpoint, loop.start_iter)
            numbered = numbered_name(loop.start_iter - 1)
            keep_copy(checkpoint, numbered)
            rename_scores(loop.folder, checkpoint.stem, Path(numbered).stem)
        save_config(cfg, loop.folder)
    return loop
