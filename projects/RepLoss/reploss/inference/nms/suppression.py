"""NMS on a whole file of detections, by the file's own images and classes."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from reploss.datasets.arrays import Bools, Floats, Ints, from_xywh, run_starts, runs_of
from reploss.datasets.structures import Detections, class_key
from reploss.errors import UserError
from reploss_kernels import nms, soft_nms

METHODS = {"hard": "NMS", "linear": "linear Soft-NMS", "gaussian": "Gaussian Soft-NMS"}

_ROWS_AT_ONCE = 1 << 14
_SCORE_RANGE = (1e-20, 1e20)  # Leaves fp32 room to decay a score, even one of 0.
_STEPS = 20  # An earlier NMS is looked for at each twentieth of IoU.


@dataclass(frozen=True)
class Setting:
    """One of `METHODS`, and the IoU with a better box above which it drops a box or lowers its score."""

    method: str
    threshold: float

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"unknown NMS method {self.method!r}; choose from {', '.join(METHODS)}")
        if not 0 <= self.threshold <= 1:
            raise UserError(f"an NMS threshold is an IoU, from 0 to 1, not {self.threshold:g}")

    def __str__(self) -> str:
        return f"{METHODS[self.method]} at {self.threshold:g}"


class Kept(NamedTuple):
    """The rows that are left, and their scores."""

    rows: Ints
    scores: Floats


class Suppressor:
    """Call it with a `Setting`. It needs no annotations, so a sweep and `reploss nms` cannot differ.

    Boxes may be shares of their image, since stretching an axis changes no IoU.

    Args:
        among: the rows to look at, if not all.

    Attributes:
        has_logits: some score is negative, so Soft-NMS lowers each score's sigmoid and returns its logit.
    """

    def __init__(self, detections: Detections, among: Bools | None = None) -> None:
        self._scores = scores = detections.scores
        self.has_logits = bool(scores.min(initial=0) < 0)
        groups = _groups(detections)
        rows = np.arange(len(scores)) if among is None else np.flatnonzero(among)
        # The kernels give a tie to the earlier row, so this order keeps apart what fp32 would not.
        self._rows = rows = rows[np.lexsort((-scores[rows], groups[rows]))]
        weights = np.exp(-np.logaddexp(0, -scores[rows])) if self.has_logits else scores[rows]
        self._weights = torch.from_numpy(weights.clip(*_SCORE_RANGE)).float()
        self._corners = torch.from_numpy(from_xywh(detections.boxes[rows], "xyxy")).float()
        self._groups = torch.from_numpy(groups[rows])
        starts = run_starts(groups[rows])
        self._cuts = [*starts[run_starts(starts // _ROWS_AT_ONCE)].tolist(), len(rows)]

    def __call__(self, setting: Setting) -> Kept:
        """In the file's order. A score that is not lowered keeps every digit."""
        decay = np.zeros(len(self._scores))
        decay[self._rows] = self._decay(setting)
        rows = np.flatnonzero(decay)
        scores, decay = self._scores[rows], decay[rows]
        if not self.has_logits:
            return Kept(rows, scores * decay)
        with np.errstate(divide="ignore"):
            return Kept(rows, np.log(decay) - np.logaddexp(-scores, np.log1p(-decay)))

    def _decay(self, setting: Setting) -> NDArray[np.float32]:
        """What each weight is multiplied by: 0 for a box that is dropped."""
        decay = np.zeros(len(self._rows), np.float32)
        for start, end in pairwise(self._cuts):
            weights = self._weights[start:end]
            inputs = self._corners[start:end], weights, setting.threshold, self._groups[start:end]
            if setting.method == "hard":
                decay[start + nms(*inputs).numpy()] = 1
            else:
                rows, lowered = soft_nms(*inputs, method=setting.method)
                decay[start + rows.numpy()] = lowered.numpy() / weights.numpy()[rows.numpy()]
        return decay

    def suppressed_at(self) -> float | None:
        """The IoU at which overlaps between the boxes stop, to the nearest 0.05, if they do.

        Rounding and clipping after NMS leave a few pairs above its threshold, so this looks for a cliff.
        """

        @cache
        def dropped(step: int) -> int:
            return int(np.count_nonzero(self._decay(Setting("hard", (step + 0.5) / _STEPS)) == 0))

        few = bisect_left(
            range(_STEPS - 1), True, lo=1, key=lambda step: 100 * dropped(step) <= len(self._rows)
        )
        cliffs = (step for step in range(few, _STEPS - 1) if 10 * dropped(step) <= dropped(step - 1))
        return next((step / _STEPS for step in cliffs), None)


def _groups(detections: Detections) -> Ints:
    """[D] A number for each pair of an image and a class."""
    groups = np.zeros(len(detections), np.int64)
    for column, spell in (
        (detections.image_ids, str),
        (detections.file_names, str),
        (detections.category_ids, str),
        (detections.class_names, lambda name: class_key(str(name))),
    ):
        if column is not None:
            groups = np.unique(groups * len(groups) + _numbered(column, spell), return_inverse=True)[1]
    return groups


def _numbered(column: NDArray[Any], spell: Any) -> Ints:
    if column.dtype != object:
        return np.unique(column, return_inverse=True)[1]
    starts, lengths = runs_of(column)
    numbers: dict[str, int] = {}
    found = [numbers.setdefault(spell(value), len(numbers)) for value in column[starts].tolist()]
    return np.repeat(np.array(found, np.int64), lengths)
