"""CVAT's own export, "CVAT for images": one XML file for a whole task."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from reploss.datasets.source import Format, Reader, Source
from reploss.datasets.structures import Annotations
from reploss.datasets.xmlfile import pixels, read_xml
from reploss.errors import UserError

_CORNERS = ("xtl", "ytl", "xbr", "ybr")
_OTHER_SHAPES = ("polygon", "mask", "ellipse")


def _file(source: Source) -> Path:
    return source.path / "annotations.xml" if source.path.is_dir() else source.path


def _read(source: Source) -> Annotations:
    path = _file(source)
    root = read_xml(path, "annotations")
    if root.find("track") is not None:
        raise UserError(f'{path}: holds tracks; export the task as "CVAT for images" or as MOT')
    images = root.findall("image")
    names = [image.get("name", "") for image in images]
    boxes = [(at, box) for at, image in enumerate(images) for box in image.findall("box")]
    for name, image in zip(names, images, strict=True):
        for shape in image:
            if shape.tag in _OTHER_SHAPES or pixels(path, name, "rotation", shape.get("rotation", "0")):
                raise UserError(f"{path}: {name}: its {shape.tag} is no upright box; export the task as COCO")
    declared = [name.text or "" for name in root.findall("meta/*/labels/label/name")]
    labels = list(dict.fromkeys([*declared, *(box.get("label", "") for _, box in boxes)]))
    number = {label: at for at, label in enumerate(labels)}
    annotations = Annotations.from_arrays(
        names,
        [at for at, _ in boxes],
        [[pixels(path, names[at], key, box.get(key, "")) for key in _CORNERS] for at, box in boxes],
        box_format="xyxy",
        classes=[number[box.get("label", "")] for _, box in boxes],
        class_names=labels or ["person"],
        file_names=names,
        image_sizes=np.array(
            [
                [pixels(path, name, key, image.get(key, "0")) for key in ("width", "height")]
                for name, image in zip(names, images, strict=True)
            ]
        ),
        source=str(path),
        place=lambda row: f"{path}: {names[boxes[row][0]]}",
    )
    return replace(
        annotations, image_folder=path.parent / "images" if (path.parent / "images").is_dir() else None
    )


def _recognises(source: Source) -> object:
    return _file(source).is_file() and re.search(r"<annotations[\s>]", Source(_file(source)).start[:500])


FORMAT = Format(Reader("CVAT's annotations", _recognises, _read))
