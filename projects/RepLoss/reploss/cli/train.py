"""`reploss train` and `train_net.py`: train a detector, or score one with `--eval-only`."""

import logging
import shlex
import sys
from argparse import REMAINDER, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from reploss.errors import UserError, needs_extra
from reploss.outputs import unused_folder

EXAMPLES = """examples:
  %(prog)s --data data.yaml --minutes 10
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml --num-gpus 4
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml MODEL.REPLOSS.ALPHA 0.3 OUTPUT_DIR output/alpha_0.3
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml --eval-only MODEL.WEIGHTS model_final.pth
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = EXAMPLES, RawDescriptionHelpFormatter
    add = parser.add_argument
    add(
        "--data",
        type=Path,
        metavar="PATH",
        help="YOLO's data.yaml, a COCO export or MOT splits; needs no config",
    )
    add("--minutes", type=float, metavar="N", help="with --data: the time to take (default: 10)")
    add(
        "--images",
        type=Path,
        metavar="DIR",
        help="with --data: the images, if it does not say where they are",
    )
    add("--out", type=Path, metavar="DIR", help="with --data: a new folder (default: output/detector)")
    add("--config-file", metavar="FILE", help="a path, or the name of a shipped config")
    add("--resume", action="store_true", help="go on from the last checkpoint in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="score MODEL.WEIGHTS, or with --resume the last checkpoint")
    add("--num-gpus", type=int, default=1, metavar="N", help="on each machine; on a CPU, processes")
    add("--num-machines", type=int, default=1, metavar="N")
    add("--machine-rank", type=int, default=0, metavar="N", help="of this machine, from 0")
    add("--dist-url", metavar="URL", help="where several machines meet, as tcp://HOST:PORT")
    add(
        "--trust-pickle",
        action="store_true",
        help="open a .pkl file in MODEL.WEIGHTS, which can run any code",
    )
    add("opts", nargs=REMAINDER, help="config keys and values")


def run(options: Namespace) -> str | None:
    with needs_extra("detectron2"):
        from reploss.engine import launch, load_config

    if options.data:
        return _train_on_data(options)
    if options.minutes is not None or options.images or options.out:
        raise UserError(
            "--minutes, --images and --out go with --data; a config has SOLVER.MAX_ITER and OUTPUT_DIR"
        )
    if not options.config_file:
        raise UserError(
            "name your data with --data, or a config, such as --config-file CityPersons/reploss_R50_FPN.yaml"
        )
    cfg = load_config(options.config_file, options.opts)
    flags = options.eval_only, options.resume, "MODEL.WEIGHTS" in options.opts[::2], options.trust_pickle
    url = None if options.dist_url == "auto" else options.dist_url
    place = max(options.num_gpus, 1), options.num_machines, options.machine_rank, url
    launch(partial(_work, cfg, *flags), cfg.MODEL.DEVICE, *place)
    return None


def _train_on_data(options: Namespace) -> str:
    from reploss.engine import train_on_data
    from reploss.metrics import format_table

    if (
        options.config_file
        or options.resume
        or options.eval_only
        or options.num_gpus * options.num_machines > 1
    ):
        raise UserError(
            "--data starts a new run in one process; to resume, score or spread it, give the config.yaml "
            "that it wrote as --config-file"
        )
    out = options.out or unused_folder(Path("output/detector"))
    minutes = 10 if options.minutes is None else options.minutes
    done = train_on_data(options.data, out, minutes, images=options.images, overrides=options.opts)
    share = done.cfg.DATASETS.CUSTOM.HOLD_OUT
    lines = [
        f"Trained for {done.cfg.SOLVER.MAX_ITER:,} steps. Scores on "
        + (f"the last {share:.0%} of the data, which was held out:" if share else "the validation split:"),
        format_table(done.evaluation),
        "",
    ]
    use = ["reploss", "predict", str(done.checkpoint), "IMAGES"]
    if best := done.threshold:
        use += ["--draw-above", str(best.score)]
        gives = f"finds {best.recall:.0f}% of the people, and {best.precision:.0f}% of its boxes are right"
        lines.append(f"threshold   {best.score}: {gives}")
    else:
        lines.append("threshold   none, as it found nobody; give it more --minutes")
    lines += [
        f"checkpoint  {done.checkpoint}",
        f"report      {done.report}",
        f"use it      {shlex.join(use)}",
    ]
    return "\n".join(lines)


def _work(cfg: Any, eval_only: bool, resume: bool, names_weights: bool, trust_pickle: bool) -> None:
    """One process's share."""
    from detectron2.evaluation import verify_results
    from detectron2.utils import comm

    from reploss.engine import score_checkpoint, train_detector
    from reploss.engine.logs import logging_to
    from reploss.engine.training.checkpoints import last_checkpoint

    with logging_to(logging.StreamHandler(sys.stdout)) if comm.is_main_process() else nullcontext():
        if eval_only:
            last = last_checkpoint(Path(cfg.OUTPUT_DIR)) if resume and not names_weights else None
            results = score_checkpoint(cfg, last, trust_pickle=trust_pickle)
        else:
            results = train_detector(cfg, resume=resume, trust_pickle=trust_pickle)
        if cfg.TEST.EXPECTED_RESULTS and comm.is_main_process():
            verify_results(cfg, results[cfg.DATASETS.TEST[0]])
