"""`reploss nms-sweep`: the scores against the NMS threshold, and the setting to use."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from reploss.cli.checkpoint_options import add_config_options
from reploss.cli.resampling import add_resampling_options
from reploss.cli.scoring import add_scoring_options, naming_options
from reploss.errors import UserError
from reploss.metrics import evaluate_files

_FOR_FILES = dict(evaluate_files.__kwdefaults__ or {}) | {"against": None}
_SHARED = ("out", "subset", "thresholds", "methods", "metric", "resamples", "seed", "resample_by")


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s (--gt PATH --dt PATH | CHECKPOINT ...) --out DIR [options]"
    add = parser.add_argument
    add("checkpoints", type=Path, nargs="*", metavar="CHECKPOINT", help="in place of --gt and --dt")
    add("--out", type=Path, required=True, metavar="DIR", help="for the scores as JSON, and their plot")
    add("--subset", help="by default the protocol's first, such as reasonable")
    add("--thresholds", type=float, nargs="+", metavar="T", help="(default: 0.3 to 0.7, and a config's own)")
    add("--methods", nargs="+", choices=("hard", "linear", "gaussian"), help="(default: hard linear)")
    add("--metric", choices=("mr", "ap", "ap_coco"), help="to choose by (default: mr, and ap for voc)")
    add("--against", type=float, metavar="T", help="for files: beat NMS at T, not the file as it is")
    add_resampling_options(parser)
    add_scoring_options(parser, "detections, best saved with the detector's NMS off")
    for action in parser._actions:
        action.required &= action.dest == "out"
    add("--dataset", help="for checkpoints: by default the first of the first one's DATASETS.TEST")
    add_config_options(parser)


def run(options: Namespace) -> str:
    if options.subsets:
        if options.subset or len(options.subsets) > 1:
            raise UserError("nms-sweep chooses by one subset at a time")
        options.subset, options.subsets = options.subsets[0], None
    shared = {name: value for name in _SHARED if (value := getattr(options, name)) is not None}
    reading = _changed(options, _FOR_FILES)
    if options.checkpoints:
        _refuse(_changed(options, {"gt": None, "dt": None}) | reading, "detection files, not checkpoints")
    elif options.gt and options.dt:
        _refuse(_changed(options, {"dataset": None, "config_file": None, "overrides": []}), "checkpoints")
    else:
        raise UserError("give --gt and --dt, or checkpoints (see reploss nms-sweep --help)")

    from reploss.inference import nms  # It loads torch, which --help should not wait for.

    if options.checkpoints:
        config = {"dataset": options.dataset, "config": options.config_file, "overrides": options.overrides}
        sweep = nms.sweep_checkpoints(options.checkpoints, **shared, **config)
    else:
        with naming_options():
            sweep = nms.sweep_files(options.gt, *options.dt, **shared, **reading)
    return f"{nms.format_sweep(sweep)}\n\nSaved the plot as {options.out / 'nms_sweep.png'}"


def _changed(options: Namespace, defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        name: getattr(options, name) for name, usual in defaults.items() if getattr(options, name) != usual
    }


def _refuse(given: dict[str, Any], form: str) -> None:
    for name in given:
        raise UserError(f"--{'set' if name == 'overrides' else name.replace('_', '-')} is only for {form}")
