"""Draws people and the things around them."""

import numpy as np
from numpy.random import Generator

from reploss.demo.canvas import Box, Canvas, Colour, Point

SKINS = ((244, 208, 177), (224, 172, 130), (190, 132, 90), (141, 92, 58), (96, 62, 42))
HAIRS = ((28, 24, 22), (74, 50, 32), (150, 110, 60), (200, 175, 110), (170, 170, 170))
DARK = (30, 30, 34)


def any_colour(rng: Generator, low: int = 20, high: int = 235) -> Colour:
    red, green, blue = rng.integers(low, high, 3).tolist()
    return red, green, blue


def shade(colour: Colour, factor: float) -> Colour:
    red, green, blue = (min(int(value * factor), 255) for value in colour)
    return red, green, blue


def draw_person(canvas: Canvas, box: Box, rng: Generator) -> None:
    """A figure that fills its box, with its own build, stride, arms, clothes and hair."""
    left, top, right, bottom = box
    height, facing = bottom - top, rng.choice((-1, 1))

    def at(x: float, y: float) -> Point:
        """x from -1 to 1 across the box, and y from 0 to 1 down it."""
        return (left + right + facing * x * (right - left)) / 2, top + y * height

    skin, hair = SKINS[rng.integers(len(SKINS))], HAIRS[rng.integers(len(HAIRS))]
    shirt, trousers = any_colour(rng), any_colour(rng, 15, 150)
    build, stride = rng.uniform(0.48, 0.66), rng.uniform(0.25, 0.85)
    for side in (-1, 1):
        knee, foot = (
            at(side * (0.2 + stride / 2) + rng.uniform(-0.1, 0.1), 0.74),
            at(side * stride * 0.9, 0.975),
        )
        canvas.line([at(side * 0.24, 0.5), knee, foot], 0.085 * height, shade(trousers, 1 + 0.12 * side))
        canvas.line([foot, at(side * stride * 0.9 + 0.25, 0.985)], 0.035 * height, DARK)
    hem, flare = (0.68, 1.15) if rng.random() < 0.25 else (0.53, 0.85)
    canvas.polygon(
        [at(-build, 0.17), at(build, 0.17), at(build * flare, hem), at(-build * flare, hem)], shirt
    )
    if rng.random() < 0.4:
        for y in np.arange(0.24, 0.5, rng.uniform(0.06, 0.14)):
            canvas.line([at(-build * 0.85, y), at(build * 0.85, y)], 0.025 * height, shade(shirt, 0.6))
    for side in (-1, 1):
        hand = at(side * rng.uniform(0.6, 0.9), rng.uniform(0.42, 0.54))
        arm = [at(side * build * 0.9, 0.19), at(side * rng.uniform(0.78, 0.88), 0.35), hand]
        canvas.line(arm, 0.06 * height, shade(shirt, 0.78))
        canvas.disc(hand, 0.028 * height, skin)
    if rng.random() < 0.25:
        canvas.polygon([at(0.4, 0.5), at(0.98, 0.5), at(0.98, 0.66), at(0.4, 0.66)], any_colour(rng))
    lean = rng.uniform(-0.12, 0.12)
    canvas.line([at(lean, 0.1), at(0, 0.18)], 0.05 * height, shade(skin, 0.9))
    canvas.disc(at(lean, 0.066), 0.066 * height, hair)
    canvas.disc(at(lean + 0.05, 0.09), 0.056 * height, skin)


def draw_street(canvas: Canvas, kerb: float, rng: Generator) -> None:
    """Sky, house fronts down to the kerb, and paving."""
    width, height = canvas.width, canvas.height
    canvas.rectangle((0, 0, width, height), shade((170, 195, 220), rng.uniform(0.7, 1.15)))
    left = -rng.uniform(0, 40)
    while left < width:
        right, roof, wall = (
            left + rng.uniform(50, 130),
            rng.uniform(-30, kerb * 0.4),
            any_colour(rng, 110, 200),
        )
        canvas.rectangle((left, roof, right, kerb), wall)
        pane, glass = rng.uniform(7, 13), shade(wall, rng.uniform(0.35, 0.7))
        for x in np.arange(left + 6, right - pane - 3, pane * 2):
            for y in np.arange(roof + 7, kerb - pane * 2, pane * 2.6):
                canvas.rectangle((x, y, x + pane, y + pane * 1.6), glass)
        left = right
    paving = shade((125, 122, 118), rng.uniform(0.6, 1.3))
    canvas.rectangle((0, kerb, width, height), paving)
    for _ in range(8):
        ends = [(rng.uniform(0, width), rng.uniform(kerb + 3, height)) for _ in range(2)]
        canvas.line(ends, rng.uniform(1, 4), shade(paving, rng.uniform(0.75, 1.5)))


def draw_car(canvas: Canvas, foot: Point, size: float, rng: Generator) -> None:
    """`size` is the height of a person who stands at `foot`, here and below."""
    (x, y), paint = foot, any_colour(rng)
    half, waist, roof = size * rng.uniform(0.6, 0.9), y - 0.42 * size, y - size * rng.uniform(0.6, 0.72)
    cabin = [
        (x - 0.7 * half, waist),
        (x - 0.45 * half, roof),
        (x + 0.4 * half, roof),
        (x + 0.7 * half, waist),
    ]
    canvas.polygon(cabin, shade(paint, 0.5))
    canvas.rectangle((x - half, waist, x + half, y - 0.06 * size), paint)
    for side in (-0.6, 0.6):
        canvas.disc((x + side * half, y - 0.13 * size), 0.13 * size, DARK)


def draw_hedge(canvas: Canvas, foot: Point, size: float, rng: Generator) -> None:
    (x, y), half, top = foot, size * rng.uniform(0.25, 0.6), foot[1] - size * rng.uniform(0.2, 0.55)
    green = shade((62, 112, 54), rng.uniform(0.6, 1.3))
    canvas.rectangle((x - half, top, x + half, y), green)
    for _ in range(10):
        leaf = (x + rng.uniform(-half, half), rng.uniform(top, y))
        canvas.disc(leaf, 0.06 * size, shade(green, rng.uniform(0.7, 1.3)))


def draw_sign(canvas: Canvas, foot: Point, size: float, rng: Generator) -> None:
    """A post with a round top, about as tall as a person."""
    top = (foot[0], foot[1] - size * rng.uniform(0.8, 1.4))
    canvas.line([foot, top], size * rng.uniform(0.03, 0.07), any_colour(rng, 40, 120))
    canvas.disc(top, size * rng.uniform(0.06, 0.13), any_colour(rng))


def draw_bin(canvas: Canvas, foot: Point, size: float, rng: Generator) -> None:
    """Two blocks of colour, like a shirt over trousers."""
    (x, y), half, tall = foot, size * rng.uniform(0.1, 0.18), size * rng.uniform(0.35, 0.8)
    canvas.rectangle((x - half, y - tall, x + half, y), any_colour(rng, 15, 150))
    canvas.rectangle((x - half, y - tall, x + half, y - tall / 2), any_colour(rng))


CLUTTER = (draw_car, draw_hedge, draw_sign, draw_sign, draw_bin)
