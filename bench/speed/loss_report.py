"""The loss benchmark's table and plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Row = Mapping[str, Any]
# Each column, and the one of ours that it is measured against.
COLUMNS = {
    "fused": None,
    "eager": "fused",
    "compiled": "fused",
    "floor": None,
    "fused-graph": None,
    "compiled-graph": "fused-graph",
}


def _by_case(rows: Sequence[Row], loss: str, passes: str) -> dict[str, dict[str, Row]]:
    cases: dict[str, dict[str, Row]] = {}
    for row in rows:
        if (row["loss"], row["passes"]) == (loss, passes):
            cases.setdefault(row["case"], {})[row["contender"]] = row
    return cases


def _cell(results: Mapping[str, Row], name: str) -> str:
    if results[name]["status"] != "ok":
        return str(results[name]["status"])
    text, ours = f"{results[name]['wall_us']:,.0f}", COLUMNS[name]
    if ours and results[ours]["status"] == "ok":
        text += f" ({results[name]['wall_us'] / results[ours]['wall_us']:.1f}x)"
    return text


def table(rows: Sequence[Row], loss: str, passes: str) -> str:
    cases = _by_case(rows, loss, passes)
    names = [name for name in COLUMNS if all(name in results for results in cases.values())]
    lines = [["case", *names], ["---"] * (len(names) + 1)]
    lines += [[case, *(_cell(results, name) for name in names)] for case, results in cases.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    body = ("| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in lines)
    return "\n".join([f"{loss}, {passes}: microseconds a call (and how many times ours)", *body])


def plot(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    losses = list(dict.fromkeys(row["loss"] for row in rows))
    figure = Figure(figsize=(11, 3.8 * len(losses)), layout="constrained")
    for loss, axes in zip(losses, figure.subplots(len(losses), squeeze=False)[:, 0], strict=True):
        cases = _by_case(rows, loss, "forward+backward")
        names = [name for name in COLUMNS if any(name in results for results in cases.values())]
        width = 0.85 / len(names)
        for offset, name in enumerate(names):
            places = [place + (offset + 0.5) * width - 0.425 for place in range(len(cases))]
            results = [by_name[name] for by_name in cases.values()]
            axes.bar(places, [result.get("wall_us", 0) for result in results], width, label=name, log=True)
            for place, result in zip(places, results, strict=True):
                if result["status"] != "ok":
                    where = axes.get_xaxis_transform()
                    axes.text(
                        place, 0.02, result["status"], transform=where, rotation=90, ha="center", size=8
                    )
        axes.set_xticks(range(len(cases)), list(cases), size=9)
        axes.set(ylabel="microseconds a call", title=f"{loss}, forward and backward, {rows[0]['hardware']}")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=110)
