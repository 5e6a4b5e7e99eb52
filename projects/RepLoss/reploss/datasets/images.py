"""Finds a data set's image files, and reads them as people have them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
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
_BITS_PER_SAMPLE, _MAX_SAMPLE_VALUE = 258, 281  # TIFF's tags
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
    with _open_image(path) as picture:
        return upright_rgb(picture)


def upright_rgb(picture: "Image") -> "Image":
    """A copy that is upright and in 8-bit RGB, whatever its EXIF rotation, channels and depth."""
    from PIL import Image

    has_16_bits = any(re.search("RGBA?;16", str(tile[3])) for tile in getattr(picture, "tile", ()))
    stated_top = _stated_top(picture)
    picture.load()  # This turns a TIFF upright, and drops its tag.
    orientation, mode = _orientation(picture), picture.mode
    if mode.startswith("I;16") or (mode == "I" and picture.format in ("PPM", "PNG")):
        pixels = np.asarray(picture)
        if not stated_top:
            require_all_16_bits(int(pixels.max()))
        # Pillow's own conversion would turn every value above 255 white.
        shift = (stated_top or 0xFFFF).bit_length() - 8
        picture = Image.fromarray(np.minimum(pixels >> shift, 255).astype(np.uint8))
    elif has_16_bits and mode in ("RGB", "RGBA"):  # Pillow keeps only the top 8 bits of colour.
        require_all_16_bits(int(np.asarray(picture)[..., :3].max()) << 8)
    elif mode in ("I", "F"):
        raise ValueError("its pixels have no fixed range; save it with 8 or 16 unsigned bits")
    if orientation in _CORRECTIONS:
        picture = picture.transpose(Image.Transpose[_CORRECTIONS[orientation]])
    picture = picture.convert("RGBA" if picture.mode == "P" else "RGB")  # A copy, even of RGB.
    picture.info.clear()  # The file's rotation, profile and transparency no longer describe these pixels.
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _stated_top(picture: "Image") -> int | None:
    """The value of white, where the file says that it is less than 16 bits allow."""
    tags = getattr(picture, "tag_v2", {})
    bits = np.max(tags.get(_BITS_PER_SAMPLE, 16))
    top = int(np.max(tags.get(_MAX_SAMPLE_VALUE, 2 ** int(bits) - 1)))
    return top if 255 <= top < 0xFFFF else None


def require_all_16_bits(brightest: int) -> None:
    if 0 < brightest < 2**14:
        raise ValueError(
            f"it has 16 bits but uses only {brightest.bit_length()}, and would be nearly black; "
            "scale it to 8 or 16 bits"
        )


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


def image_size(path: Path) -> tuple[int, int]:
    """The upright picture's width and height, from its header."""
    with _open_image(path) as image:
        # Pillow gives a TIFF's size upright already, and would decode a PNG to look for late EXIF data.
        may_turn = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
        return image.size[::-1] if may_turn and _orientation(image) > 4 else image.size


def with_image_sizes(annotations: Annotations, folder: PathLike) -> Annotations:
    """The annotations, with the unknown sizes of the images below `folder` read from their headers."""
    unknown = ~annotations.image_sizes.all(axis=1)
    files = find_images(annotations, folder) if unknown.any() else {}
    return annotations.with_sizes({at: image_size(path) for at, path in files.items() if unknown[at]})
