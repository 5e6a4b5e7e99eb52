"""A checkpoint as one ONNX graph, from a picture's pixels to its boxes."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor, nn

from reploss.demo.scenes import make_scene
from reploss.engine.config_checks import value_of
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.inference.pictures import AnyPicture, as_picture
from reploss.inference.prediction import Prediction
from reploss.inference.predictor import Predictor
from reploss.inference.resizing import resize, resized_shape
from reploss.integrations.onnx import open_graph, trace
from reploss.outputs import OutputFolder

# Widths and heights: wide, tall, tiny, a strip, and square. None is the traced picture's, nor a round number.
CHECKED_SIZES = ((1279, 721), (375, 501), (131, 97), (1501, 233), (613, 613))
TRACED_SIZE = (384, 192)
FEWEST_SIZES, FEWEST_BOXES = 3, 20
PIXEL_TOLERANCE, SCORE_TOLERANCE = 0.1, 1e-4
# Rounding can tip a close decision of NMS, or a score at the threshold.
TIPPED_SHARE = 0.02

_EXPORTABLE = {"INPUT.FORMAT": ("RGB", "BGR"), "MODEL.ROI_BOX_HEAD.POOLER_TYPE": ("ROIAlignV2", "ROIAlign")}


class Agreement(NamedTuple):
    """How the graph compares with the Predictor on one picture.

    Attributes:
        size: the picture's width and height.
        boxes: how many the Predictor found.
        unmatched: the boxes of either that the other lacks, whichever are more.
        pixels, score: the largest differences among the rest.
    """

    size: tuple[int, int]
    boxes: int
    unmatched: int
    pixels: float
    score: float


def export_onnx(
    checkpoint: PathLike,
    out: PathLike,
    *,
    config: PathLike | None = None,
    overrides: Sequence[Any] = (),
    check_on: Sequence[AnyPicture] = (),
    overwrite: bool = False,
) -> list[Agreement]:
    """Writes the graph, but only if ONNX Runtime gives the Predictor's boxes at several sizes.

    Args:
        check_on: pictures to check it on, beside generated crowds.
        overwrite: replace a file that RepLoss did not write.
    """
    out = Path(out)
    if out.suffix.lower() != ".onnx":
        raise UserError(f"{out}: name a file that ends in .onnx")
    if not Predictor.opens_checkpoint(checkpoint):
        raise UserError(
            f"cannot export {checkpoint}: it is a transformers model, not a checkpoint of RepLoss's"
        )
    folder = OutputFolder(out.parent, [out.name], overwrite=overwrite)
    own_pictures = list(map(as_picture, check_on))
    predictor = Predictor(checkpoint, config, [*overrides, "MODEL.DEVICE", "cpu", "TEST.DTYPE", "float32"])
    _require_exportable(predictor)
    outputs = {"boxes": ("count", 4), "scores": ("count",), "classes": ("count",)}
    if parts := predictor.checkpoint.part_names:
        outputs["part_scores"] = ("count", len(parts))
    content = trace(
        _WholeDetector(predictor.model, predictor.cfg).eval(),
        torch.from_numpy(np.array(_crowd(TRACED_SIZE, seed=0))),
        {"image": ("height", "width", 3)},
        outputs,
        {
            "class_names": json.dumps(predictor.class_names),
            "category_ids": json.dumps(predictor.category_ids),
        },
    )
    agreements = _check(content, predictor, own_pictures)
    folder.write(out.name, content)
    return agreements


def _require_exportable(predictor: Predictor) -> None:
    cfg = predictor.cfg
    if getattr(predictor.model, "suppression", None) is None:
        is_head = hasattr(predictor.model, "candidates")
        key = "MODEL.ROI_HEADS.NAME" if is_head else "MODEL.META_ARCHITECTURE"
        raise UserError(f"cannot export {key} {value_of(cfg, key)}; only RepLoss's own models and heads")
    for key, allowed in _EXPORTABLE.items():
        if value_of(cfg, key) not in allowed:
            raise UserError(f"cannot export {key} {value_of(cfg, key)}; only {' or '.join(allowed)}")
    if any(cfg.MODEL.RESNETS.DEFORM_ON_PER_STAGE):
        raise UserError("cannot export MODEL.RESNETS.DEFORM_ON_PER_STAGE; only plain convolutions")


class _WholeDetector(nn.Module):
    """All that the Predictor does, with no size that tracing would fix."""

    def __init__(self, model: Any, cfg: CfgNode) -> None:
        super().__init__()
        self.model, self.input = model, cfg.INPUT

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        shape = new_shape = torch._shape_as_tensor(image)[:2]
        if self.input.MIN_SIZE_TEST:
            new_shape = resized_shape(shape, self.input.MIN_SIZE_TEST, self.input.MAX_SIZE_TEST)
        pixels = resize(image, new_shape) if self.input.MIN_SIZE_TEST else image.permute(2, 0, 1)
        pixels = pixels.float().flip(0) if self.input.FORMAT == "BGR" else pixels.float()
        found = self.model.suppression(self.model.candidates([{"image": pixels}])[0])
        scale = (shape.double() / new_shape.double()).float()[[1, 0, 1, 0]]
        parts = [found.part_scores] if found.has("part_scores") else []
        return found.pred_boxes.tensor * scale, found.scores, found.pred_classes, *parts


def _check(content: bytes, predictor: Predictor, own_pictures: Sequence[Image.Image]) -> list[Agreement]:
    run, agreements = open_graph(content), []
    for picture in _pictures_to_check(own_pictures):
        result = compare_predictions(predictor(picture), Prediction(*run(np.asarray(picture))), picture.size)
        if result.unmatched > max(TIPPED_SHARE * result.boxes, result.boxes >= FEWEST_BOXES):
            raise UserError(
                f"on a picture of {picture.width} x {picture.height}, {result.unmatched} boxes differ "
                f"between ONNX Runtime and the Predictor's {result.boxes}, so nothing was written; a part of "
                "the model may depend on sizes or values in a way that tracing cannot follow"
            )
        agreements.append(result)
    sizes, boxes = (
        len({each.size for each in agreements if each.boxes}),
        sum(each.boxes for each in agreements),
    )
    if sizes < FEWEST_SIZES or boxes < FEWEST_BOXES:
        raise UserError(
            f"the model finds {boxes} boxes at {sizes} sizes, too few to check the export, so nothing was "
            "written; name pictures in which it finds people with --check-on"
        )
    return agreements


def _pictures_to_check(own_pictures: Sequence[Image.Image]) -> Iterator[Image.Image]:
    yield from (_crowd(size, seed) for seed, size in enumerate(CHECKED_SIZES, 1))
    for picture in own_pictures:
        width, height = picture.size
        yield picture
        yield picture.crop((width // 7, 0, width, height))
        yield picture.crop((0, height // 9, width, height))


def _crowd(size: tuple[int, int], seed: int) -> Image.Image:
    """Generated streets, side by side and row on row, with people of a size that suits the picture."""
    random = np.random.default_rng(seed)
    canvas, height = Image.new("RGB", size), min(size)
    for top in range(0, size[1], height):
        for left in range(0, size[0], 2 * height):
            canvas.paste(make_scene(random)[0].resize((2 * height, height)), (left, top))
    # On flat colour many scores tie, and rounding alone would choose among them.
    grain = random.integers(-8, 9, (size[1], size[0], 3))
    return Image.fromarray((np.asarray(canvas) + grain).clip(0, 255).astype(np.uint8))


def compare_predictions(expected: Prediction, found: Prediction, size: tuple[int, int]) -> Agreement:
    """Pairs boxes in any order, since near ties may be ranked either way."""
    pixels = np.abs(expected.boxes[:, None] - found.boxes).max(axis=2, initial=0)
    ours, theirs = (
        np.column_stack([each.scores, *(() if each.part_scores is None else each.part_scores.T)])
        for each in (expected, found)
    )
    scores = np.abs(ours[:, None] - theirs).max(axis=2)
    paired = (pixels <= PIXEL_TOLERANCE) & (scores <= SCORE_TOLERANCE)
    paired &= expected.classes[:, None] == found.classes
    unmatched = max((~paired.any(axis=1)).sum(), (~paired.any(axis=0)).sum(), abs(len(expected) - len(found)))
    worst_pixels, worst_score = (float(each[paired].max(initial=0)) for each in (pixels, scores))
    return Agreement(size, len(expected), int(unmatched), worst_pixels, worst_score)
