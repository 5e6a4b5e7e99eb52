"""`reploss eval`: one detector's scores."""

import json
from argparse import ArgumentParser, Namespace

from reploss.cli.scoring import add_scoring_options, evaluate_all
from reploss.errors import UserError
from reploss.metrics import format_table


def add_arguments(parser: ArgumentParser) -> None:
    add_scoring_options(parser, "detections: COCO JSON, text rows, YOLO, MOTChallenge or a benchmark's own")
    parser.add_argument("--json", action="store_true", help="print unrounded scores as JSON")


def run(options: Namespace) -> str:
    if len(options.dt) != 1:
        raise UserError("eval takes one --dt; compare takes two, and report any number")
    (evaluation,) = evaluate_all(options)
    return json.dumps(evaluation.to_dict()) if options.json else format_table(evaluation)
