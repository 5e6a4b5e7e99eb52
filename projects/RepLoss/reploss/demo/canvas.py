"""A picture that remembers which person is in front at each pixel."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

Colour = tuple[int, int, int]
Point = tuple[float, float]
Box = tuple[float, float, float, float]
"""x1, y1, x2, y2."""

NOBODY = 0
# Shapes are drawn this many times larger and then shrunk, which smooths their edges.
OVERSAMPLING = 2


class Canvas:
    """Later shapes hide earlier ones. Each belongs to `owner`, a person's number from 1, or `NOBODY`."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.owner = NOBODY
        self._colours = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING))
        self._owners = Image.new("L", self._colours.size)
        self._pens = ImageDraw.Draw(self._colours), ImageDraw.Draw(self._owners)

    def polygon(self, points: Sequence[Point], colour: Colour) -> None:
        self._draw("polygon", [value for point in points for value in point], colour)

    def rectangle(self, box: Box, colour: Colour) -> None:
        self._draw("rectangle", box, colour)

    def ellipse(self, box: Box, colour: Colour) -> None:
        self._draw("ellipse", box, colour)

    def disc(self, centre: Point, radius: float, colour: Colour) -> None:
        x, y = centre
        self.ellipse((x - radius, y - radius, x + radius, y + radius), colour)

    def line(self, points: Sequence[Point], width: float, colour: Colour) -> None:
        flat = [value for point in points for value in point]
        self._draw("line", flat, colour, width=max(round(width * OVERSAMPLING), 1), joint="curve")

    def _draw(self, shape: str, coordinates: Sequence[float], colour: Colour, **options: object) -> None:
        scaled = [float(value) * OVERSAMPLING for value in coordinates]
        for pen, fill in zip(self._pens, (colour, self.owner), strict=True):
            getattr(pen, shape)(scaled, fill=fill, **options)

    def pixels(self) -> np.ndarray:
        """[height, width, 3] uint8."""
        return np.asarray(self._colours.reduce(OVERSAMPLING))

    def owners(self) -> np.ndarray:
        """[height, width] who is seen at each pixel."""
        return np.asarray(self._owners)[::OVERSAMPLING, ::OVERSAMPLING]
