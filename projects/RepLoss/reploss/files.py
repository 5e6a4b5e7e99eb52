"""Reading within a size limit, and writing that never leaves half a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reploss.errors import UserError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 2**31


def read_bytes(path: Path) -> bytes:
    """The whole file, or a `UserError` if it is missing, unreadable or above `MAX_FILE_BYTES`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        return path.read_bytes()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """The file as UTF-8, with or without a byte-order mark."""
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def files_in(folder: Path, suffix: str, depth: int = 0) -> list[Path]:
    """Sorted files with this suffix in either letter case, down to `depth` folders below.

    Hidden files are passed over, such as the `._*` twins that macOS adds to archives.
    """
    found = []
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.suffix.lower() == suffix:
            found.append(path)
        elif depth and path.is_dir():
            found += files_in(path, suffix, depth - 1)
    return sorted(found, key=lambda path: str(path).lower())


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds.

    Missing parent folders are created.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.stem}.{os.getpid()}.part{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Write bytes, or text as UTF-8, so that `path` is either complete or untouched."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
