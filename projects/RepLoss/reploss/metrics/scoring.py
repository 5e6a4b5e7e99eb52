"""`evaluate`: annotations and detections in, each subset's scores out."""

from collections.abc import Sequence
from dataclasses import replace

from reploss.datasets.structures import Annotations, Detections
from reploss.errors import UserError
from reploss.metrics.box_format import check_box_format
from reploss.metrics.curves import curve_scores
from reploss.metrics.jaccard import jaccard
from reploss.metrics.linking import link_classes, link_images, scored_classes, with_sizes_from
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
        protocol: "citypersons", "caltech", "caltech_new", "crowdhuman", "voc", "eth" or "inria".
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
    if rules.per_class and rules.eleven_point_ap is None:
        rules = replace(rules, eleven_point_ap=annotations.year == 2007)
    annotations = with_sizes_from(annotations, detections)
    chosen = [rules.subset(subset) for subset in subsets or rules.subsets]
    scored = scored_classes(annotations, classes, several=rules.per_class)
    image_index = link_images(annotations, detections)
    check_box_format(annotations, detections, image_index)
    class_index = link_classes(annotations, detections, scored)
    matchers = {
        annotations.class_names[index]: Matcher(
            annotations, index, Ranking.of(detections, image_index, class_index == index), rules, iou
        )
        for index in scored
    }
    results = {subset.name: _score(matchers, subset, rules) for subset in chosen}
    evaluation = Evaluation(rules, iou, annotations.num_images, results)
    scores = next(iter(matchers.values())).ranking.scores
    if "ji" in rules.metrics and ((scores < 0) | (scores > 1)).any():
        return evaluation.without_ji()
    return evaluation


def _score(matchers: dict[str, Matcher], subset: Subset, rules: Protocol) -> SubsetResult:
    try:
        matches = [matcher.match(subset) for matcher in matchers.values()]
    except SubsetUnavailableError as error:
        return SubsetResult(subset, 0, reason=str(error))
    hits = [match.hits for match in matches]
    scores = curve_scores(hits, rules)
    if not scores:
        return SubsetResult(subset, 0, reason="no annotation is a target")
    result = SubsetResult(
        subset, sum(each.targets for each in hits), scores.get("mr"), scores.get("ap"), matches=matches
    )
    if rules.per_class:
        class_ap = [curve_scores([each], rules).get("ap") for each in hits]
        return replace(result, class_ap=dict(zip(matchers, class_ap, strict=True)))
    if "ji" in rules.metrics:
        per_image = jaccard(next(iter(matchers.values())), subset, matches[0].is_target)
        return replace(result, ji=per_image.best(), jaccard=per_image)
    return result
