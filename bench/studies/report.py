"""The ablation's statistics, table and plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats
from tabulate import tabulate

from reploss.report.figures import add_legend, new_figure, save_figure
from studies.measures import AT_NMS, NMS_THRESHOLDS

Results = Mapping[str, Sequence[Mapping[str, float]]]
"""For each arm, the baseline first, each seed's measures."""
Row = dict[str, Any]


def summarise(results: Results) -> list[Row]:
    """Mean and standard deviation over seeds, and the paired difference with its 95% Student's interval."""
    baseline, rows = next(iter(results.values())), []
    for arm, seeds in results.items():
        for measure in seeds[0]:
            values = np.array([seed[measure] for seed in seeds])
            differences, count = values - [seed[measure] for seed in baseline], len(values)
            spread, margin = np.nan, np.nan
            if count > 1:
                spread, margin = values.std(ddof=1), stats.t.ppf(0.975, count - 1) * stats.sem(differences)
            numbers = {
                "mean": values.mean(),
                "sd": spread,
                "difference": differences.mean(),
                "margin": margin,
            }
            each_seed = " ".join(f"{value:.4f}" for value in values)
            rounded = {name: round(float(number), 4) for name, number in numbers.items()}
            rows.append({"arm": arm, "measure": measure, **rounded, "each_seed": each_seed})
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
    sweep.set(xlabel="NMS threshold", ylabel=f"{measures[0]} (%)")
    add_legend(sweep, list(sweep.lines), arms)
    save_figure(figure, path)
