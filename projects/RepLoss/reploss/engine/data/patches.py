"""Patches to train on, which waste no time on padding."""

import numpy as np
from detectron2.data import transforms
from detectron2.data.transforms import Augmentation, Transform


class ResizedPatch(Augmentation):
    """A random patch of the resized image. It cuts first, since resizing a large frame outlasts a step."""

    def __init__(self, resize: Augmentation, size: tuple[int, int]) -> None:
        self.resize, self.size = resize, size

    def get_transform(self, image: np.ndarray) -> Transform:
        whole, shape = self.resize.get_transform(image), np.array(image.shape[:2])
        resized = np.array([whole.new_h, whole.new_w]) if hasattr(whole, "new_h") else shape
        patch = np.minimum(resized, self.size)
        window = np.maximum(np.round(patch * shape / resized).astype(int), 1)
        (top, left), (height, width) = np.random.randint(shape - window + 1).tolist(), window.tolist()
        cut = transforms.CropTransform(left, top, width, height, *image.shape[1::-1])
        return transforms.TransformList([cut, transforms.ResizeTransform(height, width, *patch.tolist())])
