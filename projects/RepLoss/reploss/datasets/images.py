"""Finds a data set's image files, and reads them as people have them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from reploss.datasets.structures import Annotations
from reploss.errors import UserError
from reploss.files import PathLike, files_in

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")

_ORIENTATION = 0x0112  # The EXIF tag; values above 4 turn the picture by a quarter.
_CORRECTIONS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def find_images(annotations: Annotations, folder: PathLike) -> dict[int, Path]:
    """The file of each image that lies in or below `folder`, by the image's position.

    The folder may be a few levels above or below the one that file names are relative to. Only files that
    are found in it are returned, whatever path an annotation names.
    """
    by_name = defaultdict(list)
    for path in files_in(Path(folder).absolute(), IMAGE_SUFFIXES, depth=4):
        by_name[path.name.lower()].append((str(path).lower().replace("\\", "/"), path))
    found = {}
    for position, file_name in enumerate(annotations.file_names):
        name = file_name.lower().replace("\\", "/").removeprefix("./").lstrip("/")
        namesakes = by_name.get(name.rpartition("/")[2], [])
        matching = [path for text, path in namesakes if text.endswith(f"/{name}")]
        if matching:
            found[position] = min(matching, key=lambda path: len(path.parts))
    if not found:
        raise UserError(f"{folder}: holds none of the annotated images, such as {annotations.file_names[0]}")
    return found


def read_picture(path: Path) -> "Image":
    """Upright and in 8-bit RGB, whatever its EXIF rotation, channels and depth."""
    from PIL import Image

    with _open_image(path) as picture:
        picture.load()  # This turns a TIFF upright, and drops its tag.
        orientation, mode = _orientation(picture), picture.mode
        if mode.startswith("I;16") or (mode == "I" and picture.format in ("PPM", "PNG")):
            # Pillow's own conversion would turn every value above 255 white.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        elif mode in ("I", "F"):
            raise ValueError("its pixels have no fixed range; save it with 8 or 16 unsigned bits")
        if orientation in _CORRECTIONS:
            picture = picture.transpose(Image.Transpose[_CORRECTIONS[orientation]])
        picture.info.clear()  # The file's rotation, profile and transparency no longer describe these pixels.
        return picture if picture.mode == "RGB" else picture.convert("RGB")


@contextmanager
def _open_image(path: Path) -> Iterator["Image"]:
    """Open an image; a failure to decode it inside the block becomes a `UserError`."""
    from PIL import Image  # Scoring imports this package and should not wait for it.

    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: not a readable image: {error}") from None


def _orientation(image: "Image") -> int:
    """Web photos often have damaged EXIF data, on which `ImageOps.exif_transpose` fails."""
    try:
        orientation = image.getexif().get(_ORIENTATION)
    except Exception:  # Pillow's parser fails in many ways, and the pixels are still good.
        return 1
    return orientation if orientation in _CORRECTIONS else 1


def with_image_sizes(annotations: Annotations, folder: PathLike) -> Annotations:
    """The annotations, with the unknown sizes of the images below `folder` read from their headers."""
    sizes = annotations.image_sizes.copy()
    if sizes.all():
        return annotations
    for position, path in find_images(annotations, folder).items():
        if not sizes[position].all():
            with _open_image(path) as image:
                # Pillow gives a TIFF's size upright already.
                turned = image.format != "TIFF" and _orientation(image) > 4
                sizes[position] = image.size[::-1] if turned else image.size
    return replace(annotations, image_sizes=sizes)
