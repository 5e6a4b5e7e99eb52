"""The rules and subsets of each benchmark, as data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from reploss.errors import UserError

INF = math.inf
Range = tuple[float, float]
ANY: Range = (0, INF)
UNKNOWN_IS_VISIBLE = "unknown=visible"


@dataclass(frozen=True)
class Subset:
    """The annotations that count as targets; the rest are ignored.

    Bounds are inclusive, except that Caltech excludes the upper height. A crowd subset keeps only those
    that overlap another annotation.
    """

    name: str
    height: Range = ANY
    visibility: Range = ANY
    below_top_visibility: bool = False
    crowd: bool = False
    unknown_is_visible: bool = False
    """People without a visibility count as wholly visible. Otherwise a bound on it needs everyone's."""

    def describe(self) -> tuple[str, str]:
        """The height and visibility bounds in words."""
        visibility = _describe(self.visibility, " to below " if self.below_top_visibility else "-")
        if self.crowd:
            visibility = "in a crowd" if self.visibility == ANY else f"{visibility}, in a crowd"
        return _describe(self.height, "-"), visibility


def _describe(bounds: Range, joiner: str) -> str:
    low, high = bounds
    if bounds == ANY:
        return "any"
    if low == INF:
        return "unoccluded"
    return f"{low:g}+" if high == INF else f"{low:g}{joiner}{high:g}"


@dataclass(frozen=True)
class Protocol:
    """How a benchmark scores. The defaults are CityPersons'."""

    name: str
    subsets: Mapping[str, Subset]
    metrics: tuple[Literal["mr", "ap", "ap_coco", "ji"], ...] = ("mr",)
    """Beside "ap_coco", "ap" is COCO's too."""
    per_class: bool = False
    """Score as PASCAL VOC's devkit does; the rules below then do not apply."""
    strict_overlap: bool = False
    """Overlap must exceed the threshold, with 1e-6 added to its denominator."""
    later_wins_tie: bool = True
    includes_top_height: bool = True
    max_detections: int | None = None
    target_aspect: float | None = None
    """Targets get this width over height, about their centre."""
    detection_aspect: float | None = None
    edge_margin: float | None = None
    """A target nearer than this to the image's edge is ignored."""
    clips_boxes: bool = False
    rounds_references: bool = True
    reads_past_reference: bool = False
    """Read the first point at or above each reference FPPI, instead of the last at or below it."""
    detection_height_scale: float = 1.0
    """Scales detections' heights about their centre first, as Caltech's toolbox does for some methods."""
    eleven_point_ap: bool | None = None
    """VOC's AP at eleven recalls, or else by area. None: eleven for annotations of 2007."""
    crowds_count_ignored: bool = True
    """An ignored annotation makes a crowd of a person whom it overlaps."""
    optional_visibility: bool = False
    """The subsets that test visibility are scored by default only where the annotations have it."""

    def rules_in_force(self) -> list[str]:
        """In words, each rule that changes boxes or leaves some out."""
        rules = {
            f"targets within {self.edge_margin or 0:g} px of the image's edge are ignored": self.edge_margin,
            f"targets' widths are set to {self.target_aspect} of their height": self.target_aspect,
            f"detections' widths are set to {self.detection_aspect} of their height": self.detection_aspect,
            f"an image's best {self.max_detections or 0:,} detections count": self.max_detections,
            "boxes are clipped to their image": self.clips_boxes,
        }
        return [words for words, setting in rules.items() if setting]

    def subset(self, subset: "str | Subset") -> Subset:
        """A subset by name, or from bounds written as `height=50:100,visibility=0.2:0.65`."""
        if isinstance(subset, Subset):
            return subset
        if "=" in subset:
            return _parse_bounds(subset)
        if subset.lower() not in self.subsets:
            raise UserError(
                f"{self.name} has no subset {subset!r}; choose from {', '.join(self.subsets)}, "
                "or give bounds such as height=50:100,visibility=0.2:0.65"
            )
        return self.subsets[subset.lower()]


def _parse_bounds(text: str) -> Subset:
    bounds = {"height": ANY, "visibility": ANY}
    parts = [part.strip().lower() for part in text.split(",")]
    for part in (part for part in parts if part != UNKNOWN_IS_VISIBLE):
        key, _, span = part.partition("=")
        try:
            low, high = span.split(":")
            parsed = (float(low or 0), float(high or INF))
        except ValueError:
            parsed = (INF, 0)
        if key not in bounds or not 0 <= parsed[0] <= parsed[1]:
            raise UserError(f"subset {text!r}: write height=LOW:HIGH or visibility=LOW:HIGH, not {part!r}")
        if key == "visibility" and 1 < parsed[0] < INF:
            raise UserError(f"subset {text!r}: visibility is a share from 0 to 1, not a percentage")
        bounds[key] = parsed
    return Subset(
        text, bounds["height"], bounds["visibility"], unknown_is_visible=UNKNOWN_IS_VISIBLE in parts
    )


def _named(*subsets: Subset) -> dict[str, Subset]:
    return {subset.name: subset for subset in subsets}


_TALL: Range = (50, INF)
_UNOCCLUDED: Range = (INF, INF)
_REASONABLE = Subset("reasonable", _TALL, (0.65, INF))
_HEAVY = Subset("heavy", _TALL, (0.2, 0.65))
_ALL = Subset("all", (20, INF), (0.2, INF))
_OCC = Subset("occ", _TALL, (0.65, 0.9), below_top_visibility=True)

_CITYPERSONS = Protocol(
    "citypersons",
    _named(
        _REASONABLE,
        Subset("small", (50, 75), (0.65, INF)),
        _HEAVY,
        _ALL,
        Subset("bare", _TALL, (0.9, INF)),
        Subset("partial", _TALL, (0.65, 0.9)),
        Subset("heavy_paper", _TALL, (0, 0.65)),
        _OCC,
        replace(_OCC, name="crowd", crowd=True),
    ),
    max_detections=1000,
)
_CALTECH = Protocol(
    "caltech",
    _named(
        _REASONABLE,
        _ALL,
        Subset("large", (100, INF), _UNOCCLUDED),
        Subset("near", (80, INF), _UNOCCLUDED),
        Subset("medium", (30, 80), _UNOCCLUDED),
        Subset("far", (20, 30), _UNOCCLUDED),
        Subset("none", _TALL, _UNOCCLUDED),
        Subset("partial", _TALL, (0.65, 1)),
        _HEAVY,
    ),
    includes_top_height=False,
    target_aspect=0.41,
    detection_aspect=0.41,
    edge_margin=5,
    rounds_references=False,
)
_CALTECH_NEW = replace(
    _CALTECH,
    name="caltech_new",
    subsets=_named(_REASONABLE, _ALL, _HEAVY),
    includes_top_height=True,
    detection_aspect=None,
)
_CROWDHUMAN = Protocol(
    "crowdhuman",
    _named(Subset("all")),
    metrics=("ap", "mr", "ji"),
    strict_overlap=True,
    later_wins_tie=False,
    clips_boxes=True,
    reads_past_reference=True,
)
_VOC = Protocol(
    "voc",
    _named(Subset("all"), Subset("crowd", crowd=True)),
    metrics=("ap",),
    per_class=True,
    later_wins_tie=False,
)

_GENERIC = Protocol(
    "generic",
    _named(
        Subset("all"),
        Subset("crowd", crowd=True),
        *(_CITYPERSONS.subsets[name] for name in ("reasonable", "bare", "partial", "heavy")),
    ),
    metrics=("mr", "ap", "ap_coco"),
    crowds_count_ignored=False,
    optional_visibility=True,
)

_ETH = replace(_CALTECH, name="eth", edge_margin=None)
_INRIA = replace(_ETH, name="inria")

PROTOCOLS = {
    rules.name: rules
    for rules in (_GENERIC, _CITYPERSONS, _CALTECH, _CALTECH_NEW, _CROWDHUMAN, _VOC, _ETH, _INRIA)
}


def get_protocol(protocol: str | Protocol) -> Protocol:
    """A protocol by name. Vary one with `dataclasses.replace`."""
    if isinstance(protocol, Protocol):
        return protocol
    if protocol.lower() not in PROTOCOLS:
        raise UserError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
    return PROTOCOLS[protocol.lower()]
