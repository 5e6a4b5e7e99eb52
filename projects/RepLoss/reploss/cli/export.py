"""`reploss export`: a checkpoint as ONNX."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from reploss.cli.checkpoint_options import add_config_options
from reploss.errors import needs_extra


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint")
    add("--out", type=Path, default=Path("model.onnx"), metavar="FILE", help="default: %(default)s")
    add("--check-on", type=Path, nargs="+", default=[], metavar="IMAGE", help="also check it on these")
    add("--overwrite", action="store_true", help="replace a file that RepLoss did not write")
    add_config_options(parser)


def run(options: Namespace) -> str:
    with needs_extra("detectron2"):
        from reploss.inference.export import export_onnx

    checks = export_onnx(
        options.checkpoint,
        options.out,
        config=options.config_file,
        overrides=options.overrides,
        check_on=options.check_on,
        overwrite=options.overwrite,
    )
    boxes = sum(each.boxes for each in checks)
    return (
        f"Saved {options.out}. It takes `image`, [height, width, 3] uint8 RGB, and gives boxes, scores and "
        f"classes.\nAt {len({each.size for each in checks})} sizes ONNX Runtime gave "
        f"{boxes - sum(each.unmatched for each in checks):,} of the Predictor's {boxes:,} boxes, to "
        f"{max(each.pixels for each in checks):.1g} px and {max(each.score for each in checks):.1g} in score."
    )
