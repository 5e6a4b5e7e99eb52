"""`reploss nms-sweep`: how the miss rate depends on the NMS threshold, with each checkpoint run only once."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, product
from pathlib import Path

from tqdm import tqdm

from reploss.engine.console import clean_output
from reploss.engine.detector import check_classes
from reploss.engine.evaluation import CrowdEvaluator, build_test_loader
from reploss.engine.registration import register_datasets
from reploss.engine.trained import TrainedDetector, add_config_arguments
from reploss.errors import UserError
from reploss.files import write_atomically
from reploss.metrics.results import format_rows
from reploss.modeling.rcnn import rescale
from reploss.modeling.suppression import METHODS
from reploss.report.figures import COLOURS, add_legend, new_figure, save_figure

THRESHOLDS = (0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7)
LOW_FPPI = 0.01
LINE_STYLES = dict(zip(METHODS, ("o-", "s--", "^:"), strict=True))


@dataclass(frozen=True)
class Point:
    """One checkpoint's miss rates in percent under one NMS setting."""

    checkpoint: str
    method: str
    threshold: float
    mr: float
    miss_rate_at_low_fppi: float


def argument_parser() -> ArgumentParser:
    parser = ArgumentParser("reploss nms-sweep", description="Plot the miss rate against the NMS threshold.")
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument("--dataset", help="by default the first of the first checkpoint's DATASETS.TEST")
    parser.add_argument("--subset", help="by default the protocol's first, such as reasonable")
    parser.add_argument(
        "--thresholds", type=float, nargs="+", default=THRESHOLDS, metavar="T", help="the config's is added"
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["hard", "linear"])
    add_config_arguments(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = argument_parser().parse_args(argv)
    if not all(0 <= threshold <= 1 for threshold in args.thresholds):
        raise UserError("--thresholds are IoUs, from 0 to 1")
    args.out.mkdir(parents=True, exist_ok=True)
    paths = list(dict.fromkeys(path.absolute() for path in args.checkpoints))
    common = os.path.commonpath([path.parent for path in paths])
    with clean_output():
        # Every checkpoint is opened first, so that a wrong one shows before the long work.
        detectors = {path.relative_to(common).as_posix(): TrainedDetector(path, args) for path in paths}
        evaluator = _evaluator(list(detectors.values()), args)
        points = [point for name, each in detectors.items() for point in _sweep(name, each, evaluator, args)]

    empty = evaluator.score([], evaluator.ious[0])
    (subset,) = empty.subsets
    title = f"{evaluator.dataset_name}, {subset}"
    summary = {"dataset": evaluator.dataset_name, "subset": subset, "protocol": empty.protocol.name}
    summary_with_points = {
        **summary,
        "iou": empty.iou,
        "low_fppi": LOW_FPPI,
        "points": list(map(asdict, points)),
    }
    write_atomically(args.out / "nms_sweep.json", json.dumps(summary_with_points, indent=2))
    _plot(points, title, args.out)
    header = ["checkpoint", "NMS", "threshold", "MR-2 %", f"miss % at FPPI {LOW_FPPI}"]
    rows = [
        [
            each.checkpoint,
            each.method,
            f"{each.threshold:g}",
            f"{each.mr:.2f}",
            f"{each.miss_rate_at_low_fppi:.2f}",
        ]
        for each in points
    ]
    print(f"{title}: {empty.title}\n{format_rows(header, rows, text_columns=2)}")
    print(f"Saved the plot as {args.out / 'nms_sweep.png'}")
    return 0


def _evaluator(detectors: Sequence[TrainedDetector], args: Namespace) -> CrowdEvaluator:
    """One data set and subset for all, so that their curves compare."""
    cfg = detectors[0].cfg
    name = args.dataset or next(iter(cfg.DATASETS.TEST), None)
    if name is None:
        raise UserError("the config has no DATASETS.TEST; name a data set with --dataset")
    register_datasets(cfg, (name,))
    for detector in detectors:
        check_classes(detector.checkpoint, name)
    evaluator = CrowdEvaluator(cfg, name)
    protocol = evaluator.split.protocol
    if "mr" not in protocol.metrics or not evaluator.split.is_annotated:
        raise UserError(f"{name} has no miss rate; choose an annotated pedestrian data set with --dataset")
    evaluator.subsets = [args.subset or next(iter(evaluator.subsets or protocol.subsets))]
    (result,) = evaluator.score([], evaluator.ious[0]).subsets.values()
    if result.reason:
        raise UserError(f"{name}: {result.reason}; choose another --subset")
    return evaluator


def _sweep(name: str, detector: TrainedDetector, evaluator: CrowdEvaluator, args: Namespace) -> list[Point]:
    loader = build_test_loader(detector.cfg, evaluator.dataset_name)
    images = [
        (image["image_id"], detector.candidates(image["image"]), (image["height"], image["width"]))
        for (image,) in tqdm(loader, desc=f"running {name}", unit="image", disable=None)
    ]
    thresholds = sorted({*args.thresholds, detector.suppression.threshold})
    points = []
    settings = list(product(dict.fromkeys(args.methods), thresholds))
    for method, threshold in tqdm(settings, desc=f"sweeping {name}", disable=None):
        suppress = replace(detector.suppression, method=method, threshold=threshold)
        found = [(image_id, rescale(suppress(boxes), *size).to("cpu")) for image_id, boxes, size in images]
        (result,) = evaluator.score(found, evaluator.ious[0]).subsets.values()
        assert result.mr is not None and result.curve is not None
        points.append(Point(name, method, threshold, result.mr, result.curve.miss_rate_at(LOW_FPPI)))
    return points


def _plot(points: Sequence[Point], title: str, folder: Path) -> None:
    figure, panels = new_figure(2)
    checkpoints = list(dict.fromkeys(point.checkpoint for point in points))
    curves = {
        key: list(curve) for key, curve in groupby(points, lambda point: (point.checkpoint, point.method))
    }
    labels = {"mr": "MR-2 (%)", "miss_rate_at_low_fppi": f"miss rate at FPPI {LOW_FPPI} (%)"}
    for axes, (field, label) in zip(panels, labels.items(), strict=True):
        for (checkpoint, method), curve in curves.items():
            axes.plot(
                [point.threshold for point in curve],
                [getattr(point, field) for point in curve],
                LINE_STYLES[method],
                color=COLOURS[checkpoints.index(checkpoint) % len(COLOURS)],
                markersize=4,
            )
        axes.set(xlabel="NMS threshold (IoU)", ylabel=label)
        axes.set_title(title, fontsize=10, parse_math=False)
    kinds = {method: "NMS" if method == "hard" else f"{method} Soft-NMS" for method in METHODS}
    add_legend(panels[0], list(panels[0].lines), [f"{name}, {kinds[method]}" for name, method in curves])
    for suffix in ("png", "pdf"):
        save_figure(figure, folder / f"nms_sweep.{suffix}")
