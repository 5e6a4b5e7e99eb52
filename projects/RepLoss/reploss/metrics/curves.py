"""The curve that a ranking of hits and false positives traces, and the numbers read from it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from reploss.datasets.structures import Bools, Floats, Ints
from reploss.metrics.protocols import Protocol

# As MATLAB builds the devkit's 0:0.1:1, from both ends: the fourth is just above 0.3, and the eighth is 0.7.
_ELEVEN_RECALLS = [step * 0.1 if step <= 5 else 1 - (10 - step) * 0.1 for step in range(11)]
# As pycocotools builds them.
_COCO_RECALLS = np.linspace(0, 1, 101)
COCO_IOUS: list[float] = np.linspace(0.5, 0.95, 10).tolist()


@dataclass(frozen=True, eq=False)
class Hits:
    """All that MR-2 and AP depend on. Scores are in percent."""

    false_positives: Ints
    """For each hit in turn, how many false positives rank above it."""
    targets: int
    images: int

    def log_average_miss_rate(self, rules: Protocol) -> float:
        """MR-2: the geometric mean of the miss rate at nine FPPI values from 0.01 to 1."""
        stops = _reference_stops(self.images, rules.rounds_references, rules.reads_past_reference)
        miss_rates = 1 - self.false_positives.searchsorted(stops) / self.targets
        return 100 * math.prod(miss_rates.tolist()) ** (1 / len(stops))

    def trapezoid_ap(self) -> float:
        """CrowdHuman's AP: no envelope, and no point at recall 0."""
        earlier_hits = np.arange(len(self.false_positives))
        earlier = earlier_hits + self.false_positives
        if len(earlier) and earlier[0] == 0:
            earlier_hits, earlier = earlier_hits[1:], earlier[1:]
        return float(50 * np.sum(earlier_hits / earlier + (earlier_hits + 1) / (earlier + 1)) / self.targets)

    def envelope_ap(self, recalls: Sequence[float] | Floats | None) -> float:
        """VOC's and COCO's AP: the mean of the precision envelope at these recalls, or the area under it."""
        hits = np.arange(1.0, len(self.false_positives) + 1)
        precision = np.append(hits / (hits + self.false_positives), 0)
        if recalls is None:
            return float(100 * np.maximum.accumulate(precision[::-1]).sum() / self.targets)
        peaks = np.maximum.reduceat(precision, np.searchsorted(hits / self.targets, recalls))
        return float(100 * np.maximum.accumulate(peaks[::-1]).mean())


@lru_cache
def _reference_stops(images: int, rounded: bool, read_past: bool) -> Ints:
    """For each reference FPPI, the false positive (from 1) above which hits are counted."""
    references = np.array([10 ** (quarter / 4 - 2) for quarter in range(9)])
    references = references.round(4) if rounded else references
    return np.searchsorted(np.arange(images + 2) / images, references, "left" if read_past else "right")


@dataclass(frozen=True, eq=False)
class Curve:
    """One point for each counted detection, by falling score."""

    scores: Floats
    is_hit: Bools
    targets: int
    images: int

    @property
    def recall(self) -> Floats:
        return np.cumsum(self.is_hit) / self.targets

    @property
    def miss_rate(self) -> Floats:
        """As a share, from 0 to 1."""
        return 1 - self.recall

    @property
    def precision(self) -> Floats:
        return np.cumsum(self.is_hit) / np.arange(1, len(self.is_hit) + 1)

    @property
    def fppi(self) -> Floats:
        return np.cumsum(~self.is_hit) / self.images

    def miss_rate_at(self, fppi: float) -> float:
        """The miss rate in percent at the last point with no more false positives per image than this."""
        points = np.searchsorted(self.fppi, fppi, "right")
        return float(100 * (1 - self.is_hit[:points].sum() / self.targets))

    def threshold_for(self, fppi: float) -> float | None:
        """The lowest t for which detections scoring t or more stay within this FPPI, if there is one."""
        points = int(np.searchsorted(self.fppi, fppi, "right"))
        if points < len(self.scores):  # A threshold cannot part equal scores.
            points = int(np.count_nonzero(self.scores > self.scores[points]))
        return float(self.scores[points - 1]) if points else None

    def log_average_miss_rate(self, rules: Protocol) -> float:
        """MR-2 in percent."""
        above = np.cumsum(~self.is_hit)[self.is_hit]
        return Hits(above, self.targets, self.images).log_average_miss_rate(rules)


def curve_scores(classes: Sequence[Hits], rules: Protocol) -> dict[str, float]:
    """The protocol's "mr" and "ap" from each class's hits; nothing if there are no targets."""
    classes = [hits for hits in classes if hits.targets]
    if not classes:
        return {}
    if rules.per_class:
        recalls = _ELEVEN_RECALLS if rules.eleven_point_ap else None
        return {"ap": sum(hits.envelope_ap(recalls) for hits in classes) / len(classes)}
    scores = {"mr": classes[0].log_average_miss_rate(rules)}
    if "ap" in rules.metrics:
        is_cocos = "ap_coco" in rules.metrics
        scores["ap"] = classes[0].envelope_ap(_COCO_RECALLS) if is_cocos else classes[0].trapezoid_ap()
    return scores


def coco_ap(by_iou: Iterable[Hits]) -> float:
    """COCO's AP, from the hits at each of `COCO_IOUS`."""
    return sum(hits.envelope_ap(_COCO_RECALLS) for hits in by_iou) / len(COCO_IOUS)
