"""Caltech's original and new annotations, and ETH's and INRIA's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path

import numpy as np

from reploss.datasets.caltech_layout import Split, find_videos, get_split, parse_frame
from reploss.datasets.coco import read_coco
from reploss.datasets.matfile import open_mat
from reploss.datasets.structures import Annotations, Floats, visible_share
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_text

_LABELS = ("person", "person?", "people", "ignore")  # The toolbox drops every other label.
_BBGT_COLUMNS = {0: 10, 1: 10, 2: 11, 3: 12}


def read_caltech(folder: PathLike, split: str = "test") -> Annotations:
    """The original annotations, from `annotations/setNN/VNNN.vbb` in or below `folder`.

    `split` is "train", "train10x", "test", "eth", "inria_train" or "inria_test". Ids count the frames from
    1, and file names are those that `reploss prepare` writes under `images/`.
    """
    folder, frames = Path(folder), get_split(split)
    videos = {video: path for video, path in find_videos(folder, ".vbb").items() if video[0] in frames.sets}
    if not videos:
        raise UserError(
            f"{folder}: no setNN/VNNN.vbb files of the {split} split (sets {frames.sets[0]:02d} to "
            f"{frames.sets[-1]:02d}); annotations of one text file a frame go with the caltech_new protocol"
        )
    names: list[str] = []
    image_index, labels, boxes = [], [], []
    for video, path in videos.items():
        for frame, objects in _read_vbb(path, frames.step).items():
            for label, box, visible_box in objects:
                if label in _LABELS:
                    boxes.append((box, visible_box))
                    labels.append(label)
                    image_index.append(len(names))
            names.append(frames.file_name(video, frame))
    full, visible = np.array(boxes).reshape(-1, 2, 4).swapaxes(0, 1)
    unoccluded = ~visible.any(axis=1)
    return _assemble(
        folder,
        frames,
        names,
        image_index,
        full,
        visible_boxes=np.where(unoccluded[:, None], full, visible),
        visibility=np.where(unoccluded, np.inf, visible_share(full, visible)),
        ignore=[label != "person" for label in labels],
    )


def _read_vbb(path: Path, step: int) -> dict[int, list[tuple[str, Floats, Floats]]]:
    """For frames step - 1, 2 step - 1, ..., each object's label, box and visible box."""
    with open_mat(path, "a .vbb annotation") as variables:
        record = variables["A"].records()[0]
        labels = {at + 1.0: cell.text().lower() for at, cell in enumerate(record["objLbl"].cells())}
        cells = record["objLists"].cells(step - 1, step)
        if len(cells) != record["nFrame"].numbers().item() // step:
            raise ValueError("it does not hold the number of frames that it declares")
        objects: dict[int, list[tuple[str, Floats, Floats]]] = {}
        for frame, cell in zip(count(step - 1, step), cells):
            objects[frame] = []
            for entry in cell.records():
                number, box, visible = (entry[field].numbers() for field in ("id", "pos", "posv"))
                if number.item() not in labels:
                    raise ValueError(f"frame {frame} has the object {number.item():g}, which has no label")
                visible = visible if visible.any() else np.zeros(4)  # MATLAB lets a lone 0 stand for four.
                objects[frame].append((labels[number.item()], box.reshape(4), visible.reshape(4)))
    return objects


def read_caltech_new(path: PathLike, split: str = "test") -> Annotations:
    """The "new" annotations: a folder of `set06_V000_I00029.txt` files, or their COCO-style conversion.

    Ids and file names are as for `read_caltech`; a JSON file keeps its own ids and all its images.
    """
    path, frames = Path(path), get_split(split)
    if not path.is_dir():
        annotations = read_coco(path)
        parsed = [(name, parse_frame(name)) for name in annotations.file_names]
        return replace(annotations, file_names=[frames.file_name(*at) if at else name for name, at in parsed])
    files = sorted(
        (at, file)
        for file in files_in(path, ".txt", depth=2)
        if (at := parse_frame(file.as_posix())) and at[0][0] in frames.sets and not (at[1] + 1) % frames.step
    )
    if not files:
        raise UserError(
            f"{path}: no files of the {split} split named like set{frames.sets[0]:02d}_V000_I00029.txt; "
            ".vbb annotations go with the caltech protocol"
        )
    for (at, file), (next_at, next_file) in pairwise(files):
        if at == next_at:
            raise UserError(f"{file} and {next_file} annotate the same frame; name one folder")
    tables = [_read_bbgt(file) for _, file in files]
    rows = np.array([row for table in tables for row in table]).reshape(-1, 10)
    rows = np.trunc(rows + np.copysign(0.5, rows))  # The script reads integers, which MATLAB rounds so.
    full, visible = rows[:, :4], rows[:, 5:9]
    unoccluded = (rows[:, 4] == 0) | ~visible.any(axis=1)
    hidden = ~unoccluded & (visible == full).all(axis=1)
    return _assemble(
        path,
        frames,
        [frames.file_name(*at) for at, _ in files],
        [position for position, table in enumerate(tables) for _ in table],
        full,
        visible_boxes=np.select([unoccluded[:, None], hidden[:, None]], [full, np.nan], visible),
        visibility=np.select([unoccluded, hidden], [1, 0], visible_share(full, visible)),
        ignore=(rows[:, 9] != 0).tolist(),
    )


def _read_bbgt(path: Path) -> list[list[float]]:
    """Rows of box, occluded, visible box and ignore."""
    rows, columns = [], None
    for number, line in enumerate(read_text(path).lower().splitlines(), 1):
        fields = line.replace(",", " ").split()
        if not fields:
            continue
        if fields[0].startswith(("%", "#")):
            if version := re.search(r"version\s*=\s*([0-3])\b", line):
                columns = _BBGT_COLUMNS[int(version[1])]
            continue
        if len(fields) not in ([columns] if columns else _BBGT_COLUMNS.values()):
            raise UserError(f"{path}: line {number}: {len(fields)} values, expected {columns or 12} (bbGt)")
        try:
            *geometry, ignore, angle = [*map(float, fields[1:]), 0.0, 0.0][:11]
        except ValueError as error:
            raise UserError(f"{path}: line {number}: {error}") from None
        if not all(map(math.isfinite, (*geometry, ignore))) or min(geometry[2:4]) < 0:
            raise UserError(f"{path}: line {number}: a value is not finite, or a size is negative")
        if angle:
            raise UserError(f"{path}: line {number}: rotated boxes are not supported")
        if fields[0] in _LABELS:
            rows.append([*geometry, ignore or fields[0] == "ignore"])
    if not rows and columns is None:
        raise UserError(f"{path}: line 1: expected '% bbGt version=3'; is the file cut short?")
    return rows


def _assemble(
    source: Path,
    frames: Split,
    names: Sequence[str],
    image_index: Sequence[int],
    boxes: Floats,
    *,
    visible_boxes: Floats,
    visibility: Floats,
    ignore: Sequence[bool],
) -> Annotations:
    return Annotations.from_arrays(
        range(1, len(names) + 1),
        image_index,
        boxes,
        visible_boxes=visible_boxes,
        visibility=visibility,
        ignore=ignore,
        file_names=names,
        image_sizes=frames.image_size,
        source=str(source),
        place=lambda row: f"{source}: frame {names[image_index[row]].rpartition('.')[0]}",
    )
