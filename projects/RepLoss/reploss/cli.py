"""The `reploss` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from reploss.errors import UserError

PROTOCOL_NAMES = ("citypersons", "caltech", "caltech_new", "crowdhuman", "voc", "eth", "inria")

_DETECTRON2_COMMANDS = {
    "train": "train or evaluate a detector, with Detectron2's usual flags",
    "predict": "run a checkpoint on images",
    "nms-sweep": "plot a checkpoint's miss rate against the NMS threshold",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def _add_scoring_options(parser: argparse.ArgumentParser, detections_help: str) -> None:
    add = parser.add_argument
    add("--protocol", required=True, type=str.lower, choices=PROTOCOL_NAMES, help="whose rules to score by")
    add("--gt", required=True, metavar="PATH", help="annotations: the official file or folder, or COCO JSON")
    add("--dt", required=True, metavar="PATH", action="extend", nargs="+", help=detections_help)
    add(
        "--subsets",
        nargs="+",
        action="extend",
        metavar="SUBSET",
        help="names, or bounds such as height=50:100,visibility=0.2:0.65 (default: all of the protocol's)",
    )
    add("--iou", type=float, default=0.5, metavar="T", help="the overlap that a hit needs (default: 0.5)")
    add("--classes", nargs="+", metavar="NAME", help="classes to score (default: all for voc, else people)")
    add("--split", help="the split of a Caltech or VOC folder (default: test)")
    add("--images", metavar="DIR", help="the images, for the report's gallery and for sizes that files lack")
    add("--ap", choices=("11-point", "area"), help="voc: how AP is computed (default: 11-point for 2007)")
    add("--no-edge-rule", action="store_true", help="caltech: keep targets within 5 px of the image's edge")
    add(
        "--height-scale",
        type=float,
        default=1.0,
        metavar="S",
        help="scale detections' heights about their centre first (Caltech's HOG needs 0.78125)",
    )


def _add_resampling_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--resamples", type=int, default=1000, metavar="N", help="(default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the resampling (default: 0)")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="reploss", description="Score, diagnose and train detectors of people in crowds.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")

    score = add_command("eval", "score detections as the official evaluators do")
    _add_scoring_options(score, "detections: a COCO results list, text rows, or the benchmark's own format")
    score.add_argument("--json", action="store_true", help="print unrounded scores as JSON")

    compare = add_command("compare", "give two detectors' difference with a 95 percent interval")
    _add_scoring_options(compare, "detections; give it twice, for A and then B")
    _add_resampling_options(compare)
    compare.add_argument("--json", action="store_true", help="print unrounded scores as JSON")

    report = add_command("report", "write an HTML report on why detectors fail")
    _add_scoring_options(report, "detections; repeat it for several detectors, the baseline first")
    _add_resampling_options(report)
    report.add_argument("--out", required=True, metavar="DIR", help="where to write index.html and figures")
    report.add_argument("--names", nargs="+", metavar="NAME", help="one for each --dt (default: file names)")
    report.add_argument(
        "--fppi", type=float, default=0.1, help="count errors at this many false positives per image (0.1)"
    )

    prepare = add_command("prepare", "extract the frames of Caltech's videos")
    prepare.add_argument(
        "folder", nargs="?", help="holds setNN/VNNN.seq (default: $DETECTRON2_DATASETS/caltech)"
    )
    prepare.add_argument(
        "--splits",
        nargs="+",
        default=["train10x", "test"],
        metavar="SPLIT",
        help="of train, train10x, test, eth, inria_train and inria_test (default: train10x test)",
    )
    prepare.add_argument("--out", metavar="DIR", help="(default: FOLDER/images)")

    for name, summary in _DETECTRON2_COMMANDS.items():
        add_command(name, f"{summary} (needs Detectron2)")
    return parser


def _run_with_detectron2(command: str, argv: list[str]) -> int:
    if find_spec("detectron2") is None:
        raise UserError(
            f"{command} needs Detectron2: install it with `conda install -c conda-forge detectron2`, "
            "or run `make env` in a checkout of RepLoss"
        )
    status = import_module(f"reploss.engine.{command.replace('-', '_')}").main(argv)
    return status if isinstance(status, int) else 0


def _run(argv: list[str]) -> int:
    if argv and argv[0] in _DETECTRON2_COMMANDS:
        return _run_with_detectron2(argv[0], argv[1:])
    parser = _build_parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help()
    else:
        from reploss.commands import COMMANDS

        print(COMMANDS[options.command](options), flush=True)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        return 1
    except (UserError, OSError) as error:
        line = "".join(char if char.isprintable() else " " for char in str(error))
        print(f"reploss: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
