"""The ablation's statistics, table and plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from tabulate import tabulate

from reploss.report.figures import add_legend, new_figure, save_figure
from studies.measures import AT_NMS, NMS_THRESHOLDS, Measured

Results = Mapping[str, Sequence[Measured]]
"""For each arm, the baseline first, each seed's measures."""
Row = dict[str, Any]


def _row(arm: str, measure: str, values: Any, baseline: Any, scene_margin: float = 0) -> Row:
    differences, count = np.subtract(values, baseline), len(values)
    spread, margin = np.nan, np.nan
    if count > 1:
        spread, margin = np.std(values, ddof=1), stats.t.ppf(0.975, count - 1) * stats.sem(differences)
    numbers = {
        "mean": np.mean(values),
        "sd": spread,
        "difference": differences.mean(),
        "margin": np.hypot(margin, scene_margin),
    }
    rounded = {name: round(float(number), 4) for name, number in numbers.items()}
    each_seed = " ".join(f"{value:.4f}" for value in values)
    return {"arm": arm, "measure": measure, **rounded, "each_seed": each_seed}


def _across(seeds: Sequence[Measured], measure: str) -> list[float]:
    return [seed.measures[measure] for seed in seeds]


def _best_threshold(seeds: Sequence[Measured]) -> float:
    sign = 1 if next(iter(seeds[0].measures)).endswith("MR-2") else -1
    return min(NMS_THRESHOLDS, key=lambda threshold: sign * np.mean(_across(seeds, f"{AT_NMS}{threshold}")))


def summarise(results: Results, validation: Results) -> list[Row]:
    """Mean and standard deviation over seeds, and the paired difference with its 95% Student's interval.

    The first row has each arm at the threshold that `validation` chose. Its margin covers the scenes too.
    """
    best = {arm: _best_threshold(validation[arm]) for arm in results}
    scores = {arm: _across(seeds, f"{AT_NMS}{best[arm]}") for arm, seeds in results.items()}
    resampled = {
        arm: np.mean([seed.resampled[NMS_THRESHOLDS.index(best[arm])] for seed in seeds], axis=0)
        for arm, seeds in results.items()
    }
    first, rows = next(iter(results)), []
    for arm, seeds in results.items():
        scene_margin = stats.norm.ppf(0.975) * np.nanstd(resampled[arm] - resampled[first])
        headline = next(iter(seeds[0].measures))
        rows.append(_row(arm, f"{headline} at its best NMS", scores[arm], scores[first], scene_margin))
        rows.append(_row(arm, "best NMS", [best[arm]], [best[first]]))
        rows += [
            _row(arm, measure, _across(seeds, measure), _across(results[first], measure))
            for measure in seeds[0].measures
        ]
    return rows


def table(rows: Sequence[Row]) -> str:
    """A row for each measure and a column for each arm."""
    cells: dict[str, dict[str, str]] = {}
    for row in rows:
        text = f"{row['mean']:.2f} ± {row['sd']:.2f}"
        if row["arm"] != rows[0]["arm"]:
            text += f" ({row['difference']:+.2f} ± {row['margin']:.2f})"
        cells.setdefault(row["measure"], {"percent": row["measure"]})[row["arm"]] = text.replace(" ± nan", "")
    legend = "mean ± standard deviation over seeds (paired difference from the first arm ± its 95% margin)"
    return f"{legend}\n\n{tabulate(list(cells.values()), 'keys', 'github', disable_numparse=True)}\n"


def plot(rows: Sequence[Row], path: Path) -> None:
    arms = list(dict.fromkeys(row["arm"] for row in rows))
    measures = list(dict.fromkeys(row["measure"] for row in rows if not row["measure"].startswith(AT_NMS)))
    figure, (*panels, sweep) = new_figure(len(measures) + 1, columns=4)
    for axes, measure in zip(panels, measures, strict=True):
        chosen = [row for row in rows if row["measure"] == measure][1:]
        places, margins = range(len(chosen)), [row["margin"] for row in chosen]
        axes.errorbar([row["difference"] for row in chosen], places, xerr=margins, fmt="o", capsize=3)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_yticks(places, [row["arm"] for row in chosen], parse_math=False)
        axes.invert_yaxis()
        axes.set_xlabel(f"{measure}: points more than {arms[0]}", parse_math=False)
    for arm in arms:
        swept = [row["mean"] for row in rows if row["arm"] == arm and row["measure"].startswith(AT_NMS)]
        sweep.plot(NMS_THRESHOLDS, swept, "o-", markersize=4)
    sweep.set(xlabel="NMS threshold", ylabel=f"{measures[2]} (%)")
    add_legend(sweep, list(sweep.lines), arms)
    save_figure(figure, path)
