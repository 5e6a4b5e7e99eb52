"""Chooses the reader for a path, as the `reploss` command does."""

import re
from collections.abc import Sequence
from pathlib import Path

from reploss.datasets.caltech import read_caltech, read_caltech_new
from reploss.datasets.caltech_layout import find_videos
from reploss.datasets.caltech_results import read_caltech_results
from reploss.datasets.citypersons import read_citypersons
from reploss.datasets.coco import read_coco, read_coco_results
from reploss.datasets.crowdhuman import read_crowdhuman, read_crowdhuman_results
from reploss.datasets.structures import Annotations, Detections
from reploss.datasets.textrows import read_text_detections
from reploss.datasets.voc import RESULTS_FILE, read_voc, read_voc_results
from reploss.errors import UserError
from reploss.files import PathLike, files_in

_SWAPPED = "are --gt and --dt swapped?"
_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
_DEFAULT_SPLITS = {"eth": "eth", "inria": "inria_test"}


def read_annotations(path: PathLike, protocol: str, split: str | None = None) -> Annotations:
    """Annotations in any supported format: a file by its suffix, a folder in the protocol's own layout.

    `split` chooses among the splits of a Caltech or VOC folder, and is the test split by default.
    """
    path = _existing(path)
    suffix = path.suffix.lower()
    if split and not (path.is_dir() and protocol not in ("citypersons", "crowdhuman")):
        raise UserError(f"{path}: --split applies only to a folder in Caltech's or VOC's layout")
    split = split or _DEFAULT_SPLITS.get(protocol, "test")
    if path.is_dir():
        try:
            return _read_annotation_folder(path, protocol, split)
        except UserError:
            if _holds_voc_results(path) or (find_videos(path, ".txt", 1) and not find_videos(path, ".vbb")):
                raise UserError(f"{path}: holds detections, not annotations; {_SWAPPED}") from None
            raise
    if suffix == ".odgt":
        return read_crowdhuman(path)
    if suffix == ".txt" and path.absolute().parent.parent.name == "ImageSets":
        return read_voc(path)
    if suffix in _TEXT_SUFFIXES:
        raise UserError(f"{path}: rows of text hold detections, not annotations; {_SWAPPED}")
    if suffix in (".vbb", ".xml"):
        raise UserError(f"{path}: annotates one video or image; name the data set's folder")
    if suffix == ".mat" or protocol == "citypersons":
        return read_citypersons(path)
    return read_caltech_new(path) if protocol.startswith("caltech") else read_coco(path)


def _read_annotation_folder(path: Path, protocol: str, split: str) -> Annotations:
    if protocol == "citypersons":
        return read_citypersons(path)
    if protocol == "voc":
        return read_voc(path, split)
    if protocol == "crowdhuman":
        raise UserError(f"{path}: a folder; name an annotation file such as annotation_val.odgt")
    return read_caltech_new(path, split) if protocol == "caltech_new" else read_caltech(path, split)


def read_detections(
    path: PathLike, annotations: Annotations, classes: Sequence[str] | None = None
) -> Detections:
    """Detections in any supported format. `classes` names the VOC results files that are needed."""
    path = _existing(path)
    suffix = path.suffix.lower()
    if _holds_voc_results(path):
        return read_voc_results(path, annotations, classes)
    if path.is_dir():
        if not find_videos(path, ".txt"):
            raise UserError(f"{path}: no setNN/VNNN.txt or comp4_det_test_<class>.txt files; {_SWAPPED}")
        return read_caltech_results(path, annotations)
    if suffix in (".mat", ".vbb", ".xml"):
        raise UserError(f"{path}: a {suffix} file holds annotations, not detections; {_SWAPPED}")
    if suffix == ".odgt":
        return read_crowdhuman_results(path, annotations.image_ids)
    if re.fullmatch(r"v\d{3}\.txt", path.name.lower()):
        raise UserError(f"{path}: holds one video's results; name the folder that holds the setNN folders")
    return read_text_detections(path) if suffix in _TEXT_SUFFIXES else read_coco_results(path)


def _existing(path: PathLike) -> Path:
    if not Path(path).exists():
        raise UserError(f"{path}: no such file or folder")
    return Path(path)


def _holds_voc_results(path: Path) -> bool:
    files = files_in(path, ".txt", depth=2) if path.is_dir() else [path]
    return any(RESULTS_FILE.fullmatch(file.name) for file in files)
