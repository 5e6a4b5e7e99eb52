"""A detector that RepLoss trained, in Detectron2."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import build_augmentation, convert_PIL_to_numpy
from detectron2.data.transforms import ResizeTransform
from detectron2.structures import Instances
from PIL import Image

from reploss.engine.config import SAVED_CONFIG, load_config, load_saved_config
from reploss.engine.config_checks import value_of
from reploss.engine.failures import LESS_FOR_DETECTING, explained_failures
from reploss.engine.models import build_detector, classes_key
from reploss.engine.weights import load_weights
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.inference.prediction import Prediction
from reploss.modeling.part_pooling import PARTS
from reploss.modeling.rescaling import rescale
from reploss.modeling.suppression import Suppression


class CheckpointDetector:
    """`Predictor` describes the arguments."""

    def __init__(self, path: Path, config: PathLike | CfgNode | None, overrides: Sequence[Any]) -> None:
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
        self.part_names = list(PARTS) if self.cfg.MODEL.ORCNN.PART_POOLING else []
        (self._resize,) = build_augmentation(self.cfg, is_train=False)

    @torch.no_grad()
    def detect(self, pictures: Sequence[Image.Image]) -> list[Prediction]:
        """Only pictures of one size share a pass, since padding to a larger one would change the boxes."""
        by_size: dict[Any, dict[int, dict[str, Any]]] = defaultdict(dict)
        for at, image in enumerate(map(self.prepare, pictures)):
            by_size[image["image"].shape][at] = image
        found: dict[int, Any] = {}
        with explained_failures(LESS_FOR_DETECTING):
            for images in by_size.values():
                found |= dict(zip(images, self.model(list(images.values())), strict=True))
        return [_as_prediction(found[at]["instances"]) for at in range(len(pictures))]

    def prepare(self, picture: Image.Image) -> dict[str, Any]:
        """The model's input."""
        form = self.cfg.INPUT.FORMAT
        resizing = self._resize.get_transform(np.broadcast_to(0, (picture.height, picture.width)))
        if form in ("RGB", "BGR") and isinstance(resizing, ResizeTransform):
            # The same bits, without three copies of the large picture.
            resized = picture.resize((resizing.new_w, resizing.new_h), resizing.interp)
            pixels = convert_PIL_to_numpy(resized, form)
        else:
            pixels = resizing.apply_image(convert_PIL_to_numpy(picture, form))
        image = torch.from_numpy(pixels.transpose(2, 0, 1).copy())
        return {"image": image, "height": picture.height, "width": picture.width}

    @property
    def suppression(self) -> Suppression:
        if getattr(self.model, "suppression", None) is None:
            raise UserError(
                "the boxes before NMS come only from RepLoss's heads, in CrowdRCNN or RepLossRetinaNet"
            )
        return self.model.suppression

    @torch.no_grad()
    def candidates(self, image: dict[str, Any]) -> Instances:
        with explained_failures(LESS_FOR_DETECTING):
            return self.model.candidates([image])[0].to("cpu")

    def around_nms(self, picture: Image.Image) -> tuple[Prediction, Prediction]:
        """The boxes before NMS, in no order, and those after it."""
        suppress, boxes = self.suppression, self.candidates(self.prepare(picture))
        before, after = (rescale(each, picture.height, picture.width) for each in (boxes, suppress(boxes)))
        return _as_prediction(before), _as_prediction(after)


def _as_prediction(found: Instances) -> Prediction:
    parts = found.part_scores.float().numpy(force=True) if found.has("part_scores") else None
    columns = (found.pred_boxes.tensor, found.scores.float(), found.pred_classes)
    boxes, scores, classes = (column.numpy(force=True) for column in columns)
    return Prediction(boxes, scores, classes, parts)
