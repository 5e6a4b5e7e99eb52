import pytest
import torch
from torch.testing import assert_close

from reploss.engine.models import build_detector
from tests.modeling import builders as make

MODELS = {
    "standard": ("Demo/reploss_small.yaml", {"MODEL.ROI_HEADS.IN_FEATURES": ["p3", "p4"]}),
    "parts": (
        "Demo/reploss_small.yaml",
        {"MODEL.ORCNN.PART_POOLING": True, "MODEL.RESNETS.NORM": "FrozenBN"},
    ),
    "cascade": ("Demo/cascade_small.yaml", {"MODEL.CLIP_BOXES": True}),
    "retinanet": ("Demo/retinanet_small.yaml", {"MODEL.ROI_HEADS.NMS_METHOD": "linear"}),
}


class OnTensors(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, image):
        found = self.model.suppression(self.model.candidates([{"image": image}])[0])
        return found.pred_boxes.tensor, found.scores


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_a_traced_model_suits_images_of_other_sizes(name):
    torch.manual_seed(0)
    file, options = MODELS[name]
    model = OnTensors(build_detector(make.config(options, file))).eval()
    for key, weight in model.named_parameters():
        if "cls_score.weight" in key or "objectness_logits.weight" in key:
            weight.normal_(std=0.1)  # Scores so far apart that rounding cannot swap them.
    traced = torch.jit.trace(model, 255 * torch.rand(3, 48, 64), check_trace=False)
    for size in (20, 30), (100, 150):
        image = 255 * torch.rand(3, *size)
        assert len(model(image)[1]) > 1
        assert_close(traced(image), model(image), rtol=1e-4, atol=1e-3)
