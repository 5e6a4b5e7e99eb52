"""Figures and the HTML report. Importing this loads matplotlib."""

from reploss.report.miss_rate import plot_miss_rate
from reploss.report.writer import write_report

__all__ = ["plot_miss_rate", "write_report"]
