"""Returns detections to the original image's pixels. Unlike Detectron2's own step, it clips nothing."""

from typing import Any

from detectron2.structures import Boxes, Instances, ROIMasks


def rescale(detections: Instances, height: int, width: int) -> Instances:
    resized_height, resized_width = detections.image_size

    def scaled(original: Boxes) -> Boxes:
        copy = original.clone()
        copy.scale(width / resized_width, height / resized_height)
        return copy

    boxes = scaled(detections.pred_boxes)
    fields = detections.get_fields() | {"pred_boxes": boxes}
    if "visible_boxes" in fields:
        fields["visible_boxes"] = scaled(Boxes(fields["visible_boxes"])).tensor
    if "pred_masks" in fields:
        masks = ROIMasks(fields["pred_masks"][:, 0].float())
        fields["pred_masks"] = masks.to_bitmasks(boxes, height, width).tensor
    return Instances((height, width), **fields)


def as_outputs(
    detections: list[Instances], batched_inputs: list[dict[str, Any]]
) -> list[dict[str, Instances]]:
    """What a Detectron2 model returns, at the `height` and `width` that each input asks for."""
    outputs = []
    for found, image in zip(detections, batched_inputs, strict=True):
        height, width = found.image_size
        outputs.append({"instances": rescale(found, image.get("height", height), image.get("width", width))})
    return outputs
