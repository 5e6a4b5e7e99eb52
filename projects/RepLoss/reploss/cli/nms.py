"""`reploss nms`: NMS on files of detections."""

from argparse import ArgumentParser, Namespace

from reploss.cli.scoring import naming_options
from reploss.datasets import DETECTION_FORMATS
from reploss.datasets.arrays import BOX_FORMATS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--dt", required=True, metavar="PATH", help="detections, in any format that eval reads")
    add("--out", required=True, metavar="PATH", help="the result, in the same format: a folder for a folder")
    add(
        "--method",
        type=str.lower,
        choices=("hard", "linear", "gaussian"),
        default="hard",
        help="drop boxes, or lower their scores by Soft-NMS (default: hard)",
    )
    add("--iou", type=float, required=True, metavar="T", help="the overlap above which a box is suppressed")
    add = parser.add_argument_group("to say outright what is otherwise recognised").add_argument
    add("--dt-format", type=str.lower, choices=DETECTION_FORMATS)
    add("--box-format", type=str.lower, choices=BOX_FORMATS)


def run(options: Namespace) -> str:
    from reploss.inference.nms import suppress_files  # It loads torch, which --help should not wait for.

    formats = {"dt_format": options.dt_format, "box_format": options.box_format}
    with naming_options():
        done = suppress_files(options.dt, options.out, options.method, options.iou, **formats)
    lines = [f"Read {done.rows:,} detections: {done.dt_format} ({done.box_format})."]
    if done.passed_over:
        lines.append(f"Passed over {len(done.passed_over):,} other files, such as {done.passed_over[0]}.")
    if done.has_logits and options.method != "hard":
        lines.append("Some scores are negative, so Soft-NMS takes all for logits.")
    lowered = f", {done.lowered:,} of them with lower scores," if done.lowered else ""
    return "\n".join([*lines, f"Saved {done.kept:,}{lowered} in the same format as {done.path}"])
