"""Reading within a size limit, and writing that never leaves half a file."""

import os
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path

from reploss.errors import UserError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 2**31


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    """The whole file, or a `UserError` if it is missing, unreadable or larger than `limit`."""
    try:
        with path.open("rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise UserError(f"{path}: larger than the limit of {limit >> 20:,} MiB")
            return file.read()
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """The file as UTF-8, with or without a byte-order mark."""
    return as_text(read_bytes(path), path)


def as_text(data: Buffer, where: object) -> str:
    """Bytes as `read_text` takes them. `where` names them in an error."""
    try:
        return str(data, "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{where}: byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def read_start(path: Path, size: int = 2**14) -> str:
    """The first bytes of a file as text, to recognise it by."""
    try:
        with path.open("rb") as file:
            return file.read(size).decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def files_in(folder: Path, suffix: str | tuple[str, ...], depth: int = 0) -> list[Path]:
    """Sorted files with this suffix in either letter case, down to `depth` folders below.

    Hidden files are passed over, such as the `._*` twins that macOS adds to archives.
    """
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name.lower())
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}") from None
    found = []
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            found += files_in(folder / entry.name, suffix, depth - 1) if depth else []
        elif entry.name.lower().endswith(suffix):
            found.append(folder / entry.name)
    return found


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
