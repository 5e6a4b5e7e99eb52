"""The options of the commands that open a checkpoint."""

from argparse import ArgumentParser
from pathlib import Path


def add_config_options(parser: ArgumentParser) -> None:
    """They arrive as `config_file` and `overrides`, which is keys and values in turn."""
    add = parser.add_argument
    add("--config-file", type=Path, metavar="FILE", help="by default the config.yaml beside the checkpoint")
    add(
        "--set",
        dest="overrides",
        nargs=2,
        action="extend",
        default=[],
        metavar=("KEY", "VALUE"),
        help="change a config key",
    )
