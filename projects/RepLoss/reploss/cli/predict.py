"""`reploss predict`: a detector on images and videos."""

import signal
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tqdm import tqdm

from reploss.cli.checkpoint_options import add_config_options
from reploss.errors import UserError
from reploss.inference import Predictor, predict_files
from reploss.inference.inputs import PICTURES, VIDEOS
from reploss.inference.predict_files import DETECTIONS, ROWS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a checkpoint, or a hub detector such as hf://facebook/detr-resnet-50")
    add("inputs", type=Path, nargs="+", metavar="input", help="images, videos, or folders to search")
    add("--out", type=Path, metavar="DIR", help="default: predictions, or predictions-2 if that exists")
    add("--classes", nargs="+", metavar="NAME", help="default: all of a checkpoint's; a hub model's people")
    add("--draw-above", type=float, default=0.5, metavar="SCORE", help="default: %(default)s")
    add("--before-nms", action="store_true", help="also save and draw the boxes before NMS")
    add("--part-scores", action="store_true", help="also save OR-CNN's visibility of each part")
    add("--batch-size", type=int, metavar="N", help="default: 8 on a GPU, 1 on a CPU")
    add("--overwrite", action="store_true", help="replace earlier results in --out")
    add_config_options(parser)


def run(options: Namespace) -> None:
    predictor = Predictor(
        options.checkpoint,
        options.config_file,
        options.overrides,
        classes=options.classes,
        batch_size=options.batch_size,
    )
    with _saying_what_was_kept():
        outcome = predict_files(
            predictor,
            options.inputs,
            options.out,
            draw_above=options.draw_above,
            before_nms=options.before_nms,
            part_scores=options.part_scores,
            overwrite=options.overwrite,
            on_problem=lambda problem: tqdm.write(problem, sys.stderr),
        )
    out = outcome.out
    if outcome.images:
        images = _count(outcome.images, "image")
        print(f"Saved the detections of {images} in {out / DETECTIONS}, and pictures in {out / PICTURES}")
    if outcome.videos:
        frames = f"{_count(outcome.frames, 'frame')} of {_count(outcome.videos, 'video')}"
        print(f"Saved the rows of {frames} in {out / ROWS}, and the drawn video in {out / VIDEOS}")
    if outcome.images or outcome.videos:
        print(f"Drew {_count(outcome.drawn, 'detection')} with a score above {options.draw_above:g}")
    if outcome.problems:
        given = _count(
            outcome.given_images + outcome.given_videos, "file" if outcome.given_videos else "image"
        )
        raise UserError(f"{len(outcome.problems):,} of {given} could not be read whole; they are named above")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def _saying_what_was_kept() -> Iterator[None]:
    """A scheduler's SIGTERM counts as Ctrl-C."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except (KeyboardInterrupt, UserError, OSError) as error:
        for note in getattr(error, "__notes__", ()):
            print(f"stopped early; {note}", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier)
