"""The options of the commands that give intervals."""

from argparse import ArgumentParser

from reploss.metrics.resampling import RESAMPLE_BY


def add_resampling_options(parser: ArgumentParser) -> None:
    parser.add_argument("--resamples", type=int, default=1000, metavar="N", help="(default: 1000)")
    parser.add_argument(
        "--resample-by",
        choices=RESAMPLE_BY,
        help="what is taken to be independent (default: videos if the annotations name them, else images)",
    )
    parser.add_argument("--seed", type=int, default=0, help="of the resampling (default: 0)")
