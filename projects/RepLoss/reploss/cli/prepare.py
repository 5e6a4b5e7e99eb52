"""`reploss prepare`: Caltech's videos as frames."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from reploss.datasets import extract_frames


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", help="holds setNN/VNNN.seq (default: $DETECTRON2_DATASETS/caltech)"
    )
    parser.add_argument(
        "--splits",
        nargs="+",
        default=["train10x", "test"],
        metavar="SPLIT",
        help="of train, train10x, test, eth, inria_train and inria_test (default: train10x test)",
    )
    parser.add_argument("--out", metavar="DIR", help="(default: FOLDER/images)")


def run(options: Namespace) -> str:
    default = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser() / "caltech"
    folder = Path(options.folder or default)
    out = options.out or folder / "images"
    written, kept = extract_frames(folder, options.splits, out)
    return f"Wrote {written:,} frames to {out}; {kept:,} were already there"
