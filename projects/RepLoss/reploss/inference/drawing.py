"""Draws detections on pictures."""

from collections.abc import Sequence

from detectron2.structures import Instances
from PIL import Image, ImageDraw, ImageFont

DETECTION_COLOUR = "#00E676"
CANDIDATE_COLOUR = "#FFD600"


def draw_detections(picture: Image.Image, found: Instances, class_names: Sequence[str]) -> Image.Image:
    """Boxes with their scores, and their classes if there are several."""
    drawn = picture.copy()
    pen, width = ImageDraw.Draw(drawn), max(round(min(picture.size) / 400), 1)
    font = ImageFont.load_default(6 + 4 * width)
    rows = zip(
        found.pred_boxes.tensor.tolist(), found.scores.tolist(), found.pred_classes.tolist(), strict=True
    )
    for box, score, label in reversed(list(rows)):
        pen.rectangle(box, outline=DETECTION_COLOUR, width=width)
        text = f"{class_names[label]} {score:.2f}" if len(class_names) > 1 else f"{score:.2f}"
        corner = (max(box[0], 0), max(box[1] - 8 - 4 * width, 0))
        pen.text(corner, text, DETECTION_COLOUR, font, stroke_width=1, stroke_fill="black")
    return drawn


def draw_candidates(picture: Image.Image, candidates: Instances) -> Image.Image:
    """The boxes before NMS, as thin lines."""
    drawn = picture.copy()
    pen = ImageDraw.Draw(drawn)
    for box in candidates.pred_boxes.tensor.tolist():
        pen.rectangle(box, outline=CANDIDATE_COLOUR)
    return drawn
