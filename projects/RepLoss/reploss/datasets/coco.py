"""COCO-style JSON: annotations, the CityPersons evaluator's variant of them, and detections."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from reploss.datasets.arrays import Floats, Ints, distinct, runs_of
from reploss.datasets.coco_results import read_objects
from reploss.datasets.fields import may_hold_classes
from reploss.datasets.jsonfile import NO_BOX, Box, Pixels, box_array, decode, decode_columns, id_array
from reploss.datasets.source import Format, Reader, Source, choose_split
from reploss.datasets.structures import Annotations, Detections, visible_share
from reploss.errors import UserError
from reploss.files import PathLike, read_bytes, read_text

_CategoryId = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
_VIDEO_FOLDER = re.compile(r".*(?=/img1/)|.*set\d+[/_]V\d+")  # MOTChallenge's and Caltech's
_CATEGORY_KEY = re.compile(b'"category_id"')
_NEXT_OBJECT = re.compile(r"}[ \t]*[\r\n]\s*(?={)")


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
    visibility: float | str | bool | list[Any] | dict[str, Any] | None = None


class _Category(msgspec.Struct):
    id: _CategoryId
    name: str


class _Dataset(msgspec.Struct):
    images: list[_Image]
    annotations: msgspec.Raw = msgspec.Raw(b"[]")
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
    rows = decode_columns(dataset.annotations, _Annotation, f"{path}: annotations", _columns)
    from_evaluator = not np.isnan(rows["vis_ratio"]).all()
    _require_no_other_class(dataset.annotations, path)

    used = set(distinct(rows["category_id"]).tolist())
    names = {category.id: category.name for category in dataset.categories}
    names = names or {category_id: str(category_id) for category_id in used or {1}}
    # The evaluator's file declares six categories but files every box under one.
    category_ids = sorted(names.keys() & used if from_evaluator else names)

    def place(row: int) -> str:
        return f"{path}: annotation {row + 1}"

    def positions(name: str, values: NDArray[Any], known: Sequence[int | str]) -> Ints:
        lookup = {value: position for position, value in enumerate(known)}
        starts, lengths = runs_of(values)
        found = [lookup.get(value, -1) for value in values[starts].tolist()]
        if -1 in found:
            row = int(starts[found.index(-1)])
            raise UserError(f"{place(row)}: the {name} {values.item(row)!r} is not declared in the file")
        return np.repeat(np.array(found, dtype=np.int64), lengths)

    boxes, visible_boxes = rows["bbox"], rows["vis_bbox"]
    heights, visibility = boxes[:, 3], visible_share(boxes, visible_boxes)
    if from_evaluator:
        stored = [rows["height"], rows["vis_ratio"]]
        heights, visibility = np.where(np.isnan(stored), [heights, visibility], stored)
    # Conversions of MOTChallenge keep its visibility. Other data sets mean a level by that key.
    elif (rows["visibility"] > 0).any() and not ((rows["visibility"] < 0) | (rows["visibility"] > 1)).any():
        visibility = np.where(np.isnan(visibility), rows["visibility"], visibility)
    image_ids = [image.id for image in images]
    file_names = [(image.file_name or image.im_name or str(image.id)).replace("\\", "/") for image in images]
    annotations = Annotations.from_arrays(
        image_ids,
        positions("image id", rows["image_id"], image_ids),
        boxes,
        box_format="xywh",
        visible_boxes=None if np.isnan(visible_boxes[:, 0]).all() else visible_boxes,
        ignore=rows["ignore"] | (rows["iscrowd"] & (not from_evaluator)),
        classes=positions("category id", rows["category_id"], category_ids),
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
    annotations.require_pixels()
    return replace(
        annotations,
        format="coco",
        protocol="citypersons" if from_evaluator else "generic",
        image_folder=_image_folder(Path(path), file_names[0]),
    )


def _require_no_other_class(annotations: msgspec.Raw, path: PathLike) -> None:
    """Without a `category_id` all boxes are of one class, unless another field says that they are not."""
    if _CATEGORY_KEY.search(annotations):
        return
    rows = decode(bytes(annotations).decode(), list[dict[str, Any]], path)
    for key in filter(may_hold_classes, dict.fromkeys(key for row in rows for key in row)):
        if len({str(row.get(key)) for row in rows}) > 1:
            raise UserError(
                f"{path}: its annotations have a {key}, but no category_id; give their classes so"
            )


def _columns(rows: Sequence[_Annotation]) -> dict[str, NDArray[Any]]:
    def optional(values: list[Any]) -> Floats:
        return (
            np.full(len(rows), np.nan)
            if values.count(None) == len(rows)
            else np.array(values, dtype=np.float64)
        )

    visible = [row.vis_bbox for row in rows]
    return {
        "image_id": id_array([row.image_id for row in rows]),
        "category_id": np.fromiter([row.category_id for row in rows], np.int64),
        "bbox": box_array([row.bbox for row in rows]),
        "vis_bbox": box_array([box or NO_BOX for box in visible])
        if any(visible)
        else np.full((len(rows), 4), np.nan),
        "ignore": np.fromiter([row.ignore for row in rows], bool),
        "iscrowd": np.fromiter([row.iscrowd for row in rows], bool),
        "height": optional([row.height for row in rows]),
        "vis_ratio": optional([row.vis_ratio for row in rows]),
        "visibility": optional([each if isinstance(each := row.visibility, float) else None for row in rows]),
    }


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
        # One with vis_ratio is a benchmark's, and must be named to be read by its own rules.
        if _is_data_set(each := Source(file)) and not each.has_key("vis_ratio"):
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
    if not source.start.startswith("{"):
        return read_objects(read_bytes(source.path), source)
    text = read_text(source.path)
    if not source.has_key("annotations"):  # One object a line.
        return read_objects(f"[{_NEXT_OBJECT.sub('},', text)}]".encode(), source)
    dataset = decode(text, _Predictions, source.path)
    detections = read_objects(bytes(dataset.annotations), source)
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
