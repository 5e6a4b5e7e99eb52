"""`reploss train` and `train_net.py`: train a detector, or score one with `--eval-only`."""

import logging
import sys
from argparse import REMAINDER, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from reploss.errors import UserError, needs_extra

EXAMPLES = """examples:
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml --num-gpus 4
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml MODEL.REPLOSS.ALPHA 0.3 OUTPUT_DIR output/alpha_0.3
  %(prog)s --config-file CityPersons/reploss_R50_FPN.yaml --eval-only MODEL.WEIGHTS model_final.pth
"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog, parser.formatter_class = EXAMPLES, RawDescriptionHelpFormatter
    add = parser.add_argument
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


def run(options: Namespace) -> None:
    with needs_extra("detectron2"):
        from reploss.engine import launch, load_config

    if not options.config_file:
        raise UserError("name a config, such as --config-file CityPersons/reploss_R50_FPN.yaml")
    cfg = load_config(options.config_file, options.opts)
    flags = options.eval_only, options.resume, "MODEL.WEIGHTS" in options.opts[::2], options.trust_pickle
    url = None if options.dist_url == "auto" else options.dist_url
    place = max(options.num_gpus, 1), options.num_machines, options.machine_rank, url
    launch(partial(_work, cfg, *flags), cfg.MODEL.DEVICE, *place)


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
