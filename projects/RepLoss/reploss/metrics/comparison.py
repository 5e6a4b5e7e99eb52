"""`compare`: the difference between two detectors, with a paired bootstrap interval."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reploss.errors import UserError
from reploss.metrics.bootstrap import Estimate, Samples, resample
from reploss.metrics.results import METRIC_TITLES, Evaluation, format_rows, format_score


@dataclass(frozen=True, eq=False)
class Comparison:
    """Detector B against detector A on the same annotations."""

    a: Evaluation
    b: Evaluation
    differences: dict[str, dict[str, Estimate]]
    """B minus A, by subset and metric. Subsets without targets are absent."""
    resamples: int
    seed: int

    def verdict(self, subset: str, metric: str) -> str:
        """Which is better, "A" or "B", or "unclear" if the interval holds 0."""
        difference = self.differences[subset][metric]
        if not difference.excludes_zero:
            return "unclear"
        return "B" if (difference.high < 0) == (metric == "mr") else "A"

    def to_dict(self) -> dict[str, Any]:
        """As `Evaluation.to_dict`, with each score replaced by both scores and their difference."""
        data: dict[str, Any] = self.a.to_dict() | {"resamples": self.resamples, "seed": self.seed}
        for name, by_metric in self.differences.items():
            entry = data["subsets"][name]
            entry.pop("classes", None)
            for metric, difference in by_metric.items():
                entry[metric] = {
                    "a": entry[metric],
                    "b": getattr(self.b.subsets[name], metric),
                    "difference": difference.value,
                    "interval": [difference.low, difference.high],
                    "better": self.verdict(name, metric),
                }
        return data


def compare(a: Evaluation, b: Evaluation, resamples: int = 1000, seed: int = 0) -> Comparison:
    """Each subset's B minus A, with a 95% interval from resampling the same images for both."""
    a, b = on_one_basis([a, b])
    return Comparison(a, b, differences(a, b, *resample([a, b], resamples, seed)), resamples, seed)


def on_one_basis(evaluations: Sequence[Evaluation]) -> Sequence[Evaluation]:
    """The evaluations with the metrics that they share. Any other difference is an error."""

    def basis(evaluation: Evaluation) -> object:
        targets = [(result.subset, result.targets) for result in evaluation.subsets.values()]
        return evaluation.protocol.name, evaluation.iou, evaluation.images, targets

    if any(basis(evaluation) != basis(evaluations[0]) for evaluation in evaluations):
        raise UserError("the detectors must be scored on the same annotations, protocol, subsets and IoU")
    if any(evaluation.ji_left_out for evaluation in evaluations):
        return [evaluation.without_ji() for evaluation in evaluations]
    return evaluations


def differences(
    a: Evaluation, b: Evaluation, samples_a: Samples, samples_b: Samples
) -> dict[str, dict[str, Estimate]]:
    return {
        name: {
            metric: Estimate.of(
                getattr(b.subsets[name], metric) - getattr(a.subsets[name], metric),
                samples_b[name][metric] - samples,
            )
            for metric, samples in by_metric.items()
        }
        for name, by_metric in samples_a.items()
    }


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
    title = f"{comparison.a.title}, {comparison.resamples:,} paired resamples, seed {comparison.seed}"
    return "\n".join([title, format_rows(header, rows, text_columns=2), *comparison.a.notes()])
