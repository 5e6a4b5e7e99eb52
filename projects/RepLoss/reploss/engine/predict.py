"""`reploss predict`: a checkpoint on images gives drawn pictures and a COCO results list."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from detectron2.data.detection_utils import build_augmentation, convert_PIL_to_numpy
from detectron2.data.transforms import AugInput, AugmentationList
from detectron2.structures import Instances
from PIL import Image
from tqdm import tqdm

from reploss.datasets import write_coco_results
from reploss.datasets.images import IMAGE_SUFFIXES, read_picture
from reploss.engine.console import clean_output
from reploss.engine.evaluation import Found, to_detections
from reploss.engine.pictures import draw_candidates, draw_detections
from reploss.engine.trained import TrainedDetector, add_config_arguments
from reploss.errors import UserError
from reploss.files import atomic_path, files_in, write_atomically
from reploss.modeling.part_pooling import PARTS
from reploss.modeling.rcnn import rescale

PICTURES, BEFORE_NMS = "pictures", "before_nms"
MAX_DEPTH = 16


def argument_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "reploss predict", description="Detect people in images with a trained checkpoint."
    )
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("images", type=Path, nargs="+", help="image files, or folders to search")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--draw-above", type=float, default=0.5, metavar="SCORE", help="default: %(default)s")
    parser.add_argument("--before-nms", action="store_true", help="also save and draw the boxes before NMS")
    parser.add_argument(
        "--part-scores", action="store_true", help="also save OR-CNN's visibility of each part"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in --out")
    add_config_arguments(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = argument_parser().parse_args(argv)
    images = _find_images(args.images, args.out)
    results = args.out / "detections.json"
    if not args.overwrite and (results.exists() or (args.out / PICTURES).exists()):
        raise UserError(f"{args.out} holds earlier results; choose another --out, or pass --overwrite")
    with clean_output():
        detector = TrainedDetector(args.checkpoint, args)
        if args.part_scores and not detector.cfg.MODEL.ORCNN.PART_POOLING:
            raise UserError("--part-scores needs a checkpoint trained with MODEL.ORCNN.PART_POOLING")
        done = _predict(detector, images, args)
    print(f"Saved the detections of {done:,} images in {results}, and pictures in {args.out / PICTURES}")
    if done < len(images):
        raise UserError(
            f"{len(images) - done:,} of {len(images):,} images could not be read; they are named above"
        )
    return 0


def _find_images(inputs: Sequence[Path], out: Path) -> dict[str, Path]:
    """Each image by its path below the inputs' common folder, which serves as its id."""
    paths, folders = [], []
    ours = [(out / name).resolve() for name in (PICTURES, BEFORE_NMS)]
    for given in inputs:
        path = Path(os.path.normpath(given.absolute()))
        if not path.exists():
            raise UserError(f"{given}: no such image or folder")
        if any(map(path.resolve().is_relative_to, ours)):
            raise UserError(f"{given} lies where the pictures are written; choose another --out")
        folders.append(path if path.is_dir() else path.parent)
        paths += files_in(path, IMAGE_SUFFIXES, MAX_DEPTH) if path.is_dir() else [path]
    common = os.path.commonpath(folders)
    images = {
        # JSON cannot hold a name that is not UTF-8.
        os.fsencode(path.relative_to(common).as_posix()).decode(errors="backslashreplace"): path
        for path in paths
        if not any(map(path.resolve().is_relative_to, ours))
    }
    if not images:
        raise UserError(f"no images in {inputs[0]}; looked for {', '.join(IMAGE_SUFFIXES)}")
    return images


def _predict(detector: TrainedDetector, images: dict[str, Path], args: Namespace) -> int:
    """Returns how many images were readable."""
    numbers = range(1, detector.cfg.MODEL.ROI_HEADS.NUM_CLASSES + 1)
    class_names = detector.checkpoint.get("class_names") or [str(number) for number in numbers]
    category_ids = detector.checkpoint.get("category_ids") or numbers
    resize = AugmentationList(build_augmentation(detector.cfg, is_train=False))
    detections: list[Found] = []
    candidates: list[Found] = []
    for name, path in tqdm(images.items(), desc="predicting", unit="image", disable=None):
        try:
            picture = read_picture(path)
        except UserError as error:
            tqdm.write(f"skipped {error}", sys.stderr)
            continue
        pixels = AugInput(convert_PIL_to_numpy(picture, detector.cfg.INPUT.FORMAT))
        resize(pixels)
        boxes = detector.candidates(torch.from_numpy(np.array(pixels.image)).permute(2, 0, 1))
        before, after = (
            rescale(each, picture.height, picture.width).to("cpu")
            for each in (boxes, detector.suppression(boxes))
        )
        detections.append((name, after))
        _save_picture(args.out / PICTURES / name, draw_detections(picture, _above(after, args), class_names))
        if args.before_nms:
            candidates.append((name, before))
            _save_picture(args.out / BEFORE_NMS / name, draw_candidates(picture, _above(before, args)))

    for stale in ("before_nms.json", "part_scores.json"):
        (args.out / stale).unlink(missing_ok=True)  # An earlier run's rows would not match these detections.
    write_coco_results(args.out / "detections.json", to_detections(detections, category_ids))
    if args.before_nms:
        write_coco_results(args.out / "before_nms.json", to_detections(candidates, category_ids))
    if args.part_scores:
        rows = [
            dict(zip(PARTS, row, strict=True)) for _, each in detections for row in each.part_scores.tolist()
        ]
        write_atomically(args.out / "part_scores.json", json.dumps(rows))
    return len(detections)


def _above(found: Instances, args: Namespace) -> Instances:
    return found[found.scores > args.draw_above]


def _save_picture(path: Path, picture: Image.Image) -> None:
    known = path.suffix.lower() in IMAGE_SUFFIXES
    with atomic_path(path if known else path.with_name(f"{path.name}.png")) as temporary:
        picture.save(temporary, quality=92)
