"""`evaluate_files`: what `reploss eval` does, as one call."""

from collections.abc import Sequence
from dataclasses import replace

from reploss.datasets import read_annotations, read_detections, with_image_sizes
from reploss.datasets.loading import are_swapped
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.metrics.protocols import Protocol, get_protocol
from reploss.metrics.results import Evaluation
from reploss.metrics.scoring import evaluate


def evaluate_files(
    gt: PathLike,
    *dt: PathLike,
    protocol: str | None = None,
    subsets: Sequence[str] | None = None,
    iou: float = 0.5,
    classes: Sequence[str] | None = None,
    split: str | None = None,
    images: PathLike | None = None,
    gt_format: str | None = None,
    dt_format: str | None = None,
    box_format: str | None = None,
    dt_classes: Sequence[int | str] | None = None,
    image_key: str | None = None,
    partial: str | None = None,
    ap: str | None = None,
    no_edge_rule: bool = False,
    height_scale: float = 1.0,
) -> list[Evaluation]:
    """Score each of `dt` on `gt`. The arguments are the command's options, under the same names."""
    try:
        annotations = read_annotations(
            gt, protocol and get_protocol(protocol).name, split, gt_format=gt_format
        )
        runs = [
            read_detections(path, annotations, classes, dt_format=dt_format, box_format=box_format)
            for path in dt
        ]
    except UserError:
        if any(are_swapped(gt, path) for path in dt):
            raise UserError(
                f"{gt} holds detections, and the other path annotations; are `gt` and `dt` swapped?"
            ) from None
        raise
    rules = _varied(get_protocol(protocol or annotations.protocol), ap, no_edge_rule, height_scale)
    if images and (rules.clips_boxes or any(run.origin.in_shares for run in runs)):
        annotations = with_image_sizes(annotations, images)
    return [
        evaluate(
            annotations,
            run,
            rules,
            subsets,
            iou=iou,
            classes=classes,
            dt_classes=dt_classes,
            image_key=image_key,
            partial=partial,
        )
        for run in runs
    ]


def _varied(rules: Protocol, ap: str | None, no_edge_rule: bool, height_scale: float) -> Protocol:
    if ap and not (rules.per_class and ap in ("11-point", "area")):
        raise UserError("`ap` applies only to the voc protocol, and is 11-point or area")
    if not 0 < height_scale <= 10:
        raise UserError(f"`height_scale` must be above 0 and at most 10, not {height_scale}")
    return replace(
        rules,
        eleven_point_ap=ap == "11-point" if ap else None,
        edge_margin=None if no_edge_rule else rules.edge_margin,
        detection_height_scale=height_scale,
    )
