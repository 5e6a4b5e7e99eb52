"""The demo's steps, each one a command that a user would type."""

import os
import shlex
from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from reploss import cli
from reploss.demo.scenes import CITY, write_split

CONFIG = "Demo/reploss_small.yaml"


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(description="Train a small RepLoss detector on generated crowds, and score it.")
    parser.add_argument(
        "--out", type=Path, default=Path("output/demo"), help="a later run adds a number to it"
    )
    parser.add_argument("--scenes", type=int, nargs=2, default=(800, 200), metavar=("TRAIN", "VAL"))
    parser.add_argument("opts", nargs=REMAINDER, help="config keys and values")
    args = parser.parse_args(argv)
    numbered = (Path(f"{args.out}_{number}" if number > 1 else args.out) for number in count(1))
    out = next(folder for folder in numbered if not folder.exists() or not any(folder.iterdir()))
    data, run = out / "data", out / "run"

    print(f"Generating {sum(args.scenes):,} street scenes in {data}. None of this data is real.", flush=True)
    for split, scenes in zip(("train", "val"), args.scenes, strict=True):
        write_split(data, split, scenes)
    os.environ["DETECTRON2_DATASETS"] = str(data)

    images, annotations = (
        data / "citypersons" / kind / "val" for kind in ("leftImg8bit", "gtBboxCityPersons")
    )
    checkpoint = run / "model_final.pth"
    detections = run / "inference/model_final/citypersons_val/detections.json"
    scoring = ["--protocol", "citypersons", "--gt", annotations, "--dt", detections]
    steps: list[list[object]] = [
        ["train", "--config-file", CONFIG, "OUTPUT_DIR", run, *args.opts],
        ["predict", checkpoint, images / CITY, "--out", out / "predictions"],
        [
            "report",
            *scoring,
            "--images",
            images,
            "--names",
            "RepLoss on generated scenes",
            "--out",
            out / "report",
        ],
        ["eval", *scoring],
    ]
    for step in steps:
        words = list(map(str, step))
        print(f"\n$ reploss {shlex.join(words)}", flush=True)
        if status := cli.main(words):
            return status
    print(
        f"\nThese scores are on {args.scenes[1]} generated scenes that the model never saw, not on real ones."
        f"\ncheckpoint  {checkpoint}\npictures    {out / 'predictions' / 'pictures'}\n"
        f"report      {out / 'report' / 'index.html'}"
    )
    return 0
