"""Finds the images and videos that a user names, and gives each the name of its results."""

import os
from collections.abc import Sequence
from functools import cache
from itertools import filterfalse
from pathlib import Path, PurePosixPath

from reploss.datasets.images import IMAGE_SUFFIXES
from reploss.errors import UserError
from reploss.files import PathLike, files_in
from reploss.outputs import RECORD, OutputFolder

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".h265", ".dav"),
)
PICTURES, BEFORE_NMS, VIDEOS = DRAWN = ("pictures", "before_nms", "videos")
MAX_DEPTH = 16


def find_inputs(inputs: Sequence[PathLike], out: Path) -> tuple[dict[str, Path], dict[str, Path]]:
    """The images and the videos, each by its path below the common folder of its kind's inputs.

    Videos' names lack their suffixes, unless two would then be the same.
    """
    found: list[tuple[Path, Path]] = []
    # Not videos/, which may well be the user's own folder.
    drawn = [(out / name).resolve() for name in (PICTURES, BEFORE_NMS)]
    for given in inputs:
        path = Path(os.path.normpath(Path(given).absolute()))
        if not path.exists():
            raise UserError(f"{given}: no such image, video or folder")
        if any(map(path.resolve().is_relative_to, drawn)):
            raise UserError(f"{given} lies where the pictures are written; choose another --out")
        found += [(path, each) for each in _search(path, drawn)] if path.is_dir() else [(path.parent, path)]
    if not found:
        suffixes = ", ".join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)
        raise UserError(f"no images or videos in {', '.join(map(str, inputs))}; looked for {suffixes}")
    images, videos = (
        _named([each for each in found if each[1].name.lower().endswith(VIDEO_SUFFIXES) == is_video])
        for is_video in (False, True)
    )
    by_stem = {str(PurePosixPath(name).with_suffix("")): path for name, path in videos.items()}
    return images, by_stem if len(set(map(str.lower, by_stem))) == len(videos) else videos


def _named(found: list[tuple[Path, Path]]) -> dict[str, Path]:
    """From each file with the folder that was searched for it. JSON cannot hold a name that is not UTF-8."""
    common = os.path.commonpath(list({folder for folder, _ in found})) if found else ""
    return {
        os.fsencode(path.relative_to(common).as_posix()).decode(errors="backslashreplace"): path
        for _, path in found
    }


def _search(folder: Path, drawn: Sequence[Path]) -> list[Path]:
    """Passes over what any run has drawn."""

    @cache
    def outputs_in(place: Path) -> OutputFolder | None:
        return OutputFolder(place) if (place / RECORD).is_file() and os.access(place, os.W_OK) else None

    @cache
    def is_written_now(place: Path) -> bool:
        return any(map(place.resolve().is_relative_to, drawn))

    def is_drawn(path: Path) -> bool:
        below = path.relative_to(folder)
        places = [folder / place for place in below.parents] if set(DRAWN) & set(below.parts) else []
        records = filter(None, map(outputs_in, places))
        return is_written_now(path.parent) or any(
            each.owns(path.relative_to(each.folder)) for each in records
        )

    return list(filterfalse(is_drawn, files_in(folder, IMAGE_SUFFIXES + VIDEO_SUFFIXES, MAX_DEPTH)))
