"""Exact scoring under the generic protocol and those of the benchmarks. No torch is imported."""

from reploss.metrics.bootstrap import Estimate
from reploss.metrics.budget import ErrorBudget, error_budget
from reploss.metrics.comparison import Comparison, compare, format_comparison
from reploss.metrics.curves import Curve
from reploss.metrics.diagnosis import Diagnosis, diagnose, nms_shares, overlap_shares
from reploss.metrics.files import evaluate_files
from reploss.metrics.protocols import PROTOCOLS, Protocol, Subset, get_protocol
from reploss.metrics.reading import Reading
from reploss.metrics.results import Evaluation, SubsetResult, format_table
from reploss.metrics.scoring import evaluate
from reploss.metrics.targets import select_targets

__all__ = [
    "PROTOCOLS",
    "Comparison",
    "Curve",
    "Diagnosis",
    "ErrorBudget",
    "Estimate",
    "Evaluation",
    "Protocol",
    "Reading",
    "Subset",
    "SubsetResult",
    "compare",
    "diagnose",
    "error_budget",
    "evaluate",
    "evaluate_files",
    "format_comparison",
    "format_table",
    "get_protocol",
    "nms_shares",
    "overlap_shares",
    "select_targets",
]
