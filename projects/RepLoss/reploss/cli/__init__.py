"""The `reploss` command. Only this package knows argparse, prints or exits.

A subcommand is a module here with `add_arguments(parser)` and `run(options)`, which returns the text to
print, and a row of `COMMANDS`. Only the chosen one is imported, so that `--help` is instant.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from io import TextIOWrapper
from typing import NoReturn

from reploss import __version__
from reploss.errors import UserError
from reploss.signal_stack import take_signals_on_own_stack

COMMANDS = {
    "eval": "score detections as the official evaluators do",
    "compare": "give two detectors' difference with a 95 percent interval",
    "report": "write an HTML report on why detectors fail",
    "prepare": "extract the frames of Caltech's videos",
    "train": "train or evaluate a detector, with Detectron2's usual flags",
    "predict": "find people in images and videos, with a checkpoint or a hub model",
    "export": "write a checkpoint as ONNX, and check it in ONNX Runtime",
    "nms-sweep": "find the best NMS setting for detection files or checkpoints",
    "nms": "apply NMS or Soft-NMS to detection files",
    "demo": "train a small detector on generated crowds, and score it",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def run_command(argv: list[str]) -> None:
    parser = _Parser(prog="reploss", description="Score, diagnose and train detectors of people in crowds.")
    parser.add_argument("--version", action="version", version=f"reploss {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND")
    parser.set_defaults(run=lambda _: parser.format_help().rstrip())
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if argv[:1] == [name]:
            module = import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    options = parser.parse_args(argv)
    if text := options.run(options):
        print(text, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may be outside the terminal's encoding.
    take_signals_on_own_stack()
    try:
        run_command(list(sys.argv[1:] if argv is None else argv))
        return 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails again.
        return 1
    except (UserError, OSError) as error:
        line = "".join(char if char.isprintable() else " " for char in str(error))
        print(f"reploss: {line}", file=sys.stderr)
        return error.exit_status if isinstance(error, UserError) else 2
    except KeyboardInterrupt:
        return 130
