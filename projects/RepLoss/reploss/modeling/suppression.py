"""Hard NMS and Soft-NMS (Bodla et al., arXiv 1704.04503)."""

from dataclasses import dataclass

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import batched_nms
from detectron2.structures import Boxes, Instances, pairwise_iou
from numpy.typing import NDArray
from torch import Tensor

METHODS = ("hard", "linear", "gaussian")


def as_candidates(boxes: Tensor, size: tuple[int, int], clip: bool, **fields: Tensor) -> Instances:
    """Those of the [N, 4] boxes that are finite and reach into the image, with their other fields."""
    clipped = Boxes(boxes.nan_to_num())
    clipped.clip(size)
    found = Instances(size, pred_boxes=clipped if clip else Boxes(boxes), **fields)
    return found[(clipped.nonempty() & boxes.isfinite().all(dim=1)).nonzero()[:, 0]]


@dataclass(frozen=True)
class Suppression:
    """Turns an image's candidates into its detections, by falling score. Each class is on its own.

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
        if len(candidates) == 0:
            return candidates
        kept = self._hard(candidates) if self.method == "hard" else self._soft(candidates)
        return kept if self.max_detections < 0 else kept[: self.max_detections]

    def _hard(self, candidates: Instances) -> Instances:
        boxes = candidates.pred_boxes.tensor
        # batched_nms keeps classes apart by an offset that assumes no negative coordinate.
        return candidates[
            batched_nms(boxes - boxes.min(), candidates.scores, candidates.pred_classes, self.threshold)
        ]

    def _soft(self, candidates: Instances) -> Instances:
        scores = candidates.scores.clone()
        for label in candidates.pred_classes.unique():
            rows = candidates.pred_classes == label
            boxes = candidates.pred_boxes[rows]
            iou = pairwise_iou(boxes, boxes)
            decay = 1 - iou if self.method == "linear" else torch.exp(-iou.square() / self.sigma)
            decay.masked_fill_(iou <= self.threshold, 1)
            scores[rows] = scores.new_tensor(
                self._rescore(scores[rows].numpy(force=True), decay.numpy(force=True))
            )
        scores, order = scores.sort(descending=True, stable=True)
        result = candidates[order]
        result.scores = scores
        return result[scores > self.min_score]

    def _rescore(self, scores: NDArray[np.float32], decay: NDArray[np.float32]) -> NDArray[np.float32]:
        """Fixes the best remaining score and decays the others by its row, until none is above the floor."""
        final, remaining = np.zeros_like(scores), scores.copy()
        for _ in scores:
            best = remaining.argmax()
            if remaining[best] <= max(self.min_score, 0):
                break
            final[best], remaining[best] = remaining[best], 0
            remaining *= decay[best]
        return final
