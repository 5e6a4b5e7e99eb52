"""Each score of a sweep against the threshold."""

from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from reploss.inference.nms.results import Run, Sweep
from reploss.inference.nms.suppression import METHODS
from reploss.report.figures import COLOURS, add_legend, new_figure, shortened

_STYLES = dict(zip(METHODS, ("o-", "s--", "^:"), strict=True))
_MARGIN = 2  # In points of a score.


def plot_sweep(sweep: Sweep) -> Figure:
    """One detector's methods differ in colour; several detectors have a colour each."""
    figure, panels = new_figure(len(sweep.columns), columns=2)
    figure.suptitle(shortened(f"{sweep.dataset}, {sweep.subset}", 70), fontsize=10, parse_math=False)
    several = len(sweep.runs) > 1
    for axes, (key, title) in zip(panels, sweep.columns.items(), strict=True):
        legend = {
            f"{run.name}, {label}" if several else label: line
            for at, run in enumerate(sweep.runs)
            for label, line in _draw(axes, run, key, COLOURS[at % len(COLOURS)] if several else None)
        }
        for run in sweep.runs:
            for point in run.points:
                if run.advice.verdict == "change" and point.setting and point.setting == run.advice.best:
                    place = point.setting.threshold, getattr(point, key)
                    (legend["recommended"],) = axes.plot(*place, "ko", markersize=11, fillstyle="none")
        axes.set(xlabel="NMS threshold (IoU)", ylabel=title)
        axes.locator_params(axis="x", steps=[1, 5, 10])
        if key == sweep.metric:
            add_legend(axes, list(legend.values()), list(legend))
    return figure


def _draw(axes: Axes, run: Run, key: str, colour: str | None) -> Iterator[tuple[str, Line2D]]:
    scores = {point.setting: getattr(point, key) for point in run.points if point.setting}
    for (method, name), own in zip(METHODS.items(), COLOURS, strict=False):
        if curve := {each.threshold: score for each, score in scores.items() if each.method == method}:
            (line,) = axes.plot(
                [*curve], [*curve.values()], _STYLES[method], color=colour or own, markersize=4
            )
            yield name, line
    level, plain = getattr(run.as_is, key), colour or "0.35"
    label = f"now {run.as_is.setting}" if run.as_is.setting else "as it is"
    low, high = min(scores.values(), default=level), max(scores.values(), default=level)
    # Boxes without NMS score so badly that their line would flatten the curves.
    if max(low - level, level - high) < high - low + _MARGIN:
        yield label, axes.axhline(level, color=plain, linewidth=0.8, zorder=1)
    else:
        yield f"{label}: {level:.2f}, off the scale", Line2D([], [], linestyle="none")
    if run.untried and run.suppressed_at:
        yield (
            "already suppressed",
            axes.axvline(run.suppressed_at, color=plain, linewidth=0.8, linestyle="-."),
        )
