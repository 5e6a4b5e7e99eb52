"""Hard NMS and Soft-NMS (Bodla et al., arXiv 1704.04503)."""

from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances
from torch import Tensor

from reploss_kernels import nms, soft_nms

from .box_coding import clipped

METHODS = ("hard", "linear", "gaussian")


def as_candidates(boxes: Tensor, size: tuple[int, int], clip: bool, **fields: Tensor) -> Instances:
    """Those of the [N, 4] boxes that are finite and reach into the image, with their other fields."""
    inside = clipped(boxes, size)
    found = Instances(size, pred_boxes=inside if clip else Boxes(boxes), **fields)
    return found[(inside.nonempty() & boxes.isfinite().all(dim=1)).nonzero()[:, 0]]


def hard_nms(boxes: Tensor, scores: Tensor, threshold: float, classes: Tensor, limit: int | None) -> Tensor:
    """`nms`, which on a GPU would wait for the device once a class."""
    if boxes.is_cpu or torch.jit.is_tracing() or len(boxes) == 0:
        return nms(boxes, scores, threshold, classes, limit=limit)
    # batched_nms keeps classes apart by an offset that assumes no negative coordinate.
    return batched_nms(boxes - boxes.min(), scores, classes, threshold)[:limit]


@dataclass(frozen=True)
class Suppression:
    """Turns an image's candidates into its detections, by falling score. Each class is on its own.

    It compares their `visible_boxes` if they have those.

    Attributes:
        method: for a box whose IoU with a better one exceeds `threshold`, "hard" drops it, "linear" scales
            its score by 1 - IoU, and "gaussian" by exp(-IoU^2 / sigma).
        min_score: a box that falls to this score is dropped.
        max_detections: how many are kept; all if negative.
    """

    method: str = "hard"
    threshold: float = 0.5
    sigma: float = 0.5
    min_score: float = 0.0
    max_detections: int = -1

    @classmethod
    def from_config(cls, cfg: CfgNode, head: CfgNode) -> "Suppression":
        """`head` is the section with the two thresholds: `MODEL.ROI_HEADS` or `MODEL.RETINANET`."""
        return cls(
            cfg.MODEL.ROI_HEADS.NMS_METHOD,
            head.NMS_THRESH_TEST,
            cfg.MODEL.ROI_HEADS.SOFT_NMS_SIGMA,
            head.SCORE_THRESH_TEST,
            cfg.TEST.DETECTIONS_PER_IMAGE,
        )

    def __call__(self, candidates: Instances) -> Instances:
        boxes = candidates.get_fields().get("visible_boxes", candidates.pred_boxes.tensor)
        inputs = boxes, candidates.scores, self.threshold, candidates.pred_classes
        limit = None if self.max_detections < 0 else self.max_detections
        if self.method == "hard":
            return candidates[hard_nms(*inputs, limit)]
        rows, scores = soft_nms(
            *inputs, method=self.method, sigma=self.sigma, min_score=self.min_score, limit=limit
        )
        kept = candidates[rows]
        kept.scores = scores
        return kept
