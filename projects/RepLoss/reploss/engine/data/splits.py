"""The data sets' splits by name, and where their files lie."""

import hashlib
import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from reploss import datasets
from reploss.datasets import Annotations
from reploss.errors import UserError
from reploss.metrics import Protocol, get_protocol

NEW_CALTECH_FOLDERS = {
    "train": "anno_train_1xnew",
    "train10x": "anno_train10x_alignedby_RotatedFilters",
    "test": "anno_test_1xnew",
}


@dataclass(frozen=True)
class DataSplit:
    """One split's annotations, images and rules.

    Attributes:
        images: the folder that the annotations' file names start from.
        is_annotated: false for a test set whose detections are sent in for scoring.
    """

    annotations: Annotations
    images: Path
    protocol: Protocol
    is_annotated: bool = True

    def identity(self) -> dict[str, str]:
        """What tells this split from another of its name."""
        truth = self.annotations
        digest = hashlib.sha256(repr((list(truth.file_names), truth.class_names)).encode())
        for column in (truth.image_index, truth.boxes, truth.classes, truth.ignore, truth.visibility):
            digest.update(column.tobytes())
        place = {"images": str(self.images.resolve()), "protocol": self.protocol.name}
        return place | {"annotations_sha256": digest.hexdigest()}


def _find(root: Path, what: str, *places: str) -> Path:
    """The first of these places that exists in the folder of data sets."""
    for place in places:
        if (root / place).exists():
            return root / place
    others = f" (nor at {', '.join(places[1:])})" if places[1:] else ""
    raise UserError(
        f"no {what} at {root / places[0]}{others}; unpack the download there, or set DETECTRON2_DATASETS"
    )


def _citypersons(root: Path, split: str) -> DataSplit:
    folders, protocol = ("citypersons", "cityscapes"), get_protocol("citypersons")
    images = _find(root, "Cityscapes images", *(f"{folder}/leftImg8bit/{split}" for folder in folders))
    if split == "test":
        listed = datasets.list_citypersons_images(images)
        # No annotations depend on these images' size, so none is demanded of them.
        listed = replace(listed, image_sizes=np.zeros_like(listed.image_sizes))
        return DataSplit(listed, images, protocol, is_annotated=False)
    forms = (f"annotations/anno_{split}.mat", f"gtBboxCityPersons/{split}", f"{split}_gt.json")
    path = _find(
        root, "CityPersons annotations", *(f"{folder}/{form}" for folder in folders for form in forms)
    )
    return DataSplit(datasets.read_citypersons(path), images, protocol)


def _caltech(root: Path, folder: str, split: str) -> DataSplit:
    """Caltech, ETH or INRIA, whose folder is named as its protocol is."""
    annotations = datasets.read_caltech(_find(root, "annotations", f"{folder}/annotations"), split)
    return DataSplit(annotations, _frames(root, folder, split), get_protocol(folder))


def _caltech_new(root: Path, split: str) -> DataSplit:
    names = (NEW_CALTECH_FOLDERS[split], f"new_annotations_{split}.json")
    path = _find(root, "new Caltech annotations", *(f"caltech/{name}" for name in names))
    return DataSplit(
        datasets.read_caltech_new(path, split), _frames(root, "caltech", split), get_protocol("caltech_new")
    )


def _frames(root: Path, folder: str, split: str) -> Path:
    videos = _find(root, "videos", folder)
    if not (videos / "images").is_dir():
        command = shlex.join(["reploss", "prepare", str(videos), "--splits", split])
        raise UserError(f"no frames in {videos / 'images'}; run `{command}`")
    return videos / "images"


def _voc(root: Path, year: int, split: str) -> DataSplit:
    folder = _find(root, f"VOC {year}", f"VOC{year}", f"VOCdevkit/VOC{year}")
    return DataSplit(datasets.read_voc(folder, split), folder / "JPEGImages", get_protocol("voc"))


def _crowdhuman(root: Path, split: str) -> DataSplit:
    name = f"annotation_{split}.odgt"
    path = _find(root, "CrowdHuman annotations", f"crowdhuman/{name}", f"CrowdHuman/{name}")
    annotations = datasets.read_crowdhuman(path)
    return DataSplit(annotations, path.parent / "Images", get_protocol("crowdhuman"))


def _custom(custom: CfgNode, split: str) -> DataSplit:
    if not custom.HOLD_OUT or split == "test":
        return _custom_files(custom, split)
    if custom.VAL.ANNOTATIONS:
        raise UserError(
            "DATASETS.CUSTOM.HOLD_OUT makes the validation split; set it to 0, or name no VAL files"
        )
    whole = _custom_files(custom, "train")
    is_held = _last_share(whole.annotations, custom.HOLD_OUT)
    if is_held.all() or not is_held.any():
        raise UserError(f"{whole.annotations.source}: too few images to hold some out for validation")
    return replace(
        whole, annotations=whole.annotations.take_images(np.flatnonzero(is_held == (split == "val")))
    )


def _last_share(annotations: Annotations, share: float) -> np.ndarray:
    """[I] The end of each video. Other images go by name, since they too may be frames."""
    is_held = np.zeros(annotations.num_images, dtype=bool)
    if annotations.sequences is None:
        padded = [re.sub(r"\d+", lambda number: number[0].zfill(20), name) for name in annotations.file_names]
        runs = [np.argsort(padded, kind="stable")]
    else:
        runs = [np.flatnonzero(annotations.sequences == each) for each in np.unique(annotations.sequences)]
    for run in runs:
        is_held[run[round(len(run) * (1 - share)) :]] = True
    return is_held


def _custom_files(custom: CfgNode, split: str) -> DataSplit:
    def place(key: str, default: Path | None = None) -> Path:
        text = custom[split.upper()][key]
        path = Path(text).expanduser() if text else default
        if path is None or not path.exists():
            problem = f"is {text}, which does not exist" if text else "is empty"
            raise UserError(f"DATASETS.CUSTOM.{split.upper()}.{key} {problem}; set it to your data's path")
        return path

    path, protocol = place("ANNOTATIONS"), custom.PROTOCOL and get_protocol(custom.PROTOCOL).name
    names = ["eth" if protocol == "eth" else split]
    names += ["trainval"] if split == "train" and custom.HOLD_OUT else []
    annotations = _read_split_or_whole(path, protocol or None, names)
    images = place("IMAGES", annotations.image_folder)
    return DataSplit(annotations, images, get_protocol(protocol or annotations.protocol))


def _read_split_or_whole(path: Path, protocol: str | None, splits: list[str]) -> Annotations:
    """The first of `splits` that the path has."""
    problems = []
    for split in splits:
        try:
            return datasets.read_annotations(path, protocol, split)
        except datasets.NoSuchSplitError as error:
            problems.append(str(error))
    whole = datasets.read_annotations(path, protocol)
    if whole.split:  # The path holds splits, and another must not stand in for the one that it lacks.
        raise UserError(problems[0].replace("choose from", "it has").removesuffix(" with `split`"))
    return whole


def split_readers(cfg: CfgNode) -> dict[str, Callable[[], DataSplit]]:
    """For each split's name, the function that reads it."""
    root = Path(cfg.DATASETS.ROOT or os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    readers: dict[str, Callable[[], DataSplit]] = {
        "eth": partial(_caltech, root, "eth", "eth"),
        "inria_train": partial(_caltech, root, "inria", "inria_train"),
        "inria_test": partial(_caltech, root, "inria", "inria_test"),
        "crowdhuman_train": partial(_crowdhuman, root, "train"),
        "crowdhuman_val": partial(_crowdhuman, root, "val"),
        "voc_2007_test": partial(_voc, root, 2007, "test"),
    }
    for split in ("train", "val", "test"):
        readers[f"citypersons_{split}"] = partial(_citypersons, root, split)
        readers[f"custom_{split}"] = partial(_custom, cfg.DATASETS.CUSTOM, split)
    for split in NEW_CALTECH_FOLDERS:
        readers[f"caltech_{split}"] = partial(_caltech, root, "caltech", split)
        readers[f"caltech_new_{split}"] = partial(_caltech_new, root, split)
    for year, split in product((2007, 2012), ("train", "val", "trainval")):
        readers[f"voc_{year}_{split}"] = partial(_voc, root, year, split)
    return readers


def read_split(cfg: CfgNode, name: str) -> DataSplit:
    readers = split_readers(cfg)
    if name not in readers:
        raise UserError(f"unknown data set {name!r}; choose from {', '.join(sorted(readers))}")
    return readers[name]()
