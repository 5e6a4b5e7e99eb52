"""`reploss train` and `train_net.py`: train a detector, or score one with `--eval-only`."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, default_argument_parser
from detectron2.evaluation import verify_results
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng

from reploss.engine.checkpoints import claim_folder, keep_copy, last_checkpoint, numbered_name
from reploss.engine.config import SAVED_CONFIG, load_config, save_config
from reploss.engine.console import clean_output, start_logging
from reploss.engine.detector import build_detector, check_classes
from reploss.engine.evaluation import evaluate_model
from reploss.engine.launch import launch
from reploss.engine.registration import register_datasets
from reploss.engine.trainer import Trainer
from reploss.engine.weights import load_weights
from reploss.errors import UserError

logger = logging.getLogger(__name__)

EXAMPLES = """examples:
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml --num-gpus 4
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml MODEL.REPLOSS.ALPHA 0.3 OUTPUT_DIR output/alpha_0.3
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml --eval-only MODEL.WEIGHTS model_final.pth
"""


def argument_parser() -> ArgumentParser:
    parser = default_argument_parser(EXAMPLES)
    parser.prog = "reploss train"
    parser.add_argument(
        "--trust-pickle",
        action="store_true",
        help="open a .pkl file in MODEL.WEIGHTS, which can run any code",
    )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = argument_parser().parse_args(argv)
    if not args.config_file:
        raise UserError("name a config, such as --config-file CityPersons/reploss_R50_FPN.yaml")
    with clean_output():
        cfg = load_config(args.config_file, args.opts)
    launch(partial(run, cfg, args), cfg.MODEL.DEVICE, args)
    return 0


def run(cfg: CfgNode, args: Namespace) -> None:
    """One process's share of the work."""
    with clean_output():
        results = _evaluate(cfg, args) if args.eval_only else _train(cfg, args)
        if cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
            verify_results(cfg, results[cfg.DATASETS.TEST[0]])


def _evaluate(cfg: CfgNode, args: Namespace) -> dict[str, Any]:
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST is empty; name the data set to score")
    folder = Path(cfg.OUTPUT_DIR)
    source = str((args.resume and last_checkpoint(folder)) or cfg.MODEL.WEIGHTS)
    model = build_detector(cfg)
    checkpoint = load_weights(cfg, model, source, whole=True, trust_pickle=args.trust_pickle)
    register_datasets(cfg, cfg.DATASETS.TEST)
    check_classes(checkpoint, cfg.DATASETS.TEST[0])
    start_logging(folder)
    logger.info("Scoring %s on %s", source, cfg.MODEL.DEVICE)
    # Another run's model_final.pth must not replace the results of this folder's own.
    path = Path(source).resolve()
    label = path.stem if path.parent == folder.resolve() else f"{path.parent.name}-{path.stem}"
    return evaluate_model(cfg, model, label)


def _train(cfg: CfgNode, args: Namespace) -> dict[str, Any]:
    cfg = DefaultTrainer.auto_scale_workers(cfg, comm.get_world_size())
    if not cfg.DATASETS.TRAIN:
        raise UserError("DATASETS.TRAIN is empty; name the data set to train on")
    if cfg.SOLVER.IMS_PER_BATCH % comm.get_world_size():
        raise UserError(
            f"SOLVER.IMS_PER_BATCH is {cfg.SOLVER.IMS_PER_BATCH}; make it a multiple of the "
            f"{comm.get_world_size()} processes"
        )
    register_datasets(cfg)
    folder = Path(cfg.OUTPUT_DIR)
    with claim_folder(folder, args.resume) if comm.is_main_process() else nullcontext():
        comm.synchronize()
        start_logging(folder)
        if cfg.SEED < 0:
            cfg.SEED = int(comm.shared_random_seed())
        seed_all_rng(cfg.SEED)
        torch.backends.cudnn.benchmark = cfg.CUDNN_BENCHMARK

        model = build_detector(cfg)
        checkpoint = last_checkpoint(folder) if args.resume else None
        if cfg.MODEL.WEIGHTS and not checkpoint:
            load_weights(cfg, model, cfg.MODEL.WEIGHTS, whole=False, trust_pickle=args.trust_pickle)
        trainer = Trainer(cfg, model)
        if checkpoint:
            trainer.resume(checkpoint)
        if comm.is_main_process() and trainer.start_iter < trainer.max_iter:
            if checkpoint:
                # Training on replaces the config, and in the end a finished run's model_final.pth.
                keep_copy(folder / SAVED_CONFIG, f"config_until_{trainer.start_iter}.yaml")
                keep_copy(checkpoint, numbered_name(trainer.start_iter - 1))
            save_config(cfg, folder)
        logger.info(
            "Training on %s with seed %d; the config is %s", cfg.MODEL.DEVICE, cfg.SEED, folder / SAVED_CONFIG
        )
        return trainer.fit()
