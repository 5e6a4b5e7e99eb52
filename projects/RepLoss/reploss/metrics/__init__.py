"""Exact scoring under the CityPersons, Caltech, CrowdHuman and VOC protocols. No torch is imported."""

from reploss.metrics.bootstrap import Estimate
from reploss.metrics.comparison import Comparison, compare, format_comparison
from reploss.metrics.curves import Curve
from reploss.metrics.diagnosis import Diagnosis, diagnose, overlap_shares
from reploss.metrics.protocols import PROTOCOLS, Protocol, Subset, get_protocol
from reploss.metrics.results import Evaluation, SubsetResult, format_table
from reploss.metrics.scoring import evaluate
from reploss.metrics.targets import select_targets

__all__ = [
    "PROTOCOLS",
    "Comparison",
    "Curve",
    "Diagnosis",
    "Estimate",
    "Evaluation",
    "Protocol",
    "Subset",
    "SubsetResult",
    "compare",
    "diagnose",
    "evaluate",
    "format_comparison",
    "format_table",
    "get_protocol",
    "overlap_shares",
    "select_targets",
]
