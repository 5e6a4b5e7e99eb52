"""Scores the raw output arrays of a DETR-style model."""

import numpy as np
from scipy.special import softmax

from reploss.datasets import Annotations, Detections
from reploss.metrics import Evaluation, evaluate


def score_detr(
    truth: Annotations, logits: np.ndarray, boxes: np.ndarray, sizes: np.ndarray, person: int = 1
) -> Evaluation:
    """For I images, in the order of `truth.image_ids`, and Q queries.

    Args:
        logits: [I, Q, classes + 1]. For a model trained with focal loss, take a sigmoid instead of a softmax.
        boxes: [I, Q, 4] centre, width and height, as shares of the image.
        sizes: [I, 2] each image's own width and height, before any resizing or padding.
        person: the people's column of the logits.
    """
    pixels = boxes * np.tile(np.reshape(sizes, (len(boxes), 1, 2)), 2)
    # Every query is kept: a score threshold would cut the miss-rate curve short.
    detections = Detections(
        np.repeat(truth.image_ids, boxes.shape[1]),
        pixels.reshape(-1, 4),
        softmax(logits, axis=-1)[..., person].ravel(),
        box_format="cxcywh",
    )
    return evaluate(truth, detections)
