"""The `reploss` command. Only this package knows argparse, prints or exits.

A subcommand is a module here with `add_arguments(parser)` and `run(options)`, which returns the text to
print, and a row of `COMMANDS`. Only the chosen one is imported, so that `--help` is instant.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

from reploss.errors import UserError

COMMANDS = {
    "eval": "score detections as the official evaluators do",
    "compare": "give two detectors' difference with a 95 percent interval",
    "report": "write an HTML report on why detectors fail",
    "prepare": "extract the frames of Caltech's videos",
}
_DETECTRON2_COMMANDS = {
    "train": "train or evaluate a detector, with Detectron2's usual flags",
    "predict": "run a checkpoint on images",
    "nms-sweep": "plot a checkpoint's miss rate against the NMS threshold",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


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
    parser = _Parser(prog="reploss", description="Score, diagnose and train detectors of people in crowds.")
    commands = parser.add_subparsers(metavar="COMMAND")
    parser.set_defaults(run=lambda _: parser.format_help().rstrip())
    for name, summary in (COMMANDS | _DETECTRON2_COMMANDS).items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv[:1] == [name]:
            module = import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    options = parser.parse_args(argv)
    if text := options.run(options):
        print(text, flush=True)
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
