"""Log-log miss-rate curves, as pedestrian benchmarks draw them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from reploss.datasets.structures import Floats
from reploss.files import PathLike
from reploss.metrics import Curve, Evaluation
from reploss.report.figures import COLOURS, add_legend, new_figure, save_figure

_FPPI_RANGE = (1e-3, 10.0)
_TICKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.64, 0.8, 1.0)


def plot_miss_rate(
    evaluations: Evaluation | Mapping[str, Evaluation], path: PathLike, subsets: Sequence[str] | None = None
) -> None:
    """Save miss-rate curves as PNG, PDF or SVG.

    One evaluation gives one panel with a line for each subset. A mapping from detectors' names gives a
    panel for each subset with a line for each detector. Subsets without targets are left out.
    """
    save_figure(miss_rate_figure(evaluations, subsets), path)


def miss_rate_figure(
    evaluations: Evaluation | Mapping[str, Evaluation], subsets: Sequence[str] | None = None
) -> Figure:
    first = evaluations if isinstance(evaluations, Evaluation) else next(iter(evaluations.values()))
    names = [name for name in subsets or first.subsets if first.subsets[name].curve]
    if isinstance(evaluations, Evaluation):
        panels = {first.title: {name: first.subsets[name] for name in names}}
    else:
        panels = {name: {label: each.subsets[name] for label, each in evaluations.items()} for name in names}
    figure, axes = new_figure(max(len(panels), 1))
    for panel, (title, results) in zip(axes, panels.items(), strict=False):
        curves = {label: curve for label, result in results.items() if (curve := result.curve)}
        _draw(panel, curves, [curve.log_average_miss_rate(first.protocol) for curve in curves.values()])
        panel.set_title(title, fontsize=10, parse_math=False)
    return figure


def _draw(axes: Axes, curves: Mapping[str, Curve], scores: Sequence[float]) -> None:
    lines, lowest = [], 1.0
    for number, curve in enumerate(curves.values()):
        fppi, miss_rate = _corners(curve)
        style = "-" if number < len(COLOURS) else "--"
        lines += axes.step(fppi, miss_rate, style, where="post", color=COLOURS[number % len(COLOURS)])
        lowest = min(lowest, miss_rate[-1])
    floor = max([_TICKS[0], *(tick for tick in _TICKS[:-4] if tick < 0.8 * lowest)])
    ticks = [tick for tick in _TICKS if tick >= floor and (floor >= 0.05 or tick not in (0.4, 0.64, 0.8))]
    axes.axvspan(0.01, 1, color="0.96", zorder=0)
    axes.set(xscale="log", yscale="log", xlim=_FPPI_RANGE, ylim=(floor, 1.02))
    axes.set(xlabel="false positives per image", ylabel="miss rate")
    axes.set_xticks([0.001, 0.01, 0.1, 1, 10], ["0.001", "0.01", "0.1", "1", "10"])
    axes.set_yticks(ticks, [f"{tick:.2f}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_minor_locator(NullLocator())
    worst_first = sorted(zip(scores, curves, lines, strict=True), key=lambda entry: -entry[0])
    if lines:
        labels = [f"{score:.2f}% {label}" for score, label, _ in worst_first]
        add_legend(axes, [line for *_, line in worst_first], labels)


def _corners(curve: Curve) -> tuple[Floats, Floats]:
    """The points where the miss rate falls, carried on to both sides of the plot."""
    fppi = np.concatenate([[0], curve.fppi[curve.is_hit], [np.inf]])
    miss_rate = 1 - np.minimum(np.arange(len(fppi)), len(fppi) - 2) / curve.targets
    shown = np.append(fppi[:-1] <= _FPPI_RANGE[1], False)
    miss_rate = np.append(miss_rate[shown], miss_rate[shown][-1])
    return np.append(fppi[shown], _FPPI_RANGE[1]).clip(_FPPI_RANGE[0] / 2), miss_rate.clip(1e-4)
