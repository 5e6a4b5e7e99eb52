"""The options of the commands that give intervals."""

from argparse import ArgumentParser


def add_resampling_options(parser: ArgumentParser) -> None:
    parser.add_argument("--resamples", type=int, default=1000, metavar="N", help="(default: 1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the resampling (default: 0)")
