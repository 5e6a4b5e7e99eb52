"""A detector on image files gives drawn pictures and a COCO results list."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from reploss.datasets import write_coco_results
from reploss.datasets.images import IMAGE_SUFFIXES, read_picture
from reploss.engine.evaluator import Found, to_detections
from reploss.errors import UserError
from reploss.files import PathLike, atomic_path, files_in, write_atomically
from reploss.inference.drawing import draw_candidates, draw_detections
from reploss.inference.predictor import Predictor
from reploss.modeling.part_pooling import PARTS
from reploss.modeling.rescaling import rescale

PICTURES, BEFORE_NMS = "pictures", "before_nms"
MAX_DEPTH = 16


def predict_files(
    predictor: Predictor,
    inputs: Sequence[PathLike],
    out: PathLike,
    *,
    draw_above: float = 0.5,
    before_nms: bool = False,
    part_scores: bool = False,
    overwrite: bool = False,
    on_unreadable: Callable[[UserError], None] | None = None,
) -> tuple[int, int]:
    """Returns the numbers of images done and found. Without `on_unreadable`, a bad one raises."""
    out = Path(out)
    images = _find_images(list(map(Path, inputs)), out)
    if not overwrite and ((out / "detections.json").exists() or (out / PICTURES).exists()):
        raise UserError(f"{out} holds earlier results; choose another --out, or pass --overwrite")
    if part_scores and not predictor.cfg.MODEL.ORCNN.PART_POOLING:
        raise UserError("--part-scores needs a checkpoint trained with MODEL.ORCNN.PART_POOLING")
    suppress = predictor.suppression if before_nms else None
    detections: list[Found] = []
    candidates: list[Found] = []
    for name, path in tqdm(images.items(), desc="predicting", unit="image", disable=None):
        try:
            picture = read_picture(path)
        except UserError as error:
            if on_unreadable is None:
                raise
            on_unreadable(error)
            continue
        if suppress:
            boxes = predictor.candidates(predictor.prepare(picture))
            before, found = (
                rescale(each, picture.height, picture.width) for each in (boxes, suppress(boxes))
            )
            candidates.append((name, before))
            _save_picture(
                out / BEFORE_NMS / name, draw_candidates(picture, before[before.scores > draw_above])
            )
        else:
            found = predictor.detect(predictor.prepare(picture))
        detections.append((name, found))
        drawn = draw_detections(picture, found[found.scores > draw_above], predictor.class_names)
        _save_picture(out / PICTURES / name, drawn)

    for stale in ("before_nms.json", "part_scores.json"):
        (out / stale).unlink(missing_ok=True)  # An earlier run's rows would not match these detections.
    write_coco_results(out / "detections.json", to_detections(detections, predictor.category_ids))
    if before_nms:
        write_coco_results(out / "before_nms.json", to_detections(candidates, predictor.category_ids))
    if part_scores:
        rows = [
            dict(zip(PARTS, row, strict=True)) for _, each in detections for row in each.part_scores.tolist()
        ]
        write_atomically(out / "part_scores.json", json.dumps(rows))
    return len(detections), len(images)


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


def _save_picture(path: Path, picture: Image.Image) -> None:
    known = path.suffix.lower() in IMAGE_SUFFIXES
    with atomic_path(path if known else path.with_name(f"{path.name}.png")) as temporary:
        picture.save(temporary, quality=92)
