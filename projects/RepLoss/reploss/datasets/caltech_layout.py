"""The splits, videos and frame names of Caltech, and of ETH and INRIA, which share its layout."""

import re
from dataclasses import dataclass
from pathlib import Path

from reploss.datasets.source import NoSuchSplitError
from reploss.errors import UserError
from reploss.files import files_in

Video = tuple[int, int]
"""The numbers of a set and of a video in it."""


@dataclass(frozen=True)
class CaltechSplit:
    """Which sets belong to a split, and which of their frames: step - 1, 2 step - 1, ..., from 0."""

    sets: range
    step: int
    suffix: str = ".jpg"
    image_size: tuple[int, int] = (640, 480)
    protocol: str = "caltech"

    def file_name(self, video: Video, frame: int) -> str:
        return f"{video_name(video)}/I{frame:05d}{self.suffix}"


CALTECH_SPLITS = {
    "train": CaltechSplit(range(6), 30),
    "train10x": CaltechSplit(range(6), 3),
    "test": CaltechSplit(range(6, 11), 30),
    "eth": CaltechSplit(range(3), 1, ".png", protocol="eth"),
    "inria_train": CaltechSplit(range(1), 1, ".png", (0, 0), "inria"),
    "inria_test": CaltechSplit(range(1, 2), 1, ".png", (0, 0), "inria"),
}

_VIDEO = re.compile(r"set(\d+)/v(\d+)", re.IGNORECASE)
_FRAME = re.compile(r"set(\d+)[/_]v(\d+)[/_]i?(\d+)(\.\w+)*$", re.IGNORECASE)


def get_split(name: str) -> CaltechSplit:
    if name not in CALTECH_SPLITS:
        raise NoSuchSplitError(f"unknown split {name!r}; choose from {', '.join(CALTECH_SPLITS)}")
    return CALTECH_SPLITS[name]


def find_videos(folder: Path, suffix: str, depth: int = 2) -> dict[Video, Path]:
    """The files named `setNN/VNNN<suffix>` in or below a folder."""
    found: dict[Video, Path] = {}
    for path in files_in(folder, suffix, depth):
        if match := _VIDEO.fullmatch(f"{path.absolute().parent.name}/{path.stem}"):
            video = (int(match[1]), int(match[2]))
            if video in found:
                raise UserError(f"{path} and {found[video]} are both {video_name(video)}; name one folder")
            found[video] = path
    return dict(sorted(found.items()))


def video_name(video: Video) -> str:
    return f"set{video[0]:02d}/V{video[1]:03d}"


def parse_frame(name: str) -> tuple[Video, int] | None:
    match = _FRAME.search(name)
    return ((int(match[1]), int(match[2])), int(match[3])) if match else None
