"""Crops of the worst misses and false positives, and of what one detector fixes or breaks."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from tqdm import tqdm

from reploss.datasets.images import read_picture
from reploss.datasets.structures import Annotations, Bools, Floats, Ints
from reploss.errors import UserError
from reploss.metrics.diagnosis import FALSE_POSITIVE_KINDS, Diagnosis

SUBJECT_COLOUR, PERSON_COLOUR, DETECTION_COLOUR = "#FF3B30", "#35D07F", "#FFD60A"

_CROPS_PER_GROUP = 12
_CROP_SIZE = (240, 300)
_CONTEXT = 1.7


@dataclass
class Crop:
    """One error, with the annotations and detections around it."""

    diagnosis: Diagnosis
    image: int
    box: Floats
    kind: str
    detail: str
    picture: str = ""
    """A base64 JPEG; empty if the image could not be read."""

    @property
    def file_name(self) -> str:
        return self.diagnosis.matches.annotations.file_names[self.image]


@dataclass(frozen=True)
class Group:
    title: str
    total: int
    """How many such errors there are, also in images that are not at hand."""
    crops: list[Crop]


def build_gallery(
    diagnoses: Mapping[str, Diagnosis], files: Mapping[int, Path]
) -> tuple[list[Group], list[str]]:
    """The groups of crops from these image files, and a message for each file that could not be read."""
    (baseline_name, baseline), *others = diagnoses.items()
    at_hand = np.zeros(baseline.matches.annotations.num_images, dtype=bool)
    at_hand[list(files)] = True
    groups = []
    for name, diagnosis in diagnoses.items():
        groups.append(_targets(f"{name}: largest misses", diagnosis, diagnosis.missed, at_hand))
        groups.append(_false_positives(f"{name}: surest false positives", diagnosis, at_hand))
    for name, other in others:
        fixed, broken = baseline.missed & ~other.missed, other.missed & ~baseline.missed
        groups.append(_targets(f"Fixed: {name} finds, {baseline_name} misses", other, fixed, at_hand))
        groups.append(_targets(f"Broken: {name} misses, {baseline_name} finds", other, broken, at_hand))

    by_image = defaultdict(list)
    for group in groups:
        for crop in group.crops:
            by_image[crop.image].append(crop)
    problems = []
    for image, crops in tqdm(by_image.items(), "Cropping", leave=False, delay=2, disable=None):
        try:
            picture = read_picture(files[image])
        except UserError as error:
            problems.append(str(error))
            continue
        for crop in crops:
            crop.picture = _render(crop, picture)
    return groups, problems


def _targets(title: str, diagnosis: Diagnosis, chosen: Bools, at_hand: Bools) -> Group:
    annotations, rows, missed = diagnosis.matches.annotations, diagnosis.targets, diagnosis.missed
    heights = annotations.boxes[rows, 3]
    visibility = np.fmin(annotations.visibility[rows], 1)
    shown = np.flatnonzero(chosen & at_hand[annotations.image_index[rows]])
    crops = []
    shown = shown[np.argsort(-(heights * visibility)[shown], kind="stable")]
    for target in shown[_pick(annotations.image_index[rows[shown]], annotations, at_hand)]:
        score = diagnosis.found_at[target]
        found = (
            f"hit {'only ' if missed[target] else ''}at {score:.3g}" if np.isfinite(score) else "never hit"
        )
        crops.append(
            Crop(
                diagnosis,
                int(annotations.image_index[rows[target]]),
                annotations.boxes[rows[target]],
                diagnosis.target_kinds[diagnosis.target_kind[target]],
                f"{heights[target]:.0f} px, {found}",
            )
        )
    return Group(title, int(chosen.sum()), crops)


def _false_positives(title: str, diagnosis: Diagnosis, at_hand: Bools) -> Group:
    ranking, ranks = diagnosis.matches.ranking, diagnosis.false_positives
    made = diagnosis.kept(diagnosis.false_positive_scores)
    shown = np.flatnonzero(at_hand[ranking.image_index[ranks]])
    shown = shown[_pick(ranking.image_index[ranks[shown]], diagnosis.matches.annotations, at_hand)]
    crops = [
        Crop(
            diagnosis,
            int(ranking.image_index[rank]),
            ranking.boxes[rank],
            FALSE_POSITIVE_KINDS[kind],
            f"score {ranking.scores[rank]:.3g}" + ("" if above else ", under the threshold"),
        )
        for rank, kind, above in zip(
            ranks[shown], diagnosis.false_positive_kind[shown], made[shown], strict=True
        )
    ]
    return Group(title, int(made.sum()), crops)


def _pick(images: Ints, annotations: Annotations, at_hand: Bools) -> Ints:
    """The first errors, given their images. In video one error fills many frames, so these are spread out."""
    repeats = np.zeros(len(images), dtype=bool)
    if annotations.sequences is not None:
        stretch = np.cumsum(at_hand)[images] * 2 * _CROPS_PER_GROUP // at_hand.sum()
        repeats[:] = True
        repeats[np.unique(stretch, return_index=True)[1]] = False
    return np.sort(np.argsort(repeats, kind="stable")[:_CROPS_PER_GROUP])


def _render(crop: Crop, picture: Image.Image) -> str:
    size = np.array(_CROP_SIZE)
    pixels_per_dot = max(np.max(_CONTEXT * crop.box[2:] / size), 0.1)
    origin = crop.box[:2] + crop.box[2:] / 2 - pixels_per_dot * size / 2
    shrink = int(np.clip(pixels_per_dot, 1, min(picture.size)))  # Averages first, as transform does not.
    extent = np.concatenate([origin, origin + pixels_per_dot * size]) / shrink
    canvas = picture.reduce(shrink).transform(
        _CROP_SIZE, Image.Transform.EXTENT, extent.tolist(), Image.Resampling.BICUBIC, fillcolor="#303030"
    )
    annotations, ranking = crop.diagnosis.matches.annotations, crop.diagnosis.matches.ranking
    people = annotations.boxes[(annotations.image_index == crop.image) & ~annotations.ignore]
    detections = ranking.boxes[(ranking.image_index == crop.image) & crop.diagnosis.kept(ranking.scores)]
    pen = ImageDraw.Draw(canvas)
    layers = ((people, PERSON_COLOUR, 2), (detections, DETECTION_COLOUR, 2), ([crop.box], SUBJECT_COLOUR, 3))
    for boxes, colour, width in layers:
        for box in boxes:
            corners = (np.array([box[:2], box[:2] + box[2:]]) - origin) / pixels_per_dot
            pen.rectangle(corners.clip(-10, size + 10).ravel().tolist(), outline=colour, width=width)
    encoded = io.BytesIO()
    canvas.save(encoded, "JPEG", quality=85, subsampling=0)
    return base64.b64encode(encoded.getvalue()).decode()
