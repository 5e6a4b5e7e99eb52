"""The curve that a ranking of hits and false positives traces, and the numbers read from it."""

from dataclasses import dataclass

import numpy as np

from reploss.datasets.structures import Bools, Floats, Ints
from reploss.metrics.protocols import Protocol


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

    def log_average_miss_rate(self, rules: Protocol) -> float:
        """MR-2 in percent."""
        false_positives = np.flatnonzero(~self.is_hit)
        stops = reference_stops(rules, self.images)
        hits = np.full(len(stops), len(self.is_hit) - len(false_positives))
        reached = stops <= len(false_positives)
        hits[reached] = false_positives[stops[reached] - 1] - (stops[reached] - 1)
        return float(log_average(hits, self.targets))

    def trapezoid_ap(self) -> float:
        """CrowdHuman's AP in percent: no envelope, and no point at recall 0."""
        precision = self.precision
        return float(100 * np.sum(np.diff(self.recall) * (precision[1:] + precision[:-1]) / 2))

    def voc_ap(self, eleven_point: bool) -> float:
        """VOC's AP in percent: the precision envelope at eleven recalls, or the area under it."""
        envelope = np.maximum.accumulate(np.append(self.precision, 0)[::-1])[::-1]
        if eleven_point:
            return float(100 * envelope[np.searchsorted(self.recall, _ELEVEN_RECALLS)].mean())
        return float(100 * envelope[:-1][self.is_hit].sum() / self.targets)


# MATLAB builds 0:0.1:1 from both ends, so the devkit's fourth recall is just above 0.3 and its eighth is 0.7.
_ELEVEN_RECALLS = [step * 0.1 if step <= 5 else 1 - (10 - step) * 0.1 for step in range(11)]


def reference_stops(rules: Protocol, images: int) -> Ints:
    """For each of the nine reference FPPIs, the false positive (from 1) before which hits are counted."""
    references = 10.0 ** np.linspace(-2, 0, 9)
    if rules.rounds_references:
        references = references.round(4)
    return np.searchsorted(
        np.arange(images + 2) / images, references, "left" if rules.reads_past_reference else "right"
    )


def log_average(hits: Ints | Floats, targets: int | Floats) -> Floats:
    """The geometric mean miss rate in percent, over the last axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 100 * np.exp(np.log(1 - hits / targets).mean(axis=-1))
