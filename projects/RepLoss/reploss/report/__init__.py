"""Figures and the HTML report. Importing this loads matplotlib."""

from reploss.report.miss_rate import plot_miss_rate

__all__ = ["plot_miss_rate"]
