"""An R-CNN whose detections may cross the image's edge."""

from typing import Any

from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN
from detectron2.structures import Instances

from .detector import Detector
from .heads.base import CrowdROIHeads
from .rescaling import as_outputs
from .suppression import Suppression


@META_ARCH_REGISTRY.register()
class CrowdRCNN(Detector, GeneralizedRCNN):
    """Leaves clipping to the box head, which clips only when `MODEL.CLIP_BOXES` asks."""

    @property
    def acts_on(self) -> tuple[str, ...]:
        # Detectron2's own heads would round their RoIs to the features' type.
        return ("TEST.DTYPE",) if isinstance(self.roi_heads, CrowdROIHeads) else ()

    def inference(
        self,
        batched_inputs: list[dict[str, Any]],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> list[Any]:
        with self.test_precision():
            found = super().inference(batched_inputs, detected_instances, do_postprocess=False)
        return as_outputs(found, batched_inputs) if do_postprocess else found

    @property
    def suppression(self) -> Suppression | None:
        """What makes detections of `candidates`. None for a head that does not give them."""
        return getattr(self.roi_heads, "suppression", None)

    def candidates(self, batched_inputs: list[dict[str, Any]]) -> list[Instances]:
        """Each image's boxes before NMS, in the pixels of the resized image."""
        images = self.preprocess_image(batched_inputs)
        with self.test_precision():
            features = self.backbone(images.tensor)
            proposals, _ = self.proposal_generator(images, features)
            return self.roi_heads.candidates(features, proposals)
