"""A checkpoint with its config, run up to the step before NMS."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import Instances
from torch import Tensor

from reploss.engine.config import SAVED_CONFIG, load_config
from reploss.engine.detector import build_detector
from reploss.engine.weights import load_weights
from reploss.errors import UserError
from reploss.modeling import RepLossROIHeads


def add_config_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config-file",
        type=Path,
        metavar="FILE",
        help=f"by default the {SAVED_CONFIG} beside the checkpoint",
    )
    parser.add_argument(
        "--set", nargs=2, action="append", default=[], metavar=("KEY", "VALUE"), help="change a config key"
    )


class TrainedDetector:
    """A model in evaluation mode, from a checkpoint and the arguments of `add_config_arguments`.

    Attributes:
        checkpoint: what the file holds beside weights, such as `class_names` and `category_ids`.
        suppression: the config's NMS, which turns `candidates` into detections.
    """

    def __init__(self, path: Path, args: Namespace) -> None:
        if not path.is_file():
            raise UserError(f"{path}: no such checkpoint file; check the path")
        config = args.config_file or path.with_name(SAVED_CONFIG)
        if not args.config_file and not config.is_file():
            raise UserError(f"no {SAVED_CONFIG} beside {path}; name its config with --config-file")
        # The loss's backend matters only to training, which may have run on another machine.
        overrides = ["MODEL.REPLOSS.BACKEND", "auto", *(word for pair in args.set for word in pair)]
        self.cfg = load_config(config, overrides)
        self.model: GeneralizedRCNN = build_detector(self.cfg).eval()
        heads = getattr(self.model, "roi_heads", None)
        if not isinstance(heads, RepLossROIHeads) or heads.suppression is None:
            raise UserError(f"{config}: this command needs MODEL.ROI_HEADS.NAME RepLossROIHeads")
        self.checkpoint = load_weights(self.cfg, self.model, str(path), whole=True)
        self.checkpoint.pop("optimizer", None)
        self.suppression, heads.suppression = heads.suppression, None

    @torch.no_grad()
    def candidates(self, image: Tensor) -> Instances:
        """The boxes before NMS, in the pixels of this [3, H, W] image, which is already resized."""
        return self.model.inference([{"image": image}], do_postprocess=False)[0]
