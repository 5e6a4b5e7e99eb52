"""The options that the scoring commands share."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from reploss.datasets import read_annotations, read_detections, with_image_sizes
from reploss.errors import UserError
from reploss.metrics import PROTOCOLS, Evaluation, evaluate, get_protocol


def add_scoring_options(parser: ArgumentParser, detections_help: str) -> None:
    add = parser.add_argument
    add("--protocol", required=True, type=str.lower, choices=PROTOCOLS, help="whose rules to score by")
    add("--gt", required=True, metavar="PATH", help="annotations: the official file or folder, or COCO JSON")
    add("--dt", required=True, metavar="PATH", action="extend", nargs="+", help=detections_help)
    add(
        "--subsets",
        nargs="+",
        action="extend",
        metavar="SUBSET",
        help="names, or bounds such as height=50:100,visibility=0.2:0.65 (default: all of the protocol's)",
    )
    add("--iou", type=float, default=0.5, metavar="T", help="the overlap that a hit needs (default: 0.5)")
    add("--classes", nargs="+", metavar="NAME", help="classes to score (default: all for voc, else people)")
    add("--split", help="the split of a Caltech or VOC folder (default: test)")
    add("--images", metavar="DIR", help="the images, for the report's gallery and for sizes that files lack")
    add("--ap", choices=("11-point", "area"), help="voc: how AP is computed (default: 11-point for 2007)")
    add("--no-edge-rule", action="store_true", help="caltech: keep targets within 5 px of the image's edge")
    add(
        "--height-scale",
        type=float,
        default=1.0,
        metavar="S",
        help="scale detections' heights about their centre first (Caltech's HOG needs 0.78125)",
    )


def evaluate_all(options: Namespace) -> list[Evaluation]:
    rules = get_protocol(options.protocol)
    if options.ap and not rules.per_class:
        raise UserError("--ap applies only to the voc protocol")
    if not 0 < options.height_scale <= 10:
        raise UserError(f"--height-scale must be above 0 and at most 10, not {options.height_scale}")
    rules = replace(
        rules,
        eleven_point_ap=options.ap == "11-point" if options.ap else None,
        edge_margin=None if options.no_edge_rule else rules.edge_margin,
        detection_height_scale=options.height_scale,
    )
    annotations = read_annotations(options.gt, rules.name, options.split)
    if options.images and rules.clips_boxes:
        annotations = with_image_sizes(annotations, options.images)
    return [
        evaluate(
            annotations,
            read_detections(path, annotations, options.classes),
            rules,
            options.subsets,
            iou=options.iou,
            classes=options.classes,
        )
        for path in options.dt
    ]
