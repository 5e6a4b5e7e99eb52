"""`evaluate`: annotations and detections in, each subset's scores out."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from reploss.datasets.structures import Annotations, Detections
from reploss.errors import UserError
from reploss.metrics.curves import COCO_IOUS, coco_ap, curve_scores
from reploss.metrics.jaccard import jaccard
from reploss.metrics.linking import link, scored_classes
from reploss.metrics.matching import Matcher, Ranking
from reploss.metrics.protocols import ANY, Protocol, Subset, get_protocol
from reploss.metrics.results import Evaluation, SubsetResult
from reploss.metrics.targets import SubsetUnavailableError


def evaluate(
    annotations: Annotations,
    detections: Detections,
    protocol: str | Protocol | None = None,
    subsets: Sequence[str | Subset] | None = None,
    *,
    iou: float = 0.5,
    classes: Sequence[str] | None = None,
    dt_classes: Sequence[int | str] | None = None,
    image_key: str | None = None,
    partial: str | None = None,
    check: bool = True,
) -> Evaluation:
    """Score detections as the benchmark's official evaluator does.

    Args:
        protocol: one of `PROTOCOLS`. By default that of the annotations' format, or else "generic".
        subsets: names, `Subset`s, or bounds such as "height=50:100,visibility=0.2:0.65". By default all
            of the protocol's.
        iou: the overlap that a hit needs.
        classes: the class names to score. By default all under VOC, and otherwise the people.
        dt_classes: the detections' own numbers or names for those classes, in the annotations' order.
        image_key: "id" or "file", where the detections' images could be read as either.
        partial: scores a run that plainly lacks images: "miss" counts their people as missed, and "skip"
            leaves those images out.
        check: False takes image and category ids as the annotations' own, and does not ask whether the run
            is whole or its boxes in another form. It is for a caller that made the detections itself.
    """
    rules = get_protocol(protocol or annotations.protocol)
    if not 0 < iou <= 1:
        raise UserError(f"the IoU threshold must be above 0 and at most 1, not {iou}")
    if any(isinstance(names, str) for names in (subsets, classes, dt_classes)):
        raise UserError("subsets and classes must be lists of names, not one string")
    if rules.per_class and rules.eleven_point_ap is None:
        rules = replace(rules, eleven_point_ap=annotations.year == 2007)
    chosen = [rules.subset(subset) for subset in subsets or rules.subsets]
    if (
        not subsets
        and rules.optional_visibility
        and np.isnan(annotations.visibility[~annotations.ignore]).any()
    ):
        chosen = [subset for subset in chosen if subset.visibility == ANY]
    scored = scored_classes(annotations, classes, several=rules.per_class)
    links = link(
        annotations,
        detections,
        scored,
        image_key=image_key,
        dt_classes=dt_classes,
        partial=partial,
        check=check,
    )
    matchers = {}
    for index in scored:
        ranking = Ranking.of(links.image_index, links.boxes, detections.scores, links.class_index == index)
        matchers[annotations.class_names[index]] = Matcher(links.annotations, index, ranking, rules, iou)
    results = {subset.name: _score(matchers, subset, rules) for subset in chosen}
    reading = replace(links.reading, rules=tuple(rules.rules_in_force()))
    evaluation = Evaluation(rules, iou, links.annotations.num_images, results, reading)
    scores = next(iter(matchers.values())).ranking.scores
    if "ji" in rules.metrics and ((scores < 0) | (scores > 1)).any():
        return evaluation.without_ji()
    return evaluation


def _score(matchers: dict[str, Matcher], subset: Subset, rules: Protocol) -> SubsetResult:
    matcher = next(iter(matchers.values()))
    # Thresholds are matched as they are asked for, so only COCO's AP pays for those after the first.
    ious = COCO_IOUS if matcher.iou == COCO_IOUS[0] else [matcher.iou, *COCO_IOUS]
    try:
        runs = [each.match(subset, ious) for each in matchers.values()]
        matches = [next(run) for run in runs]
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
    if "ap_coco" in rules.metrics:
        by_iou = chain(hits if ious == COCO_IOUS else (), (each.hits for each in runs[0]))
        result = replace(
            result, ap_coco=coco_ap(by_iou), match_coco_ious=lambda: matcher.match(subset, COCO_IOUS)
        )
    if "ji" in rules.metrics:
        per_image = jaccard(matcher, subset, matches[0].is_target)
        return replace(result, ji=per_image.best(), jaccard=per_image)
    return result
