"""An object detector of Hugging Face's transformers. No code from its repository is run, nor any pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import snapshot_download
from PIL import Image

from reploss.errors import UserError, needs_extra
from reploss.hub import downloading

with needs_extra("hub"):
    import timm  # noqa: F401  (DETR's backbone)
    import transformers
    from transformers.utils import logging


def download(name: str) -> Path:
    """The folder of `owner/model` or `owner/model@revision`, with only its settings and safetensors."""
    repository, _, revision = name.partition("@")
    with downloading(f"hf://{name}"):
        patterns = ["*config.json", "model*.safetensors*"]
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=patterns))


class TransformersModel:
    """The detector that `save_pretrained` left in a folder, on a GPU if there is one."""

    def __init__(self, folder: Path, name: str) -> None:
        if not any(folder.glob("model*.safetensors")):
            raise UserError(f"{name} has no model.safetensors, and other forms of weights can run code")
        safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        try:
            with _quiet():
                model, loaded = transformers.AutoModelForObjectDetection.from_pretrained(
                    folder, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **safely
                )
                self._processor = transformers.AutoImageProcessor.from_pretrained(folder, **safely)
        except Exception as error:  # Each model's settings fail in their own way.
            reason = str(error).strip().partition("\n")[0][:200]
            raise UserError(f"{name} is not a detector that transformers itself can run: {reason}") from None
        if missing := loaded["missing_keys"]:  # transformers would fill them with random numbers.
            raise UserError(f"{name} is not a whole detector: it lacks weights such as {min(missing)}")
        self.model = model.to("cuda" if torch.cuda.is_available() else "cpu").eval()
        labels = model.config.id2label
        self.class_names: list[str] = [labels.get(at, str(at)) for at in range(max(labels) + 1)]

    @torch.no_grad()
    def __call__(self, picture: Image.Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[N, 4] xyxy boxes, and their scores and classes, by falling score."""
        outputs = self.model(**self._processor(images=picture, return_tensors="pt").to(self.model.device))
        # A threshold would cut the miss-rate curve short.
        (found,) = self._processor.post_process_object_detection(
            outputs, threshold=0.0, target_sizes=[(picture.height, picture.width)]
        )
        order = found["scores"].argsort(descending=True, stable=True)
        boxes, scores, classes = (
            found[key][order].numpy(force=True) for key in ("boxes", "scores", "labels")
        )
        return boxes, scores, classes


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides a long table of unused tensors, which reads like a failure."""
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
