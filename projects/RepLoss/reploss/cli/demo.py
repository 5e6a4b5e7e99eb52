"""`reploss demo`: its steps are the commands that a user would type."""

import shlex
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from reploss.cli import run_command
from reploss.demo.scenes import CITY, write_split
from reploss.outputs import unused_folder

CONFIG = "Demo/reploss_small.yaml"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("output/demo"), help="a later run adds a number to it"
    )
    parser.add_argument("--scenes", type=int, nargs=2, default=(800, 200), metavar=("TRAIN", "VAL"))
    parser.add_argument("opts", nargs=REMAINDER, help="config keys and values")


def run(options: Namespace) -> str:
    out = unused_folder(options.out)
    data, training = out / "data", out / "run"

    print(
        f"Generating {sum(options.scenes):,} street scenes in {data}. None of this data is real.", flush=True
    )
    for split, scenes in zip(("train", "val"), options.scenes, strict=True):
        write_split(data, split, scenes)

    images, annotations = (
        data / "citypersons" / kind / "val" for kind in ("leftImg8bit", "gtBboxCityPersons")
    )
    checkpoint = training / "model_final.pth"
    detections = training / "inference/model_final/citypersons_val/detections.json"
    scoring = ["--protocol", "citypersons", "--gt", annotations, "--dt", detections]
    steps: list[list[object]] = [
        ["train", "--config-file", CONFIG, "OUTPUT_DIR", training, "DATASETS.ROOT", data, *options.opts],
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
        run_command(words)
    return (
        f"\nThese scores are on {options.scenes[1]} generated scenes that the model never saw, "
        "not on real ones."
        f"\ncheckpoint  {checkpoint}\npictures    {out / 'predictions' / 'pictures'}\n"
        f"report      {out / 'report' / 'index.html'}"
    )
