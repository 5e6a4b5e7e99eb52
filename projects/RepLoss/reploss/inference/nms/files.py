"""`suppress_files`: what `reploss nms` does, as one call."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from reploss.datasets import Annotations, Detections, read_detections
from reploss.datasets.arrays import are_corners
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import PathLike, files_in, read_bytes
from reploss.inference.nms.rewriting import JSON_FORMATS, rewritten
from reploss.inference.nms.suppression import Setting, Suppressor
from reploss.outputs import OutputFolder

_TEXT_SUFFIXES, _DEPTH = (".txt", ".csv"), 7


@dataclass(frozen=True)
class Suppressed:
    """What `suppress_files` read and wrote."""

    path: Path
    dt_format: str
    box_format: str
    rows: int
    kept: int
    lowered: int
    """How many of those kept have a lower score."""
    has_logits: bool
    passed_over: tuple[Path, ...]
    """A folder's text files that were not read as detections, and are not copied."""


def suppress_files(
    dt: PathLike,
    out: PathLike,
    method: str,
    iou: float,
    *,
    dt_format: str | None = None,
    box_format: str | None = None,
) -> Suppressed:
    """Apply NMS to each image and class of `dt`, and write the result in the same format.

    Args:
        out: a folder for a folder. For a file, a file, or an existing folder to write it into.
        method: "hard", "linear" or "gaussian".
        dt_format, box_format: as in `read_detections`.
    """
    setting, source, target = Setting(method, iou), Path(dt), Path(out)
    if source.is_file() and target.is_dir():
        target /= source.name
    if any(a.resolve().is_relative_to(b.resolve()) for a, b in ((source, target), (target, source))):
        raise UserError(f"{target} is the input {source}, or one holds the other; write somewhere else")
    detections = _read(source, dt_format, box_format)
    _check_name(source, target, detections)
    suppressor = Suppressor(detections)
    kept = suppressor(setting)
    contents = rewritten(source, detections, kept)
    passed_over = []
    if source.is_dir():
        for file in files_in(source, _TEXT_SUFFIXES, _DEPTH):
            if file not in contents and TextTable.of(file).sample:
                passed_over.append(file)
            elif file not in contents:  # It says that nothing was found, which a missing file would not.
                contents[file] = read_bytes(file)
        _write_folder(source, target, contents)
    else:
        OutputFolder(target.parent, [target.name]).write(target.name, contents[source])
    return Suppressed(
        target,
        detections.origin.format,
        detections.origin.box_format,
        len(detections),
        len(kept.rows),
        int(np.count_nonzero(kept.scores != detections.scores[kept.rows])),
        suppressor.has_logits,
        tuple(passed_over),
    )


def _read(source: Path, dt_format: str | None, box_format: str | None) -> Detections:
    classes = None
    if dt_format == "voc" and source.is_dir():  # Any name may be a class, where no annotations list them.
        files = [file for file in files_in(source, ".txt", depth=2) if TextTable.of(file).width == 6]
        classes = Annotations.from_arrays(
            [0], [], [], class_names=[file.stem for file in files] or ["person"]
        )
    detections = read_detections(source, classes, dt_format=dt_format, box_format=box_format)
    unsure = not box_format and detections.origin.box_format == "xywh"
    if unsure and are_corners(detections.boxes, np.zeros(len(detections), np.int64)):
        raise UserError(
            f'{source}: the boxes look like corners; say `box_format="xyxy"`, or else `box_format="xywh"`'
        )
    return detections


def _check_name(source: Path, target: Path, detections: Detections) -> None:
    origin = detections.origin
    if target.suffix.lower() == ".json" != source.suffix.lower() and origin.format not in JSON_FORMATS:
        fitting = "a folder" if source.is_dir() else f"a {source.suffix or 'text'} file"
        raise UserError(f"{target}: the result is in the input's format, {origin.format}; name {fitting}")
    for name in origin.lists_classes if source.is_file() else ():
        if name not in target.stem.casefold():
            raise UserError(f"{target}: VOC's results have their class in their name; call it {source.name}")


def _write_folder(source: Path, target: Path, contents: dict[Path, bytes]) -> None:
    names = {file.relative_to(source): content for file, content in contents.items()}
    folder = OutputFolder(target, names)
    inputs = {file.resolve() for file in contents}  # The input's files may be links.
    for file in files_in(target, _TEXT_SUFFIXES, _DEPTH) if target.is_dir() else ():
        if file.resolve() in inputs:
            raise UserError(f"{file} is part of the input; write somewhere else")
        if file.relative_to(target) not in names:
            raise UserError(f"{file} would be read as part of the result; name a new or empty folder")
    for name, content in names.items():
        folder.write(name, content)
