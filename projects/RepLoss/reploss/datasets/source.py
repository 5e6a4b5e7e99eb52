"""What a format is made of, and the path that it is asked to recognise and read."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reploss.datasets.structures import Annotations, Detections
from reploss.errors import UserError
from reploss.files import files_in, read_bytes, read_start

_SPLIT_SPELLINGS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


@dataclass(frozen=True)
class Source:
    """A file or folder, and what the user said about it."""

    path: Path
    split: str | None = None
    protocol: str | None = None
    truth: Annotations | None = None
    """For detections: the annotations that they will be scored on, if those are known."""
    classes: Sequence[str] | None = None
    box_format: str | None = None

    @cached_property
    def start(self) -> str:
        """The first characters of a file, past white space. A folder has none."""
        return "" if self.path.is_dir() else read_start(self.path).lstrip()

    def has_key(self, key: str) -> bool:
        """Whether this is a JSON object with that key, at any depth."""
        return self.start.startswith("{") and f'"{key}"'.encode() in self.content

    @cached_property
    def content(self) -> bytes:
        return read_bytes(self.path)

    def files(self, suffix: str | tuple[str, ...], depth: int = 0) -> list[Path]:
        """A folder's files with this suffix. A file has none."""
        return files_in(self.path, suffix, depth) if self.path.is_dir() else []


@dataclass(frozen=True)
class Reader[T: (Annotations, Detections)]:
    """How a format holds annotations, or detections."""

    description: str
    """Completes "the file looks like"."""
    recognises: Callable[[Source], object]
    read: Callable[[Source], T]


@dataclass(frozen=True)
class Format:
    truth: Reader[Annotations] | None = None
    detections: Reader[Detections] | None = None


class NoSuchSplitError(UserError):
    """The path does not hold the split that was asked for."""


def choose_split(path: Path, available: Collection[str], split: str | None) -> str:
    """The one of `available` that `split` names. By default val, else test, else the only one."""
    known = {_plain_split(name): name for name in available}
    if split in available:
        return str(split)
    for name in [_plain_split(split)] if split else ["val", "test", *(known if len(known) == 1 else ())]:
        if name in known:
            return known[name]
    problem = f"has no annotated split {split!r}" if split else "holds several splits"
    raise NoSuchSplitError(f"{path}: {problem}; choose from {', '.join(available)} with `split`")


def _plain_split(name: str) -> str:
    name = re.sub(r"(?<=\D)20\d\d$", "", name.lower())  # COCO's val2017
    return _SPLIT_SPELLINGS.get(name, name)
