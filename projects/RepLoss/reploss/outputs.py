"""An output folder in which a command replaces only files that RepLoss wrote and nobody has changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from reploss.errors import UserError
from reploss.files import PathLike, atomic_path, read_bytes

RECORD = ".reploss-outputs"
"""A line for each file written, with its digest and name. It is only added to, so a crash loses none."""


class OutputFolder:
    """Make one before the long work, and write the results through it. Making it changes nothing on disk.

    For a single file, use `OutputFolder(path.parent, [path.name])`.

    Args:
        names: the files to come, relative to the folder. A `UserError` says if one cannot be written.
            Each is checked again when it is written, as is any name that was not known beforehand.
        overwrite: replace anyone's files, because the user asked for that.
    """

    def __init__(self, folder: PathLike, names: Iterable[PathLike] = (), *, overwrite: bool = False) -> None:
        self.folder, self._overwrite = Path(folder), overwrite
        _require_writable(self.folder)
        record = self.folder / RECORD
        self._written = set(read_bytes(record).splitlines()) if record.exists() else set()
        for name in names:
            self.check(name)

    def owns(self, name: PathLike) -> bool:
        """Whether the file is there just as RepLoss wrote it."""
        path = self.folder / name
        return path.is_file() and not path.is_symlink() and _entry(name, path) in self._written

    def check(self, name: PathLike) -> None:
        """Raise a `UserError` unless the file may be written."""
        path = self.folder / name
        _require_writable(path.parent)
        if path.is_dir():
            raise UserError(f"{path}: a folder is in the way; move it, or write somewhere else")
        if os.path.lexists(path) and not (self._overwrite or self.owns(name)):
            raise UserError(
                f"{path} would be replaced, but RepLoss has no record of writing it as it is now; "
                "move it, or write somewhere else"
            )

    @contextmanager
    def writing(self, name: PathLike) -> Iterator[Path]:
        """Yield a temporary path with the same suffix, which becomes the file if the block succeeds."""
        with atomic_path(self.folder / name) as temporary:
            yield temporary
            self.check(name)
            entry = _entry(name, temporary)
            if entry not in self._written:
                with (self.folder / RECORD).open("ab") as record:
                    record.write(b"\n" + entry)  # The break comes first, in case the last line was cut short.
                self._written.add(entry)

    def write(self, name: PathLike, content: bytes | str) -> Path:
        """Write bytes, or text as UTF-8, atomically. Returns the file's path."""
        with self.writing(name) as temporary:
            temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def discard(self, name: PathLike) -> None:
        """Delete an earlier run's file that this run outdates. Anyone else's file stays."""
        if self.owns(name):
            (self.folder / name).unlink()


def unused_folder(wanted: Path) -> Path:
    """That folder if it is new or empty, or else the first such with a number added to its name."""
    numbered = (Path(f"{wanted}_{number}") if number > 1 else wanted for number in count(1))
    return next(each for each in numbered if not each.exists() or (each.is_dir() and not any(each.iterdir())))


def _entry(name: PathLike, content: Path) -> bytes:
    with content.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {Path(name).as_posix()!a}".encode()


def _require_writable(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    if not nearest.is_dir():
        raise UserError(f"{nearest}: a file, not a folder to write into")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UserError(f"{nearest}: no permission to write into this folder")
