"""COCO-style annotations, the CityPersons evaluator's variant of them, and COCO results lists."""

from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from reploss.datasets.jsonfile import NO_BOX, Box, Pixels, box_array, decode
from reploss.datasets.structures import Annotations, Detections, visible_share
from reploss.errors import UserError
from reploss.files import PathLike, read_text, write_atomically

_CategoryId = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    im_name: str = ""
    width: Pixels = 0
    height: Pixels = 0


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: Box
    category_id: _CategoryId = 1
    vis_bbox: Box | None = None
    ignore: bool | int | None = 0
    iscrowd: bool | int | None = 0
    height: float | None = None
    vis_ratio: float | None = None


class _Category(msgspec.Struct):
    id: _CategoryId
    name: str


class _Dataset(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: Box
    score: float
    category_id: _CategoryId | None = None


def read_coco(path: PathLike) -> Annotations:
    """A COCO-style JSON file, with optional `vis_bbox`; `ignore` or `iscrowd` makes an ignore region.

    A file with `vis_ratio` is in the CityPersons evaluator's format: its stored `height` and `vis_ratio`
    are trusted, and `ignore` alone decides. Images are ordered by id, and classes by category id.
    """
    text = read_text(Path(path))
    if text.lstrip().startswith("["):
        raise UserError(f"{path}: a list, as detections are, not annotations; are --gt and --dt swapped?")
    dataset = decode(text, _Dataset, path)
    images = sorted(dataset.images, key=lambda image: (isinstance(image.id, str), image.id))
    rows = dataset.annotations
    from_evaluator = any(row.vis_ratio is not None for row in rows)

    used = {row.category_id for row in rows}
    names = {category.id: category.name for category in dataset.categories}
    names = names or {category_id: str(category_id) for category_id in used or {1}}
    # The evaluator's file declares six categories but files every box under one.
    category_ids = sorted(names.keys() & used if from_evaluator else names)

    def place(row: int) -> str:
        return f"{path}: annotation {row + 1}"

    def positions(name: str, values: list[int | str], known: list[int | str]) -> list[int]:
        lookup = {value: position for position, value in enumerate(known)}
        try:
            return [lookup[value] for value in values]
        except KeyError as error:
            row = values.index(error.args[0])
            raise UserError(f"{place(row)}: the {name} {error} is not declared in the file") from None

    boxes = box_array([row.bbox for row in rows])
    visible_boxes = box_array([row.vis_bbox or NO_BOX for row in rows])
    heights, visibility = boxes[:, 3], visible_share(boxes, visible_boxes)
    if from_evaluator:
        stored = np.array([(row.height, row.vis_ratio) for row in rows], dtype=np.float64).T
        heights, visibility = np.where(np.isnan(stored), [heights, visibility], stored)
    image_ids = [image.id for image in images]
    return Annotations.from_arrays(
        image_ids,
        positions("image id", [row.image_id for row in rows], image_ids),
        boxes,
        visible_boxes=visible_boxes,
        ignore=[bool(row.ignore or (row.iscrowd and not from_evaluator)) for row in rows],
        classes=positions("category id", [row.category_id for row in rows], list(category_ids)),
        class_names=[names[category_id] for category_id in category_ids],
        category_ids=category_ids,
        heights=heights,
        visibility=visibility,
        file_names=[image.file_name or image.im_name or str(image.id) for image in images],
        image_sizes=[(image.width, image.height) for image in images],
        source=str(path),
        place=place,
    )


def read_coco_results(path: PathLike) -> Detections:
    """A COCO results list: objects of `image_id`, `bbox`, `score` and, optionally, `category_id`."""
    text = read_text(Path(path))
    if text.lstrip().startswith("{"):
        raise UserError(f"{path}: an object, as annotations are, not a list; are --gt and --dt swapped?")
    rows = decode(text, list[_Result], path)

    def place(row: int) -> str:
        return f"{path}: detection {row + 1}"

    categories = [row.category_id for row in rows]
    unlabelled = categories.count(None)
    if 0 < unlabelled < len(rows):
        raise UserError(f"{place(categories.index(None))}: no category_id, though other detections have one")
    return Detections(
        [row.image_id for row in rows],
        box_array([row.bbox for row in rows]),
        [row.score for row in rows],
        None if unlabelled else np.array(categories, dtype=np.float64),
        place=place,
    )


def write_coco_results(path: PathLike, detections: Detections) -> None:
    """Write a COCO results list, atomically and without rounding. The category defaults to 1."""
    categories = np.ones(len(detections), int) if detections.category_ids is None else detections.category_ids
    columns = (detections.image_ids, detections.boxes, detections.scores, categories)
    write_atomically(path, msgspec.json.encode(list(map(_Result, *(column.tolist() for column in columns)))))
