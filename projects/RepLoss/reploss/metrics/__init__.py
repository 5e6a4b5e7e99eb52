"""Exact scoring under the CityPersons, Caltech, CrowdHuman and VOC protocols. No torch is imported."""

from reploss.metrics.curves import Curve
from reploss.metrics.protocols import PROTOCOLS, Protocol, Subset, get_protocol
from reploss.metrics.results import Evaluation, SubsetResult, format_table
from reploss.metrics.scoring import evaluate
from reploss.metrics.targets import select_targets

__all__ = [
    "PROTOCOLS",
    "Curve",
    "Evaluation",
    "Protocol",
    "Subset",
    "SubsetResult",
    "evaluate",
    "format_table",
    "get_protocol",
    "select_targets",
]
