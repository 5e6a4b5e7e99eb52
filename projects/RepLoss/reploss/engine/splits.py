"""The data sets' splits by name, and where their files lie."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from detectron2.config import CfgNode

from reploss import datasets
from reploss.datasets import Annotations
from reploss.errors import UserError
from reploss.metrics import Protocol, get_protocol


@dataclass(frozen=True)
class Split:
    """
    Attributes:
        images: the folder that the annotations' file names start from.
        is_validation: whether a checkpoint may be chosen by its score here. Never true of a test set.
        is_annotated: false for a test set whose detections are sent in for scoring.
    """

    annotations: Annotations
    images: Path
    protocol: Protocol
    is_validation: bool = False
    is_annotated: bool = True


def _find(what: str, *places: str) -> Path:
    """The first of these places that exists in the folder of data sets."""
    root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    for place in places:
        if (root / place).exists():
            return root / place
    others = f" (nor at {', '.join(places[1:])})" if places[1:] else ""
    raise UserError(
        f"no {what} at {root / places[0]}{others}; unpack the download there, or set DETECTRON2_DATASETS"
    )


def _citypersons(split: str) -> Split:
    folders, protocol = ("citypersons", "cityscapes"), get_protocol("citypersons")
    images = _find("Cityscapes images", *(f"{folder}/leftImg8bit/{split}" for folder in folders))
    if split == "test":
        return Split(datasets.list_citypersons_images(images), images, protocol, is_annotated=False)
    forms = (f"annotations/anno_{split}.mat", f"gtBboxCityPersons/{split}", f"{split}_gt.json")
    path = _find("CityPersons annotations", *(f"{folder}/{form}" for folder in folders for form in forms))
    return Split(datasets.read_citypersons(path), images, protocol, is_validation=split == "val")


def _custom(custom: CfgNode, split: str) -> Split:
    paths = custom[split.upper()]
    for key, path in paths.items():
        if not path or not Path(path).expanduser().exists():
            problem = f"is {path}, which does not exist" if path else "is empty"
            raise UserError(f"DATASETS.CUSTOM.{split.upper()}.{key} {problem}; set it to your data's path")
    annotations = datasets.read_coco(Path(paths.ANNOTATIONS).expanduser())
    return Split(annotations, Path(paths.IMAGES).expanduser(), get_protocol(custom.PROTOCOL), split == "val")


def split_readers(cfg: CfgNode) -> dict[str, Callable[[], Split]]:
    """For each split's name, the function that reads it."""
    readers: dict[str, Callable[[], Split]] = {}
    for split in ("train", "val", "test"):
        readers[f"citypersons_{split}"] = partial(_citypersons, split)
        readers[f"custom_{split}"] = partial(_custom, cfg.DATASETS.CUSTOM, split)
    return readers


def read_split(cfg: CfgNode, name: str) -> Split:
    readers = split_readers(cfg)
    if name not in readers:
        raise UserError(f"unknown data set {name!r}; choose from {', '.join(sorted(readers))}")
    return readers[name]()
