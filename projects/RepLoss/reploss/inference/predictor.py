"""A checkpoint in, boxes out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import build_augmentation, convert_PIL_to_numpy
from detectron2.data.transforms import AugInput, AugmentationList
from detectron2.structures import Instances
from PIL import Image

from reploss.datasets.images import read_picture
from reploss.engine.config import SAVED_CONFIG, load_config, load_saved_config
from reploss.engine.config_checks import value_of
from reploss.engine.failures import LESS_FOR_DETECTING, explained_failures
from reploss.engine.models import build_detector, classes_key
from reploss.engine.weights import load_weights
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.modeling.suppression import Suppression


class Prediction(NamedTuple):
    """One image's [N, 4] xyxy boxes in its own pixels, their [N] scores, and [N] indices of their classes."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


class Predictor:
    """A trained detector.

    Args:
        config: a config or its file; by default the `config.yaml` beside the checkpoint.
        overrides: config keys and values in turn, for a config that is read from a file.

    Attributes:
        class_names, category_ids: of each class that it detects.
    """

    def __init__(
        self, checkpoint: PathLike, config: PathLike | CfgNode | None = None, overrides: Sequence[Any] = ()
    ) -> None:
        path = Path(checkpoint)
        if not path.is_file():
            raise UserError(f"{path}: no such checkpoint file; check the path")
        if isinstance(config, CfgNode):
            self.cfg = config
        elif config:
            self.cfg = load_config(config, overrides)
        elif path.with_name(SAVED_CONFIG).is_file():
            self.cfg = load_saved_config(path.with_name(SAVED_CONFIG), overrides)
        else:
            raise UserError(f"no {SAVED_CONFIG} beside {path}; name its config with --config-file")
        with explained_failures(LESS_FOR_DETECTING):
            self.model: Any = build_detector(self.cfg, for_training=False).eval()
            content = load_weights(self.cfg, self.model, str(path), whole=True)
        numbers = range(1, value_of(self.cfg, classes_key(self.cfg)) + 1)
        self.learned_names: list[str] | None = content.get("class_names")
        self.class_names = self.learned_names or list(map(str, numbers))
        self.category_ids: list[int] = content.get("category_ids") or list(numbers)
        self._resize = AugmentationList(build_augmentation(self.cfg, is_train=False))

    def __call__(self, image: PathLike | Image.Image) -> Prediction:
        found = self.detect(
            self.prepare(image if isinstance(image, Image.Image) else read_picture(Path(image)))
        )
        return Prediction(found.pred_boxes.tensor.numpy(), found.scores.numpy(), found.pred_classes.numpy())

    def prepare(self, picture: Image.Image) -> dict[str, Any]:
        """The model's input."""
        pixels = AugInput(convert_PIL_to_numpy(picture, self.cfg.INPUT.FORMAT))
        self._resize(pixels)
        image = torch.from_numpy(pixels.image.transpose(2, 0, 1).copy())
        return {"image": image, "height": picture.height, "width": picture.width}

    @torch.no_grad()
    def detect(self, image: dict[str, Any]) -> Instances:
        with explained_failures(LESS_FOR_DETECTING):
            return self.model([image])[0]["instances"].to("cpu")

    @property
    def suppression(self) -> Suppression:
        """The config's NMS, which turns `candidates` into detections."""
        if getattr(self.model, "suppression", None) is None:
            raise UserError(
                "the boxes before NMS come only from RepLoss's heads, in CrowdRCNN or RepLossRetinaNet"
            )
        return self.model.suppression

    @torch.no_grad()
    def candidates(self, image: dict[str, Any]) -> Instances:
        """The boxes before NMS, in the pixels of the resized image."""
        with explained_failures(LESS_FOR_DETECTING):
            return self.model.candidates([image])[0].to("cpu")
