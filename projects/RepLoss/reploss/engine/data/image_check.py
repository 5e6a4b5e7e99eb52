"""Finds a missing, damaged or resized image before the first step, not hours into a run."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import Any

import torch
from detectron2.data import DatasetCatalog
from detectron2.utils import comm
from PIL import ExifTags, Image
from tqdm import tqdm

from reploss.engine.data.mapper import read_image_of
from reploss.errors import UserError

NAMED = 5


def check_images(dataset_names: Iterable[str]) -> None:
    """Raises a `UserError` that counts the images which the mapper would refuse. All processes call it."""
    by_file = {
        record["file_name"]: record
        for name in dict.fromkeys(dataset_names)
        if name in DatasetCatalog
        for record in DatasetCatalog.get(name)
        if "file_name" in record
    }
    share = list(by_file.values())[comm.get_rank() :: comm.get_world_size()]
    with ThreadPoolExecutor(torch.get_num_threads() + 1) as pool:
        hidden = None if comm.is_main_process() else True
        found = tqdm(
            pool.map(_fault, share), "checking images", len(share), False, unit="image", disable=hidden
        )
        faults = list(chain.from_iterable(comm.all_gather([fault for fault in found if fault])))
    if faults:
        more = f"; and {len(faults) - NAMED:,} more" if len(faults) > NAMED else ""
        raise UserError(
            f"{len(faults):,} of {len(by_file):,} images cannot be used: {'; '.join(faults[:NAMED])}{more}"
        )


def _fault(record: dict[str, Any]) -> str | None:
    with suppress(Exception):  # Whatever went wrong, the whole read below says it.
        if _is_plainly_sound(record):
            return None
    try:
        read_image_of(record)
    except UserError as error:
        return str(error)
    return None


def _is_plainly_sound(record: dict[str, Any]) -> bool:
    """For the usual files, several times faster than decoding: a PNG's checksums, or a JPEG's thumbnail."""
    with Image.open(record["file_name"]) as image:
        size = record.get("width", image.width), record.get("height", image.height)
        if image.size != size or image.mode not in ("RGB", "L"):
            return False
        if image.format == "PNG" and "exif" not in image.info and ";16" not in str(image.tile):
            image.verify()
            return True
        if image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
            image.draft("L", (1, 1))
            image.load()
            return True
    return False
