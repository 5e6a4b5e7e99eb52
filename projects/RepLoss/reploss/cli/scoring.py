"""The options that the scoring commands share."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from reploss.datasets import DETECTION_FORMATS, TRUTH_FORMATS
from reploss.datasets.arrays import BOX_FORMATS
from reploss.errors import UserError
from reploss.metrics import PROTOCOLS, Evaluation, evaluate_files
from reploss.metrics.linking import IMAGE_KEYS, PARTIAL_RUNS

_OPTIONS = list(evaluate_files.__kwdefaults__ or ())
_ARGUMENT = re.compile(rf"""`({"|".join(["gt", "dt", *_OPTIONS])})(?:="(\w+)")?`""")


def add_scoring_options(parser: ArgumentParser, detections_help: str) -> None:
    add = parser.add_argument
    add(
        "--gt",
        required=True,
        metavar="PATH",
        help="annotations: COCO, YOLO, MOTChallenge or a benchmark's own",
    )
    add("--dt", required=True, metavar="PATH", action="extend", nargs="+", help=detections_help)
    add(
        "--protocol",
        type=str.lower,
        choices=PROTOCOLS,
        help="whose rules to score by (default: the benchmark's whose format --gt is in, or else generic)",
    )
    add(
        "--subsets",
        nargs="+",
        action="extend",
        metavar="SUBSET",
        help="names, or bounds such as height=50:100,visibility=0.2:0.65 (default: all of the protocol's)",
    )
    add("--iou", type=float, default=0.5, metavar="T", help="the overlap that a hit needs (default: 0.5)")
    add("--classes", nargs="+", metavar="NAME", help="classes to score (default: all for voc, else people)")
    add("--split", help="where --gt holds several (default: test for Caltech and VOC, else val)")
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
    add = parser.add_argument_group("to say outright what is otherwise recognised").add_argument
    add("--gt-format", type=str.lower, choices=TRUTH_FORMATS)
    add("--dt-format", type=str.lower, choices=DETECTION_FORMATS)
    add("--box-format", type=str.lower, choices=BOX_FORMATS, help="of the detections")
    add("--dt-classes", nargs="+", metavar="CLASS", help="the detections' numbers or names for --classes")
    add("--image-key", choices=IMAGE_KEYS, help="whether detections give an image's id or its file")
    add(
        "--partial",
        choices=PARTIAL_RUNS,
        help="score a run that lacks images: count their people as missed, or skip those images",
    )


@contextmanager
def naming_options() -> Iterator[None]:
    """Errors of the library name its arguments, such as `box_format="xyxy"`. This makes them options."""
    try:
        yield
    except UserError as error:
        message = _ARGUMENT.sub(
            lambda name: f"--{name[1].replace('_', '-')} {name[2] or ''}".strip(), str(error)
        )
        raise UserError(message) from None


def evaluate_all(options: Namespace) -> list[Evaluation]:
    with naming_options():
        return evaluate_files(options.gt, *options.dt, **{name: getattr(options, name) for name in _OPTIONS})
