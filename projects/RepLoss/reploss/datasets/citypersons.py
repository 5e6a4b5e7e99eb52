"""CityPersons annotations, from each of the three forms that they are published in."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from reploss.datasets.coco import read_coco
from reploss.datasets.jsonfile import Box, Pixels, decode
from reploss.datasets.matfile import open_mat
from reploss.datasets.source import Format, Reader, Source
from reploss.datasets.structures import Annotations, Floats
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_text

LABELS = ("ignore", "pedestrian", "rider", "sitting person", "person (other)", "person group")
"""The per-image files' labels, in the order of the .mat files' class numbers."""
IMAGE_SIZE = (2048, 1024)

_IGNORE, _PEDESTRIAN, _GROUP = 0, 1, 5
_CITYSCAPES_NAME = re.compile(r"([^/_]+)_\d+_\d+_leftImg8bit\.\w+")


class _Object(msgspec.Struct):
    label: str
    bbox: Box
    visible: Box = msgspec.field(name="bboxVis")


class _ImageFile(msgspec.Struct):
    objects: list[_Object]
    width: Pixels = msgspec.field(name="imgWidth", default=IMAGE_SIZE[0])
    height: Pixels = msgspec.field(name="imgHeight", default=IMAGE_SIZE[1])


def read_citypersons(path: PathLike) -> Annotations:
    """One split, from `anno_<split>.mat`, the folder `gtBboxCityPersons/<split>`, or `val_gt.json`.

    File names are relative to `leftImg8bit/<split>`, and ids count the sorted split from 1. The .mat
    files store no image size, so Cityscapes' 2048 x 1024 is assumed for them.
    """
    path = Path(path)
    if path.is_dir():
        return _read_folder(path)
    if _is_mat(Source(path)):
        return _read_mat(path)
    annotations = read_coco(path)
    names = [_in_city_folder(name) for name in annotations.file_names]
    folder = annotations.image_folder if names == annotations.file_names else _image_folder(path, names[0])
    return replace(
        annotations, file_names=names, format="citypersons", protocol="citypersons", image_folder=folder
    )


def list_citypersons_images(folder: PathLike) -> Annotations:
    """The images under `leftImg8bit/<split>`, without boxes: the test split, with its submission ids."""
    folder = Path(folder)
    paths = files_in(folder, ".png", depth=1) if folder.is_dir() else []
    if not paths:
        raise UserError(f"{folder}: no <city>/*.png images; unpack Cityscapes' leftImg8bit download there")
    names = [path.relative_to(folder).as_posix() for path in paths]
    return _assemble(folder, names, [np.zeros((0, 10))] * len(names), [IMAGE_SIZE] * len(names))


def _in_city_folder(name: str) -> str:
    match = _CITYSCAPES_NAME.fullmatch(name)
    return f"{match[1]}/{name}" if match else name


def _image_folder(path: Path, file_name: str) -> Path | None:
    """The split of `leftImg8bit`, beside or a little above the annotations, that has this image."""
    splits = (split for root in path.absolute().parents[:2] for split in root.glob("leftImg8bit/*"))
    return next((split for split in splits if os.path.isfile(split / file_name)), None)  # noqa: PTH113


def _is_mat(source: Source) -> bool:
    suffix = source.path.suffix.lower()
    return suffix == ".mat" or (source.start.startswith("MATLAB") and suffix != ".vbb")


def _read_mat(path: Path) -> Annotations:
    with open_mat(path, "CityPersons annotations") as variables:
        images = [cell.records()[0] for cell in next(iter(variables.values())).cells()]
        names = [f"{image['cityname'].text()}/{image['im_name'].text()}" for image in images]
        tables = [image["bbs"].numbers() for image in images]
        for name, table in zip(names, tables, strict=True):
            if table.size and (table.shape[1] != 10 or not set(table[:, 0]) <= set(range(len(LABELS)))):
                raise UserError(f"{path}: {name}: expected rows of ten numbers, the first a class of 0 to 5")
    return _assemble(path, names, tables, [IMAGE_SIZE] * len(names))


def _read_folder(folder: Path) -> Annotations:
    paths = files_in(folder, ".json", depth=2)
    if not paths:
        raise UserError(f"{folder}: no <city>/*_gtBboxCityPersons.json files")
    if len({path.parent.parent for path in paths}) > 1:
        raise UserError(
            f"{folder}: holds several splits, or other JSON files; name one split, such as "
            "gtBboxCityPersons/val or anno_val.mat"
        )
    names, tables, sizes = [], [], []
    for path in paths:
        image = decode(read_text(path), _ImageFile, path)
        rows = []
        for number, entry in enumerate(image.objects, 1):
            label = entry.label.strip().lower()
            if label not in LABELS:
                raise UserError(f"{path}: object {number}: the label {entry.label!r} is none of {LABELS}")
            rows.append((LABELS.index(label), *entry.bbox, 0, *entry.visible))
        stem = re.sub("_gtBboxCityPersons$", "", path.stem, flags=re.IGNORECASE)
        names.append(f"{path.parent.name}/{stem}_leftImg8bit.png")
        tables.append(np.array(rows, dtype=np.float64))
        sizes.append((image.width, image.height))
    return _assemble(folder, names, tables, sizes)


def _assemble(
    source: Path, names: Sequence[str], tables: Sequence[Floats], sizes: Sequence[tuple[int, int]]
) -> Annotations:
    """Join per-image tables of class, box, instance and visible box."""
    order = sorted(range(len(names)), key=names.__getitem__)
    ordered = [tables[position].reshape(-1, 10) for position in order]
    rows = np.concatenate([np.zeros((0, 10)), *ordered])
    image_index = np.repeat(np.arange(len(order)), [len(table) for table in ordered])
    annotations = Annotations.from_arrays(
        range(1, len(order) + 1),
        image_index,
        rows[:, 1:5],
        box_format="xywh",
        visible_boxes=rows[:, 6:10],
        ignore=rows[:, 0] != _PEDESTRIAN,
        is_region=np.isin(rows[:, 0], (_IGNORE, _GROUP)),
        file_names=[names[position] for position in order],
        image_sizes=[sizes[position] for position in order],
        source=str(source),
        place=lambda row: f"{source}: {names[order[image_index[row]]]}",
    )
    return replace(
        annotations,
        format="citypersons",
        protocol="citypersons",
        image_folder=_image_folder(source, names[0]),
    )


def _recognises(source: Source) -> bool:
    if source.path.is_dir():
        return any(Source(file).has_key("objects") for file in source.files(".json", depth=2)[:20])
    return _is_mat(source) or (source.has_key("vis_ratio") and source.has_key("images"))


FORMAT = Format(Reader("CityPersons' annotations", _recognises, lambda source: read_citypersons(source.path)))
