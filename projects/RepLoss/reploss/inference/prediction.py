"""What a detector finds in one picture."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Prediction:
    """`found[found.scores > 0.5]` chooses among its N rows.

    Attributes:
        boxes: [N, 4] x1, y1, x2, y2 in the upright picture's pixels. They may cross its edge.
        scores: [N] from 0 to 1, falling.
        classes: [N] indices into the predictor's `class_names`.
        part_scores: [N, 5] OR-CNN's visibility of each part, from a model with part pooling.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    part_scores: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Prediction":
        parts = None if self.part_scores is None else self.part_scores[rows]
        return Prediction(self.boxes[rows], self.scores[rows], self.classes[rows], parts)

    @property
    def xywh(self) -> np.ndarray:
        """[N, 4] the boxes as x, y, w, h, in float64, where the subtraction is exact."""
        corners = self.boxes.astype(np.float64)
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
