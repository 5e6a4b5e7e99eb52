"""`compare`: the difference between two detectors, with a paired bootstrap interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reploss.errors import UserError
from reploss.metrics.bootstrap import NO_BOUND, Bootstrap, Estimates
from reploss.metrics.resampling import Resampling
from reploss.metrics.results import METRIC_TITLES, Evaluation, format_rows, format_score


@dataclass(frozen=True, eq=False)
class Comparison:
    """Detector B against detector A on the same annotations."""

    a: Evaluation
    b: Evaluation
    differences: Estimates
    """B minus A, by subset and metric. Subsets without targets are absent."""
    resampling: Resampling

    def verdict(self, subset: str, metric: str) -> str:
        """Which is better, "A" or "B", or "unclear" if the interval holds 0."""
        difference = self.differences[subset][metric]
        if not difference.excludes_zero:
            return "unclear"
        return "B" if (difference.high < 0) == (metric == "mr") else "A"

    def to_dict(self) -> dict[str, Any]:
        """As `Evaluation.to_dict`, with each score replaced by both scores and their difference."""
        data: dict[str, Any] = self.a.to_dict() | self.resampling.to_dict()
        data["read"] = {"a": data["read"], "b": self.b.reading.to_dict()}
        for name, by_metric in self.differences.items():
            entry = data["subsets"][name]
            entry.pop("classes", None)
            for metric, difference in by_metric.items():
                entry[metric] = {
                    "a": entry[metric],
                    "b": getattr(self.b.subsets[name], metric),
                    "difference": difference.value,
                    "interval": difference.interval,
                    "better": self.verdict(name, metric),
                }
        return data


def compare(
    a: Evaluation, b: Evaluation, resamples: int = 1000, seed: int = 0, *, resample_by: str | None = None
) -> Comparison:
    """Each subset's B minus A, with a 95% interval from scoring both on the same resamples.

    `resample_by` is "images" or "videos"; by default "videos" if the annotations are of video.
    """
    a, b = on_one_basis([a, b])
    bootstrap = Bootstrap([a, b], resamples, seed, resample_by)
    return Comparison(a, b, bootstrap.differences(0, 1), bootstrap.resampling)


def on_one_basis(evaluations: Sequence[Evaluation]) -> Sequence[Evaluation]:
    """The evaluations with the metrics that they share. Any other difference is an error."""

    def basis(evaluation: Evaluation) -> object:
        targets = [(result.subset, result.targets) for result in evaluation.subsets.values()]
        matches = [each for result in evaluation.subsets.values() for each in result.matches]
        images = list(matches[0].annotations.image_ids) if matches else evaluation.images
        return evaluation.protocol.name, evaluation.iou, images, targets

    if any(basis(evaluation) != basis(evaluations[0]) for evaluation in evaluations):
        raise UserError(
            "the detectors must be scored on the same annotations, images, protocol, subsets and IoU"
        )
    if any(evaluation.ji_left_out for evaluation in evaluations):
        return [evaluation.without_ji() for evaluation in evaluations]
    return evaluations


def format_comparison(comparison: Comparison) -> str:
    """Both detectors' scores and their difference, as plain text."""
    sides = (comparison.a, comparison.b)
    rows = [
        [name, METRIC_TITLES[metric], str(comparison.a.subsets[name].targets)]
        + [format_score(getattr(side.subsets[name], metric)) for side in sides]
        + [difference.format("+"), comparison.verdict(name, metric)]
        for name, by_metric in comparison.differences.items()
        for metric, difference in by_metric.items()
    ]
    header = ["subset", "metric", "targets", "A %", "B %", "B - A [95% interval]", "better"]
    drawn = comparison.resampling
    method = f"{drawn.resamples:,} paired resamples of {drawn.describe()}, seed {drawn.seed}"
    changes = [change for by_metric in comparison.differences.values() for change in by_metric.values()]
    notes = comparison.a.notes() + [NO_BOUND] * any(None in change.interval for change in changes)
    read = reading_lines({"A": comparison.a, "B": comparison.b})
    return "\n".join(
        [comparison.a.title, method, format_rows(header, rows, text_columns=2), *notes, "", *read]
    )


def reading_lines(evaluations: Mapping[str, Evaluation]) -> list[str]:
    """What was read for each detector by its name, with the notes that all share said once."""
    readings = [evaluation.reading for evaluation in evaluations.values()]
    shared = [note for note in readings[0].notes if all(note in each.notes for each in readings)]
    lines = readings[0].about_annotations()
    for name, reading in zip(evaluations, readings, strict=True):
        lines += [line for line in reading.about_detections(name) if line not in shared]
    return ["".join(char if char.isprintable() else " " for char in line) for line in lines + shared]
