"""A run's folder: whole checkpoints, and one run at a time."""

import io
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from reploss.engine.weights import read_checkpoint
from reploss.errors import UserError
from reploss.files import atomic_path, read_text, write_atomically

logger = logging.getLogger(__name__)

BEST, FINAL = "model_best.pth", "model_final.pth"
LOCK = ".lock"
# The file in which Detectron2's tools look for the newest checkpoint's name.
_POINTER = "last_checkpoint"


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    if not all(tensor.isfinite().all() for tensor in content["model"].values()):
        raise FloatingPointError("The weights are not finite")
    # Given the file itself, `torch.save` reports a full disk as a fault of its own.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write(buffer.getbuffer())
        file.flush()
        os.fsync(file.fileno())
    logger.info("Saved %s", path)


def numbered_name(iteration: int) -> str:
    return f"model_{iteration:07d}.pth"


def keep_copy(path: Path, name: str) -> None:
    """Copies a file that is about to be replaced, unless an earlier attempt already has."""
    if path.exists() and not path.with_name(name).exists():
        with atomic_path(path.with_name(name)) as temporary:
            shutil.copyfile(path, temporary)


def set_aside_later(resumed: Path, steps: int) -> None:
    """A run that goes back to an earlier checkpoint would write over those that came after it."""
    folder = resumed.parent
    later = [path for path in folder.glob("model_[0-9]*.pth") if path.name >= numbered_name(steps)]
    if resumed.name != FINAL and (folder / FINAL).exists():
        later.append(folder / FINAL)
        with suppress(UserError):
            if (folder / numbered_name(read_checkpoint(folder / FINAL)["iteration"])).exists():
                later.pop()  # An earlier resume has kept its copy.
    aside = next(path for number in count(1) if not (path := folder / f"superseded_{number}").exists())
    for path in set(later) - {resumed}:
        aside.mkdir(exist_ok=True)
        logger.info("Moved %s to %s", path.name, path.rename(aside / path.name).parent)


def mark_last(checkpoint: Path) -> None:
    write_atomically(checkpoint.with_name(_POINTER), checkpoint.name)


def last_checkpoint(folder: Path) -> Path | None:
    if (folder / _POINTER).exists():
        return folder / read_text(folder / _POINTER).strip()
    if any(path.name != BEST for path in folder.glob("model_*.pth")):
        raise UserError(
            f"{folder / _POINTER} is missing; write in it the name of the checkpoint to resume from"
        )
    return None


@contextmanager
def claim_folder(folder: Path, resume: bool) -> Iterator[None]:
    """Holds the folder for one training run, which must not replace another's checkpoints."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0).acquire()
    except Timeout:
        raise UserError(f"another run is training in {folder}; give this one its own OUTPUT_DIR") from None
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}; choose another OUTPUT_DIR") from None
    with lock:
        if not resume and any(folder.glob("model_*.pth")):
            raise UserError(
                f"{folder} holds an earlier run; pass --resume to continue it, or another OUTPUT_DIR"
            )
        for unfinished in folder.glob(".model_*.part.pth"):
            unfinished.unlink()
        yield
