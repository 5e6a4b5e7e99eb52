"""Finds a data set's image files, and reads their sizes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from reploss.datasets.structures import Annotations
from reploss.errors import UserError
from reploss.files import PathLike, files_in

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_ORIENTATION = 0x0112  # The EXIF tag; values above 4 turn the picture by a quarter.


def find_images(annotations: Annotations, folder: PathLike) -> dict[int, Path]:
    """The file of each image that lies in or below `folder`, by the image's position.

    The folder may be a few levels above or below the one that file names are relative to. Only files that
    are found in it are returned, whatever path an annotation names.
    """
    by_name = defaultdict(list)
    for path in files_in(Path(folder).absolute(), _SUFFIXES, depth=4):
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


@contextmanager
def open_image(path: Path) -> Iterator["Image"]:
    """Open an image; a failure to decode it inside the block becomes a `UserError`."""
    from PIL import Image  # Scoring imports this package and should not wait for it.

    try:
        with Image.open(path) as image:
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: not a readable image: {error}") from None


def with_image_sizes(annotations: Annotations, folder: PathLike) -> Annotations:
    """The annotations, with the unknown sizes of the images below `folder` read from their headers."""
    sizes = annotations.image_sizes.copy()
    if sizes.all():
        return annotations
    for position, path in find_images(annotations, folder).items():
        if not sizes[position].all():
            with open_image(path) as image:
                turned = image.getexif().get(_ORIENTATION, 1) > 4
                sizes[position] = image.size[::-1] if turned else image.size
    return replace(annotations, image_sizes=sizes)
