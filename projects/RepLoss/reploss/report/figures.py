"""The look that all figures share, and saving them."""

import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from reploss.files import PathLike, write_atomically
from reploss.report.fonts import make_legible

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def new_figure(panels: int = 1, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """A grid of panels. It bypasses pyplot, so it needs no display and leaves no global state."""
    columns = min(panels, columns)
    rows = -(-panels // columns)
    width, height = (6.0, 4.4) if panels == 1 else (4.6 * columns, 3.7 * rows)
    figure = Figure(figsize=(width, height), layout=ConstrainedLayoutEngine(hspace=0.05, wspace=0.04))
    axes = [figure.add_subplot(rows, columns, panel + 1) for panel in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="0.9", linewidth=0.7)
        panel.set_axisbelow(True)
    return figure, axes


def add_legend(axes: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """A legend whose labels stay plain text: `$` starts no formula, and a leading `_` hides nothing."""
    legend = axes.legend(handles, ["label"] * len(labels), fontsize=8.5, framealpha=0.9)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=shortened(label), parse_math=False)


def shortened(label: str, limit: int = 48) -> str:
    """The label, without its middle if it would crowd out the plot."""
    return label if len(label) <= limit else f"{label[: limit // 2]}…{label[1 - limit // 2 :]}"


def render_figure(figure: Figure, kind: str) -> bytes:
    """The figure as "png", "pdf" or "svg"."""
    buffer = io.BytesIO()
    make_legible(figure)
    figure.savefig(buffer, format=kind, dpi=130)
    figure.set_layout_engine("none")  # Laying out takes as long as drawing, and once serves every format.
    return buffer.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save atomically, in the format that the suffix names."""
    write_atomically(path, render_figure(figure, Path(path).suffix[1:].lower() or "png"))
