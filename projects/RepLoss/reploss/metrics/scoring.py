"""`evaluate`: annotations and detections in, each subset's scores out."""

from collections.abc import Sequence

from reploss.datasets.structures import Annotations, Detections
from reploss.errors import UserError
from reploss.metrics.linking import link_classes, link_images, scored_classes
from reploss.metrics.matching import Matcher, Ranking
from reploss.metrics.protocols import Protocol, Subset, get_protocol
from reploss.metrics.results import Evaluation, SubsetResult
from reploss.metrics.targets import SubsetUnavailableError


def evaluate(
    annotations: Annotations,
    detections: Detections,
    protocol: str | Protocol = "citypersons",
    subsets: Sequence[str | Subset] | None = None,
    *,
    iou: float = 0.5,
    classes: Sequence[str] | None = None,
) -> Evaluation:
    """Score detections as the benchmark's official evaluator does.

    Args:
        protocol: "citypersons", "caltech", "caltech_new", "crowdhuman" or "voc".
        subsets: names, `Subset`s, or bounds such as "height=50:100,visibility=0.2:0.65". By default all
            of the protocol's.
        iou: the overlap that a hit needs.
        classes: the class names to score. By default all under VOC, and otherwise the people.
    """
    rules = get_protocol(protocol)
    if not 0 < iou <= 1:
        raise UserError(f"the IoU threshold must be above 0 and at most 1, not {iou}")
    if isinstance(subsets, str) or isinstance(classes, str):
        raise UserError("subsets and classes must be lists of names, not one string")
    chosen = [rules.subset(subset) for subset in subsets or rules.subsets]
    scored = scored_classes(annotations, classes, several=rules.per_class)
    image_index = link_images(annotations, detections)
    class_index = link_classes(annotations, detections, scored)
    matchers = {
        annotations.class_names[index]: Matcher(
            annotations, index, Ranking.of(detections, image_index, class_index == index), rules, iou
        )
        for index in scored
    }
    results = {subset.name: _score(matchers, subset, rules) for subset in chosen}
    return Evaluation(rules, iou, annotations.num_images, results)


def _score(matchers: dict[str, Matcher], subset: Subset, rules: Protocol) -> SubsetResult:
    try:
        matches = [matcher.match(subset) for matcher in matchers.values()]
    except SubsetUnavailableError as error:
        return SubsetResult(subset, 0, reason=str(error))
    curves = [match.curve for match in matches]
    targets = sum(curve.targets for curve in curves)
    if not targets:
        return SubsetResult(subset, 0, reason="no annotation is a target of this subset")
    if rules.per_class:
        scores = [curve.voc_ap(rules.eleven_point_ap) if curve.targets else None for curve in curves]
        known = [score for score in scores if score is not None]
        class_ap = dict(zip(matchers, scores, strict=True))
        return SubsetResult(subset, targets, ap=sum(known) / len(known), class_ap=class_ap, matches=matches)
    return SubsetResult(
        subset,
        targets,
        mr=curves[0].log_average_miss_rate(rules),
        ap=curves[0].trapezoid_ap() if "ap" in rules.metrics else None,
        matches=matches,
    )
