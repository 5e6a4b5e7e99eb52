"""Extracts frames from the Norpix .seq videos of Caltech, ETH and INRIA."""

import struct
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import BinaryIO

from reploss.datasets.caltech_layout import find_videos, get_split
from reploss.errors import UserError
from reploss.files import PathLike, write_atomically

MAX_FRAME_BYTES = 2**27

_HEADER_BYTES = 1024
_MAGIC = b"\xed\xfe\0\0"
_FORMAT_AND_COUNT_AT = 568
_SUFFIXES = {102: ".jpg", 201: ".jpg", 1: ".png", 2: ".png"}
_FIRST_AND_LAST_BYTES = {".jpg": (b"\xff\xd8", b"\xff\xd9"), ".png": (b"\x89PNG", b"IEND\xaeB`\x82")}


def extract_frames(
    folder: PathLike, splits: Sequence[str] = ("train10x", "test"), out: PathLike | None = None
) -> tuple[int, int]:
    """Copy the splits' frames from the `setNN/VNNN.seq` files below `folder` to `out`, with a progress bar.

    `out` is `<folder>/images` by default. Frames already there are kept, so an interrupted run picks up
    where it stopped. Returns how many frames were written, and how many were already there.
    """
    from tqdm import tqdm  # Scoring imports this package and should not wait for it.

    folder = Path(folder)
    out = folder / "images" if out is None else Path(out)
    chosen = [get_split(name) for name in splits]
    wanted: dict[Path, dict[int, Path]] = {}
    for video, path in find_videos(folder, ".seq").items():
        for split in chosen:
            if video[0] in split.sets:
                frames = range(split.step - 1, _frame_count(path, split.suffix), split.step)
                targets = {frame: out / split.file_name(video, frame) for frame in frames}
                wanted.setdefault(path, {}).update(targets)
    if not wanted:
        raise UserError(f"{folder}: no setNN/VNNN.seq videos of {' or '.join(splits)}; unpack the sets there")
    missing = {
        path: {frame: target for frame, target in targets.items() if not target.exists()}
        for path, targets in wanted.items()
    }
    total, to_write = sum(map(len, wanted.values())), sum(map(len, missing.values()))
    with tqdm(total=total, initial=total - to_write, unit="frame", desc="Extracting", leave=False) as bar:
        for path, targets in missing.items():
            with path.open("rb") as file:
                for frame, size in zip(range(max(targets, default=-1) + 1), _seek_frames(file), strict=False):
                    if frame in targets:
                        write_atomically(
                            targets[frame], _read_image(file, frame, size, targets[frame].suffix)
                        )
                        bar.update()
    return to_write, total - to_write


def _frame_count(path: Path, suffix: str) -> int:
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
        raise UserError(f"{path}: not a Norpix .seq video")
    image_format, frames = struct.unpack_from("<II", header, _FORMAT_AND_COUNT_AT)
    if _SUFFIXES.get(image_format) != suffix:
        raise UserError(
            f"{path}: image format {image_format} is not {suffix}; is --splits right for this set?"
        )
    if not frames:
        raise UserError(f"{path}: declares no frames; download it again")
    if frames * 12 > path.stat().st_size:
        raise UserError(f"{path}: too short for the {frames:,} frames that it declares; download it again")
    return frames


def _seek_frames(file: BinaryIO) -> Iterator[int]:
    """Move to the start of each frame's image in turn, and yield the image's length."""

    def uint32_at(offset: int) -> int:
        file.seek(offset)
        return int.from_bytes(file.read(4), "little")

    end = file.seek(0, 2)
    offset = _HEADER_BYTES
    # Each frame is followed by a time stamp, which some writers pad with eight zero bytes.
    trailer = 8 if uint32_at(offset + uint32_at(offset) + 8) else 16
    for frame in count():
        size = uint32_at(offset)
        if not 4 < size <= min(end - offset, MAX_FRAME_BYTES):
            raise _damaged(file, frame)
        yield size - 4
        offset += size + trailer


def _read_image(file: BinaryIO, frame: int, size: int, suffix: str) -> bytes:
    """Check both ends, because a wrong stored length would otherwise be saved as a frame and then kept."""
    image, (first, last) = file.read(size), _FIRST_AND_LAST_BYTES[suffix]
    if not (image.startswith(first) and image.endswith(last)):
        raise _damaged(file, frame)
    return image


def _damaged(file: BinaryIO, frame: int) -> UserError:
    return UserError(f"{file.name}: frame {frame} is cut short or damaged; download the video again")
