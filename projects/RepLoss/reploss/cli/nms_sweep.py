"""`reploss nms-sweep`: the miss rate against the NMS threshold."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from reploss.cli.checkpoint_options import add_config_options
from reploss.errors import needs_extra
from reploss.metrics.results import format_rows


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--dataset", help="by default the first of the first checkpoint's DATASETS.TEST")
    parser.add_argument("--subset", help="by default the protocol's first, such as reasonable")
    parser.add_argument("--thresholds", type=float, nargs="+", metavar="T", help="the config's is added")
    parser.add_argument(
        "--methods", nargs="+", choices=("hard", "linear", "gaussian"), default=["hard", "linear"]
    )
    add_config_options(parser)


def run(options: Namespace) -> str:
    with needs_extra("detectron2"):
        from reploss.inference.nms_sweep import LOW_FPPI, THRESHOLDS, sweep_checkpoints

    title, points = sweep_checkpoints(
        options.checkpoints,
        options.out,
        dataset=options.dataset,
        subset=options.subset,
        thresholds=options.thresholds or THRESHOLDS,
        methods=options.methods,
        config=options.config_file,
        overrides=options.overrides,
    )
    header = ["checkpoint", "NMS", "threshold", "MR-2 %", f"miss % at FPPI {LOW_FPPI}"]
    rows = [
        [
            each.checkpoint,
            each.method,
            f"{each.threshold:g}",
            f"{each.mr:.2f}",
            f"{each.miss_rate_at_low_fppi:.2f}",
        ]
        for each in points
    ]
    table = format_rows(header, rows, text_columns=2)
    return f"{title}\n{table}\nSaved the plot as {options.out / 'nms_sweep.png'}"
