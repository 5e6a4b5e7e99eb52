"""What scoring returns, and its text and JSON forms."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from reploss.metrics.curves import Curve
from reploss.metrics.jaccard import Jaccard
from reploss.metrics.matching import SubsetMatches
from reploss.metrics.protocols import INF, PROTOCOLS, Protocol, Subset
from reploss.metrics.reading import Reading

METRIC_TITLES = {"mr": "MR-2", "ap": "AP", "ap_coco": "AP@.5:.95", "ji": "JI"}


@dataclass(frozen=True, eq=False)
class SubsetResult:
    """One subset's scores in percent. A score is None if the protocol lacks it or `reason` is set."""

    subset: Subset
    targets: int
    mr: float | None = None
    ap: float | None = None
    """Under VOC, the mean over the classes that have targets."""
    ji: float | None = None
    ap_coco: float | None = None
    """The mean AP over the IoU thresholds 0.5, 0.55, ... 0.95."""
    class_ap: Mapping[str, float | None] = field(default_factory=dict)
    """Under VOC, each class's AP."""
    reason: str | None = None
    """Why there is no score."""
    matches: Sequence[SubsetMatches] = field(default=(), repr=False)
    """One for each scored class."""
    jaccard: Jaccard | None = field(default=None, repr=False)
    match_coco_ious: Callable[[], Iterator[SubsetMatches]] | None = field(default=None, repr=False)
    """Matches again at each threshold of `ap_coco`, which takes less than keeping all ten."""

    @property
    def curve(self) -> Curve | None:
        """The miss-rate curve, if one class is scored and it has targets."""
        return self.matches[0].curve if len(self.matches) == 1 and self.targets else None


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of one detector on one data set."""

    protocol: Protocol
    iou: float
    images: int
    subsets: Mapping[str, SubsetResult]
    reading: Reading
    """What was read, and how."""
    ji_left_out: bool = False

    def without_ji(self) -> "Evaluation":
        """For scores such as logits, which rank well but mean nothing at JI's fixed thresholds."""
        metrics = tuple(metric for metric in self.protocol.metrics if metric != "ji")
        subsets = {name: replace(result, ji=None, jaccard=None) for name, result in self.subsets.items()}
        return replace(
            self, protocol=replace(self.protocol, metrics=metrics), subsets=subsets, ji_left_out=True
        )

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, in unrounded percent. An infinite bound is None."""
        subsets = {}
        for name, result in self.subsets.items():
            entry: dict[str, Any] = {metric: getattr(result, metric) for metric in self.protocol.metrics}
            entry["targets"] = result.targets
            entry["height"] = [None if bound == INF else bound for bound in result.subset.height]
            entry["visibility"] = [None if bound == INF else bound for bound in result.subset.visibility]
            if result.class_ap:
                entry["classes"] = dict(result.class_ap)
            if result.reason:
                entry["reason"] = result.reason
            subsets[name] = entry
        return {**self.settings(), "read": self.reading.to_dict(), "subsets": subsets}

    def settings(self) -> dict[str, Any]:
        """The protocol, the IoU threshold and the number of images, and any rule that can vary."""
        settings = {"protocol": self.protocol.name, "iou": self.iou, "images": self.images}
        variations = self._variations()
        return settings | {"variations": variations} if variations else settings

    def _variations(self) -> list[str]:
        rules, variations = self.protocol, []
        if rules.per_class:
            variations.append("11-point AP" if rules.eleven_point_ap else "area AP")
        if rules.edge_margin is None and PROTOCOLS.get(rules.name, rules).edge_margin is not None:
            variations.append("no edge rule")
        if rules.detection_height_scale != 1:
            variations.append(f"heights scaled by {rules.detection_height_scale:g}")
        return variations

    @property
    def title(self) -> str:
        parts = [f"{self.protocol.name} protocol", *self._variations(), f"IoU {self.iou:g}"]
        return ", ".join([*parts, f"{self.images:,} images"])

    def notes(self) -> list[str]:
        """Why some scores are missing."""
        by_reason = defaultdict(list)
        for name, result in self.subsets.items():
            if result.reason:
                by_reason[result.reason].append(name)
        notes = [f"{', '.join(names)}: {reason}" for reason, names in by_reason.items()]
        if self.ji_left_out:
            notes.append("JI is left out: its thresholds need scores from 0 to 1, and some lie outside.")
        return notes


def format_score(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def format_rows(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Aligned columns: the first `text_columns` to the left, and numbers to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    aligners = [str.ljust] * text_columns + [str.rjust] * (len(header) - text_columns)
    return "\n".join(
        "  ".join(align(cell, width) for align, cell, width in zip(aligners, row, widths, strict=True))
        for row in [header, ["-" * width for width in widths], *rows]
    )


def format_table(evaluation: Evaluation) -> str:
    """The subsets with their bounds, targets and scores, and what was read, as plain text."""
    metrics, results = evaluation.protocol.metrics, evaluation.subsets
    header = ["subset", "height", "visibility", "targets", *(f"{METRIC_TITLES[m]} %" for m in metrics)]
    rows = [
        [name, *result.subset.describe(), str(result.targets)]
        + [format_score(getattr(result, metric)) for metric in metrics]
        for name, result in results.items()
    ]
    parts = [evaluation.title, format_rows(header, rows, text_columns=3)]
    classes = {name: None for result in results.values() for name in result.class_ap}
    if len(classes) > 1:
        rows = [[name] + [format_score(r.class_ap.get(name)) for r in results.values()] for name in classes]
        parts += ["", format_rows(["class", *(f"{name} AP %" for name in results)], rows, text_columns=1)]
    counts = [len(each.ranking.scores) for result in results.values() for each in result.matches]
    if counts and not any(counts):  # A failed export should not pass for a poor detector.
        parts.append("There were no detections to score.")
    return "\n".join([*parts, *evaluation.notes(), "", *evaluation.reading.lines()])
