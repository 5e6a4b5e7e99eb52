"""`reploss predict`: a checkpoint on images."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from tqdm import tqdm

from reploss.cli.checkpoint_options import add_config_options
from reploss.errors import UserError, needs_extra


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path)
    add("images", type=Path, nargs="+", help="image files, or folders to search")
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    add("--draw-above", type=float, default=0.5, metavar="SCORE", help="default: %(default)s")
    add("--before-nms", action="store_true", help="also save and draw the boxes before NMS")
    add("--part-scores", action="store_true", help="also save OR-CNN's visibility of each part")
    add("--overwrite", action="store_true", help="replace earlier results in --out")
    add_config_options(parser)


def run(options: Namespace) -> None:
    with needs_extra("detectron2"):
        from reploss.inference import Predictor, predict_files

    done, total = predict_files(
        Predictor(options.checkpoint, options.config_file, options.overrides),
        options.images,
        options.out,
        draw_above=options.draw_above,
        before_nms=options.before_nms,
        part_scores=options.part_scores,
        overwrite=options.overwrite,
        on_unreadable=lambda error: tqdm.write(f"skipped {error}", sys.stderr),
    )
    print(
        f"Saved the detections of {done:,} images in {options.out / 'detections.json'}, "
        f"and pictures in {options.out / 'pictures'}"
    )
    if done < total:
        raise UserError(f"{total - done:,} of {total:,} images could not be read; they are named above")
