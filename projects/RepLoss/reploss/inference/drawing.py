"""Draws detections on pictures."""

from collections.abc import Sequence
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from reploss.inference.prediction import Prediction

DETECTION_COLOUR = "#00E676"
CANDIDATE_COLOUR = "#FFD600"


def draw_detections(picture: Image.Image, found: Prediction, class_names: Sequence[str] | None) -> None:
    """Boxes with their scores and, given the names, their classes. The surest lie on top."""
    pen, width = ImageDraw.Draw(picture), max(round(min(picture.size) / 400), 1)
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    for box, score, label in reversed(list(rows)):
        pen.rectangle(box, outline=DETECTION_COLOUR, width=width)
        text = _lettering(f"{class_names[label]} {score:.2f}" if class_names else f"{score:.2f}", width)
        picture.paste(text, (round(max(box[0], 0)), round(max(box[1] - text.height, 0))), text)


@lru_cache(maxsize=2048)
def _lettering(text: str, line_width: int) -> Image.Image:
    """Outlined text takes longer than all the other drawing, and there are only a hundred scores."""
    font = ImageFont.load_default(6 + 4 * line_width)
    _, _, right, bottom = font.getbbox(text, stroke_width=1)
    lettering = Image.new("RGBA", (int(right) + 1, int(bottom) + 1))
    ImageDraw.Draw(lettering).text((1, 0), text, DETECTION_COLOUR, font, stroke_width=1, stroke_fill="black")
    return lettering


def draw_candidates(picture: Image.Image, candidates: Prediction) -> None:
    """The boxes before NMS, as thin lines."""
    pen = ImageDraw.Draw(picture)
    for box in candidates.boxes.tolist():
        pen.rectangle(box, outline=CANDIDATE_COLOUR)
