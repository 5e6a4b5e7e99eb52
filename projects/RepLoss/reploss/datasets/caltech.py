"""Caltech's original annotations, and ETH's and INRIA's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np

from reploss.datasets.caltech_layout import find_videos, get_split
from reploss.datasets.caltech_results import holds_results, read_results
from reploss.datasets.matfile import open_mat
from reploss.datasets.source import Format, NoSuchSplitError, Reader, Source
from reploss.datasets.structures import Annotations, Floats, visible_share
from reploss.files import PathLike

LABELS = ("person", "person?", "people", "ignore")  # The toolbox drops every other label.


def read_caltech(folder: PathLike, split: str = "test") -> Annotations:
    """The original annotations, from `annotations/setNN/VNNN.vbb` in or below `folder`.

    `split` is "train", "train10x", "test", "eth", "inria_train" or "inria_test". Ids count the frames from
    1, and file names are those that `reploss prepare` writes under `images/`.
    """
    folder, frames = Path(folder), get_split(split)
    videos = {video: path for video, path in find_videos(folder, ".vbb").items() if video[0] in frames.sets}
    if not videos:
        raise NoSuchSplitError(
            f"{folder}: no setNN/VNNN.vbb files of the {split} split (sets {frames.sets[0]:02d} to "
            f"{frames.sets[-1]:02d}); choose another with `split`"
        )
    names: list[str] = []
    image_index, labels, boxes = [], [], []
    for video, path in videos.items():
        for frame, objects in _read_vbb(path, frames.step).items():
            for label, box, visible_box in objects:
                if label in LABELS:
                    boxes.append((box, visible_box))
                    labels.append(label)
                    image_index.append(len(names))
            names.append(frames.file_name(video, frame))
    full, visible = np.array(boxes).reshape(-1, 2, 4).swapaxes(0, 1)
    unoccluded = ~visible.any(axis=1)
    return assemble(
        folder,
        split,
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


def assemble(
    source: Path,
    split: str,
    names: Sequence[str],
    image_index: Sequence[int],
    boxes: Floats,
    *,
    visible_boxes: Floats,
    visibility: Floats,
    ignore: Sequence[bool],
) -> Annotations:
    frames = get_split(split)
    annotations = Annotations.from_arrays(
        range(1, len(names) + 1),
        image_index,
        boxes,
        box_format="xywh",
        visible_boxes=visible_boxes,
        visibility=visibility,
        ignore=ignore,
        file_names=names,
        image_sizes=frames.image_size,
        sequences=None if frames.protocol == "inria" else [name.rpartition("/")[0] for name in names],
        source=str(source),
        place=lambda row: f"{source}: frame {names[image_index[row]].rpartition('.')[0]}",
    )
    folders = (folder / "images" for folder in (source, source.absolute().parent))
    images = next((folder for folder in folders if folder.is_dir()), None)
    return replace(annotations, format="caltech", protocol=frames.protocol, split=split, image_folder=images)


def _read_truth(source: Source) -> Annotations:
    split = source.split or ("eth" if source.protocol == "eth" else "test")
    if source.protocol == "inria" and split in ("train", "test"):
        split = f"inria_{split}"
    return read_caltech(source.path, split)


FORMAT = Format(
    Reader(
        "Caltech's .vbb annotations",
        lambda source: source.path.is_dir() and find_videos(source.path, ".vbb"),
        _read_truth,
    ),
    Reader("Caltech's results, a file for each video", holds_results, read_results),
)
