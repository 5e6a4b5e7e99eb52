"""Faster R-CNN whose detections may cross the image's edge."""

from typing import Any

from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import Instances


def rescale(detections: Instances, height: int, width: int) -> Instances:
    """The detections of a resized image in the original's pixels. Unlike Detectron2's, this clips nothing."""
    resized_height, resized_width = detections.image_size
    boxes = detections.pred_boxes.clone()
    boxes.scale(width / resized_width, height / resized_height)
    return Instances((height, width), **detections.get_fields() | {"pred_boxes": boxes})


@META_ARCH_REGISTRY.register()
class CrowdRCNN(GeneralizedRCNN):
    """Leaves clipping to the box head, which clips only when `MODEL.CLIP_BOXES` asks."""

    def inference(
        self,
        batched_inputs: list[dict[str, Any]],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        results = super().inference(batched_inputs, detected_instances, do_postprocess=False)
        if not do_postprocess:
            return results
        outputs = []
        for found, image in zip(results, batched_inputs, strict=True):
            height, width = found.image_size
            outputs.append(
                {"instances": rescale(found, image.get("height", height), image.get("width", width))}
            )
        return outputs
