import pytest
import torch
from detectron2.structures import pairwise_iou

from reploss.engine.models import build_detector
from reploss.errors import UserError
from tests.modeling import builders as make

HALF = {"TEST.DTYPE": "bfloat16"}
MODELS = {
    "masks and parts": ("Demo/reploss_small.yaml", {"MODEL.MASK_ON": True, "MODEL.ORCNN.PART_POOLING": True}),
    "cascade": ("Demo/cascade_small.yaml", {}),
    "retinanet": ("Demo/retinanet_small.yaml", {}),
}
SMALL_MASKS = {"MODEL.ROI_MASK_HEAD.CONV_DIM": 4}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_hidden_layers_are_half_but_scores_and_boxes_are_not(name):
    file, options = MODELS[name]
    exact, half = (
        make.run(build_detector, make.config(options | SMALL_MASKS | each, file)).eval()
        for each in ({}, HALF)
    )
    seen = []
    for model in exact, half:
        model.backbone.register_forward_hook(lambda _, inputs, maps: seen.append(maps["p3"].dtype))
    inputs = make.batch([make.targets([], size=(64, 1536))])
    (wanted,), (found,) = exact.candidates(inputs), half.candidates(inputs)
    detections = half(inputs)[0]["instances"]
    assert seen == [torch.float32, torch.bfloat16, torch.bfloat16]
    assert found.scores.dtype == detections.scores.dtype == torch.float32
    assert len(found.scores.unique()) > 0.9 * len(found) > 50
    assert pairwise_iou(found.pred_boxes, wanted.pred_boxes).amax(dim=1).median() > 0.99


def test_training_takes_no_notice():
    inputs = make.batch([make.targets(make.CROWD)])
    exact, half = (make.run(make.run(build_detector, make.config(each)), inputs) for each in ({}, HALF))
    assert exact == half


@pytest.mark.parametrize(
    "part", [{"MODEL.ROI_HEADS.NAME": "StandardROIHeads"}, {"MODEL.META_ARCHITECTURE": "GeneralizedRCNN"}]
)
def test_a_stock_part_that_cannot_follow_is_refused(part):
    with pytest.raises(UserError, match=r"TEST\.DTYPE does nothing"):
        build_detector(make.config(HALF | part), for_training=False)
