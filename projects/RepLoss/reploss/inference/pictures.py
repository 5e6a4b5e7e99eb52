"""A file, a PIL image and an array of the same picture become the same pixels."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from reploss.datasets.images import read_picture, require_all_16_bits, upright_rgb
from reploss.errors import UserError
from reploss.files import PathLike

AnyPicture = PathLike | Image.Image | np.ndarray

_MOST_CHANNELS = 4


def as_picture(given: AnyPicture) -> Image.Image:
    """Upright and in 8-bit RGB. What was given is not changed."""
    if isinstance(given, str | os.PathLike):
        return read_picture(Path(given))
    try:
        if isinstance(given, Image.Image):
            picture = upright_rgb(given)
        elif isinstance(given, np.ndarray):
            picture = _from_array(given)
        else:
            raise ValueError("give a path, a PIL image or a NumPy array, or a list of them")
        if 0 in picture.size:
            raise ValueError("it has no pixels")
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"cannot use this {type(given).__name__} as a picture: {error}") from None
    return picture


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype.kind != "u" or pixels.itemsize > 2:
        raise ValueError(f"{pixels.dtype} does not say which value is white; convert it to uint8 or uint16")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.shape[0] <= _MOST_CHANNELS:
        raise ValueError(
            f"its shape is {list(pixels.shape)}; give [height, width] of grey or [height, width, 3 or 4] "
            "of RGB or RGBA, and a list for several pictures"
        )
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels[..., :3]
    if pixels.itemsize == 2:
        require_all_16_bits(int(pixels.max(initial=0)))
        pixels = (pixels >> 8).astype(np.uint8)
    picture = Image.fromarray(pixels)
    return picture if picture.mode == "RGB" else picture.convert("RGB")
