"""COCO-style JSON: annotations, the CityPersons evaluator's variant of them, and detections."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from reploss.datasets.coco_results import read_objects
from reploss.datasets.jsonfile import NO_BOX, Box, Pixels, box_array, decode
from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import Annotations, Detections, not_pixel_sizes, visible_share
from reploss.errors import UserError
from reploss.files import PathLike, read_text

_CategoryId = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
_VIDEO_FOLDER = re.compile(r".*(?=/img1/)|.*set\d+[/_]V\d+")  # MOTChallenge's and Caltech's
_NEXT_OBJECT = re.compile(r"}\s*[\r\n]\s*(?={)")


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str = ""
    im_name: str = ""
    width: Pixels | None = 0
    height: Pixels | None = 0
    video_id: int | str | None = None
    seq_id: int | str | None = None

    @property
    def video(self) -> str | None:
        if self.video_id is not None or self.seq_id is not None:
            return f"{self.video_id} {self.seq_id}"
        match = _VIDEO_FOLDER.match(self.file_name)
        return match[0] if match else None


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: Box
    category_id: _CategoryId = 1
    vis_bbox: Box | None = None
    ignore: bool | int | None = 0
    iscrowd: bool | int | None = 0
    height: float | None = None
    vis_ratio: float | None = None
    visibility: Any = None


class _Category(msgspec.Struct):
    id: _CategoryId
    name: str


class _Dataset(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] = []
    categories: list[_Category] = []


class _Predictions(msgspec.Struct):
    annotations: msgspec.Raw
    images: list[_Image] = []
    categories: list[_Category] = []


def read_coco(path: PathLike) -> Annotations:
    """A COCO-style JSON file, with optional `vis_bbox`; `ignore` or `iscrowd` makes an ignore region.

    A file with `vis_ratio` is in the CityPersons evaluator's format: its stored `height` and `vis_ratio`
    are trusted, and `ignore` alone decides. Images are ordered by id, and classes by category id.
    """
    dataset = decode(read_text(Path(path)), _Dataset, path)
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
    given = [row.vis_bbox for row in rows]
    visible_boxes = box_array([box or NO_BOX for box in given]) if any(given) else np.full_like(boxes, np.nan)
    heights, visibility = boxes[:, 3], visible_share(boxes, visible_boxes)
    if from_evaluator:
        stored = np.array([(row.height, row.vis_ratio) for row in rows], dtype=np.float64).T
        heights, visibility = np.where(np.isnan(stored), [heights, visibility], stored)
    elif (shares := _visible_shares(rows)) is not None:
        visibility = np.where(np.isnan(visibility), shares, visibility)
    image_ids = [image.id for image in images]
    file_names = [(image.file_name or image.im_name or str(image.id)).replace("\\", "/") for image in images]
    annotations = Annotations.from_arrays(
        image_ids,
        positions("image id", [row.image_id for row in rows], image_ids),
        boxes,
        box_format="xywh",
        visible_boxes=visible_boxes if any(given) else None,
        ignore=[bool(row.ignore or (row.iscrowd and not from_evaluator)) for row in rows],
        classes=positions("category id", [row.category_id for row in rows], list(category_ids)),
        class_names=[names[category_id] for category_id in category_ids],
        category_ids=category_ids,
        heights=heights,
        visibility=visibility,
        file_names=file_names,
        image_sizes=[(image.width or 0, image.height or 0) for image in images],
        sequences=_videos(images),
        source=str(path),
        place=place,
    )
    if looks := not_pixel_sizes(annotations.boxes, annotations.image_sizes[annotations.image_index, 0]):
        raise UserError(f"{path}: {looks} as COCO's are; convert them")
    return replace(
        annotations,
        format="coco",
        protocol="citypersons" if from_evaluator else "generic",
        image_folder=_image_folder(Path(path), file_names[0]),
    )


def _visible_shares(rows: Sequence[_Annotation]) -> np.ndarray | None:
    """`visibility`, as conversions of MOTChallenge keep it. Other data sets mean a level or a word by it."""
    values = [row.visibility for row in rows]
    distinct = set(map(type, values))
    if float not in distinct or not distinct <= {float, int, type(None)}:
        return None
    return np.array(values, dtype=np.float64) if all(0 <= (value or 0) <= 1 for value in values) else None


def _videos(images: Sequence[_Image]) -> list[str] | None:
    """Each image's video. A photograph among frames is a video of its own."""
    videos = [image.video for image in images]
    return [video or f"image {at}" for at, video in enumerate(videos)] if any(videos) else None


def _image_folder(path: Path, file_name: str) -> Path | None:
    """Where exports keep their images: beside the file, or beside its folder."""
    here, split = path.absolute().parent, _split_name(path)
    places = [here, here / "images", here / "data", here / split]
    places += [here.parent / "images" / split, here.parent / split, here.parent / "images", here.parent]
    return next((place for place in places if os.path.isfile(place / file_name)), None)  # noqa: PTH113 (never raises)


def _split_name(path: Path) -> str:
    """Gives "val" for val.json and instances_val.json, and "valid" for valid/_annotations.coco.json."""
    stem = path.name.partition(".")[0].removeprefix("instances_")
    return path.absolute().parent.name if stem in ("_annotations", "annotations", "labels") else stem


def _is_data_set(source: Source) -> bool:
    return source.has_key("images")


def _files_by_split(source: Source) -> dict[str, Path]:
    # COCO's own folder also holds captions and keypoints; a folder of many files holds no splits.
    files = [
        file for file in source.files(".json", depth=1) if not file.name.startswith(("capt", "person_k"))
    ]
    found: dict[str, Path] = {}
    for file in files if len(files) <= 20 else []:
        if _is_data_set(Source(file)):
            found[
                file.relative_to(source.path).as_posix() if _split_name(file) in found else _split_name(file)
            ] = file
    return found


def _read_truth(source: Source) -> Annotations:
    if not source.path.is_dir():
        return read_coco(source.path)
    files = _files_by_split(source)
    if not files:
        raise UserError(f"{source.path}: holds no COCO-style JSON file")
    split = choose_split(source.path, files, source.split)
    return replace(read_coco(files[split]), split=split)


def _read_detections(source: Source) -> Detections:
    text = read_text(source.path)
    if not source.start.startswith("{"):
        return read_objects(text, source)
    if not source.has_key("annotations"):  # One object a line.
        return read_objects(f"[{_NEXT_OBJECT.sub('},', text)}]", source)
    dataset = decode(text, _Predictions, source.path)
    detections = read_objects(bytes(dataset.annotations).decode(), source)
    # Such a file numbers its images and classes for itself, so their names are what counts.
    files = {image.id: image.file_name for image in dataset.images if image.file_name}
    names = {category.id: category.name for category in dataset.categories}
    for attribute, keys, values in (
        ("file_names", detections.image_ids, files),
        ("class_names", detections.category_ids, names),
    ):
        if values and keys is not None:
            column = [values.get(key) for key in keys.tolist()]
            if None in column:
                row = column.index(None)
                raise UserError(f"{detections.place(row)}: the id {keys[row]} is not declared in the file")
            detections = detections.changed(**{attribute: np.array(column, dtype=object)})
    return detections.changed(
        image_sizes={image.id: (image.width or 0, image.height or 0) for image in dataset.images}
    )


def _holds_detections(source: Source) -> bool:
    if source.start.startswith("["):
        return source.start[1:].lstrip()[:1] in "{]"
    scored = any(map(source.has_key, ("score", "confidence", "conf")))
    return scored and (source.has_key("annotations") or not source.has_key("images"))


FORMAT = Format(
    Reader(
        "COCO-style annotations", lambda source: _is_data_set(source) or _files_by_split(source), _read_truth
    ),
    Reader("detections in COCO's JSON", _holds_detections, _read_detections),
)
