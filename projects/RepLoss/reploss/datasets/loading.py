"""The table of formats, and reading a path in whichever of them it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from reploss.datasets.arrays import BOX_FORMATS
from reploss.datasets.source import Format, NoSuchSplitError, Reader, Source
from reploss.datasets.structures import Annotations, Detections
from reploss.errors import UserError
from reploss.files import PathLike, read_text

# Each is a module of this package that has a `FORMAT`. The first that recognises a path reads it.
_NAMES = (
    "crowdhuman",
    "cvat",
    "voc",
    "caltech",
    "mot",
    "caltech_new",
    "yolo",
    "citypersons",
    "coco",
    "text",
)
FORMATS: dict[str, Format] = {name: import_module(f"reploss.datasets.{name}").FORMAT for name in _NAMES}
TRUTH_FORMATS = {name: each.truth for name, each in FORMATS.items() if each.truth}
DETECTION_FORMATS = {name: each.detections for name, each in FORMATS.items() if each.detections}


def read_annotations(
    path: PathLike, protocol: str | None = None, split: str | None = None, *, gt_format: str | None = None
) -> Annotations:
    """Annotations in any of `TRUTH_FORMATS`, recognised by their content unless `gt_format` names one.

    Args:
        protocol: only settles what the path leaves open, as a folder with both of Caltech's annotations does.
        split: chooses among the splits that the path holds: by default test for Caltech and VOC, and
            otherwise val. One that is not there raises `NoSuchSplitError`.
    """
    source = Source(_existing(path), split, protocol)
    name = gt_format or _recognised(source, TRUTH_FORMATS)
    if not name:
        raise _unrecognised(source, "annotations", "gt_format", DETECTION_FORMATS)
    annotations = _reader(name, TRUTH_FORMATS).read(source)
    annotations.require_pixels()
    if split and not annotations.split:
        raise NoSuchSplitError(f"{path}: holds one split only, so `split` does not apply")
    return replace(annotations, format=name)


def read_detections(
    path: PathLike,
    annotations: Annotations | None = None,
    classes: Sequence[str] | None = None,
    *,
    dt_format: str | None = None,
    box_format: str | None = None,
) -> Detections:
    """Detections in any of `DETECTION_FORMATS`, recognised by their content unless `dt_format` names one.

    Args:
        annotations: those that the detections will be scored on. Without them, frames of videos get their
            files' names as ids, and nothing is said about missing files.
        classes: the classes whose VOC results files are needed.
        box_format: "xywh", "xyxy" or "cxcywh", where the format leaves that open.
    """
    source = Source(_existing(path), truth=annotations, classes=classes, box_format=box_format)
    name = dt_format or _recognised(source, DETECTION_FORMATS)
    if not name:
        raise _unrecognised(source, "detections", "dt_format", TRUTH_FORMATS)
    detections = _reader(name, DETECTION_FORMATS).read(source)
    origin = detections.origin
    if box_format and len(detections) and origin.box_format != box_format:
        raise UserError(f"{path}: says that it holds {BOX_FORMATS[origin.box_format]}; drop `box_format`")
    if not (len(detections) or origin.left_out or source.start.startswith(("[", "{"))):
        raise UserError(f"{path}: has no rows. {_NOTHING_FOUND}")
    return detections.noting(source=str(path), format=name, box_format_is_stated=bool(box_format))


_NOTHING_FOUND = "Did the run finish? To score a detector that found nothing, give a file that holds []"


def are_swapped(gt: PathLike, dt: PathLike) -> bool:
    """Whether `gt` holds detections, and `dt` annotations and no detections."""
    try:
        truth, found = Source(_existing(gt)), Source(_existing(dt))
        return bool(
            _recognised(truth, DETECTION_FORMATS)
            and _recognised(found, TRUTH_FORMATS)
            and not _recognised(found, DETECTION_FORMATS)
        )
    except UserError:
        return False


def _existing(path: PathLike) -> Path:
    if not Path(path).exists():
        raise UserError(f"{path}: no such file or folder")
    if not (Path(path).is_file() or Path(path).is_dir()):
        raise UserError(f"{path}: a pipe or a device; save its content as a file")
    return Path(path)


def _reader(name: str, readers: Mapping[str, Reader[Any]]) -> Reader[Any]:
    if name not in readers:
        raise UserError(f"unknown format {name!r}; choose from {', '.join(readers)}")
    return readers[name]


def _recognised(source: Source, readers: Mapping[str, Reader[Any]]) -> str | None:
    names = sorted(readers, key=lambda name: name != source.protocol)
    return next((name for name in names if readers[name].recognises(source)), None)


def _unrecognised(source: Source, wanted: str, option: str, others: Mapping[str, Reader[Any]]) -> UserError:
    path = source.path
    if name := _recognised(source, others):
        return UserError(f"{path}: looks like {others[name].description}, not {wanted}")
    if path.suffix.lower() == ".vbb" or "<annotation>" in source.start:
        return UserError(
            f"{path}: looks like the annotations of one video or image; name the data set's folder"
        )
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir())
        looks = f"a folder of {', '.join(names[:3])}{', ...' * (len(names) > 3)}" if names else ""
    else:
        start = read_text(path).strip()[:50]
        looks = f"text that begins {start!r}" if start else ""
    if not looks:
        return UserError(f"{path}: is empty" + f". {_NOTHING_FOUND}" * (wanted == "detections"))
    return UserError(f"{path}: {looks}, not {wanted} in a known format; `{option}` says which it should be")
