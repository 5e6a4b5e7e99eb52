"""Figures that split misses and false positives by their cause, a panel for each detector."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from reploss.datasets.structures import Floats, Ints
from reploss.metrics.diagnosis import FALSE_POSITIVE_KINDS, Diagnosis
from reploss.report.figures import new_figure, shortened

_POINTS = 400
_CROWD_FIRST_COLOURS = ("#D55E00", "#E6B655", "#7FB2D6")


def misses_by_false_positives(diagnoses: Mapping[str, Diagnosis]) -> Figure:
    counts = _false_positive_counts(diagnoses)

    def draw(axes: Axes, diagnosis: Diagnosis) -> None:
        _stack(axes, counts, _misses(diagnosis, diagnosis.found_after, counts), diagnosis.target_kinds)
        _count_axis(axes, diagnosis, counts)
        axes.set_ylabel("missed targets")

    return _panels(diagnoses, draw)


def misses_by_score(diagnoses: Mapping[str, Diagnosis]) -> Figure:
    def draw(axes: Axes, diagnosis: Diagnosis) -> None:
        scores = diagnosis.matches.ranking.scores
        low, high = (scores[-1], scores[0]) if len(scores) and scores[0] > scores[-1] else (0, 1)
        thresholds = np.linspace(low, high, _POINTS)
        _stack(axes, thresholds, _misses(diagnosis, -diagnosis.found_at, -thresholds), diagnosis.target_kinds)
        axes.set(xlabel="score threshold", ylabel="missed targets", xlim=(low, high))
        if diagnosis.threshold is not None:
            _mark(axes, diagnosis.threshold)

    return _panels(diagnoses, draw)


def false_positives_by_kind(diagnoses: Mapping[str, Diagnosis]) -> Figure:
    counts = _false_positive_counts(diagnoses)

    def draw(axes: Axes, diagnosis: Diagnosis) -> None:
        kinds = diagnosis.false_positive_kind
        shown = counts[counts <= len(kinds)]
        crowd_first = range(len(FALSE_POSITIVE_KINDS))[::-1]
        shares = [100 * np.cumsum(kinds == kind)[shown - 1] / shown for kind in crowd_first]
        _stack(axes, shown, shares, FALSE_POSITIVE_KINDS[::-1])
        _count_axis(axes, diagnosis, counts)
        axes.set(ylabel="share of false positives, %", ylim=(0, 100))

    return _panels(diagnoses, draw)


def _false_positive_counts(diagnoses: Mapping[str, Diagnosis]) -> Ints:
    most = max(10, *(len(diagnosis.false_positives) for diagnosis in diagnoses.values()))
    return np.unique(np.geomspace(1, most, _POINTS).round().astype(np.int64))


def _misses(diagnosis: Diagnosis, costs: Floats, budgets: Floats | Ints) -> list[Ints]:
    """For each kind of target, how many cost more than each budget to find."""
    by_kind = [np.sort(costs[diagnosis.target_kind == kind]) for kind in range(len(diagnosis.target_kinds))]
    return [len(each) - each.searchsorted(budgets, "right") for each in by_kind]


def _stack(axes: Axes, x: Floats | Ints, layers: Sequence[Floats | Ints], labels: Sequence[str]) -> None:
    axes.stackplot(x, layers, labels=labels, colors=_CROWD_FIRST_COLOURS, step="post", linewidth=0)
    axes.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))


def _count_axis(axes: Axes, diagnosis: Diagnosis, counts: Ints) -> None:
    axes.set(xscale="log", xlabel="false positives, by falling score", xlim=(1, counts[-1]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    _mark(axes, diagnosis.fppi * diagnosis.matches.annotations.num_images)


def _mark(axes: Axes, x: float) -> None:
    axes.axvline(x, color="0.15", linestyle="--", linewidth=1)


def _panels(diagnoses: Mapping[str, Diagnosis], draw: Callable[[Axes, Diagnosis], None]) -> Figure:
    figure, axes = new_figure(len(diagnoses))
    for panel, (name, diagnosis) in zip(axes, diagnoses.items(), strict=True):
        draw(panel, diagnosis)
        panel.set_title(shortened(name), fontsize=10, parse_math=False)
    top = max(panel.get_ylim()[1] for panel in axes)
    for panel in axes:
        panel.set_ylim(0, top)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
