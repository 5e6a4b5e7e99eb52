"""Seeded street scenes whose people hide one another, saved in CityPersons' own format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image
from tqdm import trange

from reploss.demo.canvas import NOBODY, Box, Canvas, Point
from reploss.demo.shapes import CLUTTER, any_colour, draw_person, draw_street

WIDTH, HEIGHT = 384, 192
ASPECT = 0.41
KERB = 84
# The heights of people who stand at the kerb and at the picture's lower edge.
FAR_HEIGHT, NEAR_HEIGHT = 40, 118
# Set so that people overlap about as often as CityPersons' do.
GROUP_SIZES, GROUP_ODDS = (1, 2, 3, 4), (0.72, 0.19, 0.07, 0.02)
SHOWN_SHARE = 0.25
CITY = "generated"
SPLITS = ("train", "val", "test")


def make_scene(rng: Generator) -> tuple[Image.Image, list[dict[str, Any]]]:
    """A picture, and its objects as CityPersons' per-image files list them."""
    canvas = Canvas(WIDTH, HEIGHT)
    draw_street(canvas, KERB, rng)
    regions = [_draw_region(canvas, rng)] if rng.random() < 0.4 else []

    people = _place_people(rng)
    clutter = [(rng.uniform(0, WIDTH), rng.uniform(KERB, HEIGHT + 10)) for _ in range(rng.integers(2, 6))]
    far_to_near = sorted(
        [(box[3], number, box[0]) for number, box in enumerate(people, 1)]
        + [(y, NOBODY, x) for x, y in clutter]
    )
    silhouettes = {}
    for ground, number, x in far_to_near:
        canvas.owner = number
        if number == NOBODY:
            CLUTTER[rng.integers(len(CLUTTER))](canvas, (x, ground), _height_at(ground), rng)
        else:
            draw_person(canvas, people[number - 1], rng)
            silhouettes[number] = canvas.owners() == number

    owners = canvas.owners()
    seen = [
        (box, _visible_box(owners == number, silhouettes[number], box))
        for number, box in enumerate(people, 1)
    ]
    objects = [_entry("pedestrian", box, visible) for box, visible in seen if visible] + regions
    light = canvas.pixels() * rng.uniform(0.75, 1.1, 3).astype(np.float32)
    grain = rng.integers(-6, 7, (HEIGHT, WIDTH, 1), dtype=np.int8)
    return Image.fromarray((light + grain).clip(0, 255).astype(np.uint8)), objects


def write_split(root: Path, split: str, count: int, seed: int = 0) -> None:
    """Writes `count` scenes under `root/citypersons`. No two splits share a scene."""
    images, annotations = (
        root / "citypersons" / kind / split / CITY for kind in ("leftImg8bit", "gtBboxCityPersons")
    )
    for folder in (images, annotations):
        folder.mkdir(parents=True, exist_ok=True)
    for number in trange(count, desc=f"generating {split} scenes", disable=None):
        image, objects = make_scene(np.random.default_rng([seed, SPLITS.index(split), number]))
        stem = f"{CITY}_000000_{number:06d}"
        image.save(images / f"{stem}_leftImg8bit.png", compress_level=1)
        content = {"imgWidth": WIDTH, "imgHeight": HEIGHT, "objects": objects}
        (annotations / f"{stem}_gtBboxCityPersons.json").write_text(json.dumps(content))


def _height_at(ground: float) -> float:
    return FAR_HEIGHT + (NEAR_HEIGHT - FAR_HEIGHT) * (ground - KERB) / (HEIGHT - KERB)


def _standing_box(foot: Point, height: float) -> Box:
    width, tall = round(ASPECT * height), round(height)
    left, bottom = round(foot[0] - width / 2), round(foot[1])
    return left, bottom - tall, left + width, bottom


def _place_people(rng: Generator) -> list[Box]:
    """Groups stand in lanes of their own, with each member a part of a body's width from the next."""
    boxes, lanes = [], 5
    for lane in rng.permutation(lanes)[: rng.integers(3, lanes + 1)]:
        x, ground = (lane + rng.uniform(0.05, 0.95)) * WIDTH / lanes, rng.uniform(KERB + 6, HEIGHT + 4)
        direction = rng.choice((-1, 1))
        for _ in range(rng.choice(GROUP_SIZES, p=GROUP_ODDS)):
            y = ground + rng.uniform(-6, 6)
            height = _height_at(y) * rng.uniform(0.88, 1.1)
            boxes.append(_standing_box((x, y), height))
            x += direction * ASPECT * height * rng.uniform(0.2, 0.75)
    return boxes


def _draw_region(canvas: Canvas, rng: Generator) -> dict[str, Any]:
    """People who are neither targets nor background: one on a poster, or a distant throng."""
    x = rng.uniform(30, WIDTH - 30)
    if rng.random() < 0.5:
        left, top, right, bottom = _standing_box((x, KERB - rng.uniform(8, 25)), rng.uniform(34, 46))
        poster = (left - 6, top - 4, right + 6, bottom + 4)
        canvas.rectangle(poster, any_colour(rng, 180, 255))
        draw_person(canvas, (left, top, right, bottom), rng)
        return _entry("ignore", poster, poster)
    throng = [_standing_box((x + rng.uniform(-24, 24), KERB + 2), rng.uniform(26, 36)) for _ in range(9)]
    for box in throng:
        draw_person(canvas, box, rng)
    lefts, tops, rights, bottoms = zip(*throng, strict=True)
    extent = (min(lefts), min(tops), max(rights), max(bottoms))
    return _entry("person group", extent, extent)


def _visible_box(shown: np.ndarray, silhouette: np.ndarray, box: Box) -> Box | None:
    """The rows and columns of the full box in which a fair share of the person shows, not just a sliver."""
    if not shown.any():
        return None
    left, top = max(int(box[0]), 0), max(int(box[1]), 0)
    window = np.s_[top : max(int(box[3]), 0), left : max(int(box[2]), 0)]
    columns, rows = (
        np.flatnonzero(shown[window].sum(axis) > SHOWN_SHARE * silhouette[window].sum(axis))
        for axis in (0, 1)
    )
    if len(rows) == 0 or len(columns) == 0:
        return left, top, left, top
    return left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1


def _entry(label: str, box: Box, visible: Box) -> dict[str, Any]:
    full_box, visible_box = (
        [int(x1), int(y1), int(x2 - x1), int(y2 - y1)] for x1, y1, x2, y2 in (box, visible)
    )
    return {"label": label, "bbox": full_box, "bboxVis": visible_box}
