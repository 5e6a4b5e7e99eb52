"""`reploss compare`: two detectors' difference."""

import json
from argparse import ArgumentParser, Namespace

from reploss.cli.resampling import add_resampling_options
from reploss.cli.scoring import add_scoring_options, evaluate_all
from reploss.errors import UserError
from reploss.metrics import compare, format_comparison


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_options(parser, "detections; give it twice, for A and then B")
    add_resampling_options(parser)
    parser.add_argument("--json", action="store_true", help="print unrounded scores as JSON")


def run(options: Namespace) -> str:
    if len(options.dt) != 2:
        raise UserError(f"compare takes exactly two --dt, not {len(options.dt)}")
    a, b = evaluate_all(options)
    comparison = compare(a, b, options.resamples, options.seed, resample_by=options.resample_by)
    if options.json:
        return json.dumps(comparison.to_dict() | {"a": options.dt[0], "b": options.dt[1]})
    return f"A: {options.dt[0]}\nB: {options.dt[1]}\n{format_comparison(comparison)}"
