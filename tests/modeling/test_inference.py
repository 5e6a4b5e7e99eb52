import math

import pytest
import torch
from detectron2.structures import Instances, pairwise_iou
from torch.testing import assert_close

from reploss.engine.models import build_detector
from reploss.modeling import suppression
from reploss.modeling.suppression import Suppression
from tests.modeling import builders as make
from tests.modeling.builders import CROWD, NO_REPULSION


def candidates(rows, scores, classes):
    return Instances(
        make.SIZE,
        pred_boxes=make.boxes(rows),
        scores=torch.as_tensor(scores),
        pred_classes=torch.as_tensor(classes),
    )


@pytest.mark.parametrize("agnostic", [False, True])
def test_with_clipping_the_detections_are_the_stock_heads(agnostic):
    options = NO_REPULSION | {
        "MODEL.CLIP_BOXES": True,
        "MODEL.ROI_HEADS.NUM_CLASSES": 3,
        "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": agnostic,
    }
    heads = make.head(options), make.head(options | {"MODEL.ROI_HEADS.NAME": "StandardROIHeads"})
    (ours,), (stock,) = (
        make.run_head(head.eval(), [make.targets([*CROWD, [170, 90, 200, 150]])])[0] for head in heads
    )
    assert len(stock) > 10
    assert_close(ours.pred_boxes.tensor, stock.pred_boxes.tensor)
    assert_close((ours.scores, ours.pred_classes), (stock.scores, stock.pred_classes))


@pytest.mark.parametrize(
    ("clip", "expected"),
    [(False, [[-40, -60, 40, 140], [340, 120, 420, 320]]), (True, [[0, 0, 40, 140], [340, 120, 384, 256]])],
)
def test_output_boxes_cross_the_edge_unless_clipping_is_on(clip, expected):
    model = build_detector(make.config({"MODEL.CLIP_BOXES": clip})).eval()
    model.proposal_generator = None
    torch.nn.init.zeros_(model.roi_heads.box_predictor.bbox_pred.weight)
    wholly_outside = [200, 10, 230, 80]
    (image,) = make.batch([make.targets([])])
    proposals = make.proposals([[-20, -30, 20, 70], [170, 60, 210, 160], wholly_outside])
    (output,) = model([image | {"proposals": proposals, "height": 256, "width": 384}])
    assert sorted(output["instances"].pred_boxes.tensor.tolist()) == expected


def test_classes_never_suppress_each_other_across_negative_coordinates():
    found = candidates([[60, 60, 100, 100], [-41, -41, 1, 1]], [0.9, 0.8], [0, 1])
    assert len(Suppression()(found)) == 2


@pytest.mark.parametrize("method", ["hard", "linear", "gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_suppression_equals_a_plain_loop(method, seed):
    generator = torch.Generator().manual_seed(seed)
    boxes = make.jittered(CROWD, seed=seed).proposal_boxes
    scores, classes = torch.rand(len(boxes), generator=generator) + 0.06, torch.arange(len(boxes)) % 3 // 2
    iou = pairwise_iou(boxes, boxes).tolist()
    decays = {"hard": lambda _: 0, "linear": lambda x: 1 - x, "gaussian": lambda x: math.exp(-x * x / 0.4)}
    remaining, expected = dict(enumerate(scores.tolist())), {}
    while remaining and max(remaining.values()) > 0.05:
        best = max(remaining, key=remaining.get)
        expected[best] = remaining.pop(best)
        for other in remaining:
            if classes[other] == classes[best] and iou[best][other] > 0.3:
                remaining[other] *= decays[method](iou[best][other])

    given = candidates(boxes.tensor, scores.clone(), classes)
    kept = Suppression(method, threshold=0.3, sigma=0.4, min_score=0.05)(given)
    assert kept.pred_boxes.tensor.equal(boxes.tensor[list(expected)])
    assert_close(kept.scores, torch.tensor(list(expected.values())))
    assert given.scores.equal(scores)


def test_the_config_chooses_soft_nms_and_the_cap():
    def detections(options):
        (found,), _ = make.run_head(make.head(options).eval(), [make.targets(CROWD)])
        return len(found)

    soft = {"MODEL.ROI_HEADS.NMS_METHOD": "linear"}
    assert detections(soft) > detections({}) > detections(soft | {"TEST.DETECTIONS_PER_IMAGE": 3}) == 3


def test_a_gpus_one_call_nms_keeps_the_same_rows(monkeypatch):
    boxes = make.jittered(CROWD).proposal_boxes.tensor - 90
    scores = torch.rand(len(boxes), generator=torch.Generator().manual_seed(0))
    inputs = boxes, scores, 0.5, torch.arange(len(boxes)) % 3, 12
    expected = suppression.hard_nms(*inputs)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.delattr(suppression, "nms")
    assert suppression.hard_nms(*inputs).equal(expected) and len(expected) == 12
