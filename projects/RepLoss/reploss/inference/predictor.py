"""A checkpoint in, boxes out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

from reploss.datasets.structures import PERSON_NAMES, class_key
from reploss.errors import UserError, needs_extra
from reploss.files import PathLike
from reploss.inference.pictures import AnyPicture, as_picture
from reploss.inference.prediction import Prediction

if TYPE_CHECKING:
    from detectron2.config import CfgNode
    from detectron2.structures import Instances

    from reploss.inference.checkpoint import CheckpointDetector
    from reploss.modeling.suppression import Suppression

HUB = "hf://"
GPU_BATCH = 8


class Predictor:
    """Call it on a path, a PIL image or an array for a `Prediction`, or on a list of them for a list.

    An array is uint8 or uint16, and [H, W] grey, [H, W, 3] RGB or [H, W, 4] RGBA. OpenCV's are BGR: pass
    `frame[..., ::-1]`.

    Args:
        checkpoint: a file that RepLoss trained, `hf://<owner>/<model>`, or a transformers model's folder.
        config: a checkpoint's config or its file; by default the `config.yaml` beside it.
        overrides: config keys and values in turn, for a config that is read from a file.
        classes: the names of those to find. By default all of a checkpoint's, and a hub model's people.
        batch_size: the most pictures in one pass of a checkpoint. By default 8 on a GPU, and 1 on a CPU.

    Attributes:
        class_names, category_ids: of each class that the model knows.
        classes: the indices of those that are found.
    """

    def __init__(
        self,
        checkpoint: PathLike,
        config: "PathLike | CfgNode | None" = None,
        overrides: Sequence[Any] = (),
        *,
        classes: Sequence[str] | None = None,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"the batch size must be 1 or more, not {batch_size}")
        self.name, path = str(checkpoint), Path(checkpoint)
        self.is_checkpoint = self.opens_checkpoint(checkpoint)
        if self.is_checkpoint:
            self._open_checkpoint(path, config, overrides)
        elif config or overrides:
            raise UserError(f"{self.name} is a transformers model, so it takes no --config-file or --set")
        else:
            self._open_hub_model(path)
        on_cpu = self.model.device.type == "cpu"
        self.batch_size = batch_size or (GPU_BATCH if self.is_checkpoint and not on_cpu else 1)
        keys = list(map(class_key, self.class_names))
        self.people = [at for at, key in enumerate(keys) if key in PERSON_NAMES]
        usual = self.people if self.people and not self.is_checkpoint else list(range(len(keys)))
        names = [classes] if isinstance(classes, str) else classes or ()
        self.classes = sorted({at for name in names for at in self._classes_named(name, keys)}) or usual

    @staticmethod
    def opens_checkpoint(name: PathLike) -> bool:
        """False for the name or folder of a transformers model."""
        return not (str(name).startswith(HUB) or Path(name, "config.json").is_file())

    def _open_checkpoint(self, path: Path, config: Any, overrides: Sequence[Any]) -> None:
        if not path.is_file():
            raise UserError(f"{path}: no such checkpoint file; check the path, or name {HUB}<owner>/<model>")
        with needs_extra("detectron2"):
            from reploss.inference.checkpoint import CheckpointDetector

        self._checkpoint = opened = CheckpointDetector(path, config, overrides)
        self.model: Any = opened.model
        self.class_names, self.category_ids = opened.class_names, opened.category_ids

    def _open_hub_model(self, path: Path) -> None:
        from reploss.integrations.transformers import TransformersModel, download

        folder = download(self.name.removeprefix(HUB)) if self.name.startswith(HUB) else path
        self._hub_model = opened = TransformersModel(folder, self.name)
        self.model = opened.model
        self.class_names, self.category_ids = opened.class_names, list(range(len(opened.class_names)))

    def _classes_named(self, name: str, keys: list[str]) -> list[int]:
        found = [at for at, key in enumerate(keys) if key == class_key(name)]
        if not (found := found or (self.people if class_key(name) in PERSON_NAMES else [])):
            known = ", ".join(dict.fromkeys(self.class_names))
            raise UserError(f"{self.name} has no class {name!r}; it has {known}")
        return found

    @overload
    def __call__(self, pictures: AnyPicture) -> Prediction: ...

    @overload
    def __call__(self, pictures: list[Any] | tuple[Any, ...]) -> list[Prediction]: ...

    def __call__(self, pictures: Any) -> Prediction | list[Prediction]:
        if not isinstance(pictures, list | tuple):
            return self([pictures])[0]
        return [found for _, _, found in self.stream((None, as_picture(each)) for each in pictures)]

    def stream[Key](
        self, pictures: Iterable[tuple[Key, Image.Image]]
    ) -> Iterator[tuple[Key, Image.Image, Prediction]]:
        """Adds its prediction to each key and upright RGB picture, and holds only one batch at a time."""
        waiting = iter(pictures)
        while batch := list(islice(waiting, self.batch_size)):
            for (key, picture), found in zip(batch, self._detect([each for _, each in batch]), strict=True):
                yield key, picture, self._wanted(found)

    def _detect(self, pictures: list[Image.Image]) -> list[Prediction]:
        if self.is_checkpoint:
            return self._checkpoint.detect(pictures)
        return [Prediction(*self._hub_model(picture)) for picture in pictures]

    def _wanted(self, found: Prediction) -> Prediction:
        is_all = len(self.classes) == len(self.class_names)
        return found if is_all else found[np.isin(found.classes, self.classes)]

    def around_nms(self, picture: AnyPicture) -> tuple[Prediction, Prediction]:
        """A checkpoint's boxes before NMS, in no order, and those after it."""
        before, after = self.checkpoint.around_nms(as_picture(picture))
        return self._wanted(before), self._wanted(after)

    @property
    def checkpoint(self) -> "CheckpointDetector":
        """Detectron2's side, which a transformers model lacks."""
        if not self.is_checkpoint:
            raise UserError(f"{self.name} is a transformers model; this needs a checkpoint of RepLoss's")
        return self._checkpoint

    @property
    def cfg(self) -> "CfgNode":
        return self.checkpoint.cfg

    @property
    def learned_names(self) -> list[str] | None:
        """The class names, if the checkpoint recorded them."""
        return self.checkpoint.learned_names

    @property
    def suppression(self) -> "Suppression":
        """The config's NMS, which turns `candidates` into detections."""
        return self.checkpoint.suppression

    def candidates(self, image: dict[str, Any]) -> "Instances":
        """The boxes before NMS for one of Detectron2's inputs, in the pixels of the resized image."""
        return self.checkpoint.candidates(image)
