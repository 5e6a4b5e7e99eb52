"""Cascade R-CNN and RetinaNet."""

import pytest
import torch
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, pairwise_iou
from torch.testing import assert_close

from reploss.engine import build_detector
from reploss_kernels import repulsion_loss
from tests.modeling import builders as make
from tests.modeling.builders import CROWD, NO_REPULSION, PAIR

CASCADE = {"MODEL.ROI_HEADS.NAME": "RepLossCascadeROIHeads", "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True}
AS_STOCK = NO_REPULSION | {"MODEL.CLIP_BOXES": True}
AT_THE_EDGE = [*CROWD, [160, 60, 200, 150]]


def retinanet(options=None):
    torch.manual_seed(0)
    model = build_detector(make.config(options, "Demo/retinanet_small.yaml"))
    for layer in (*model.head.cls_subnet[::2], *model.head.bbox_subnet[::2], model.head.cls_score):
        torch.nn.init.normal_(layer.weight, std=0.05)
    return model


def assert_same_detections(ours, stock):
    assert len(stock) > 5
    assert_close(ours.pred_boxes.tensor, stock.pred_boxes.tensor)
    assert_close((ours.scores, ours.pred_classes), (stock.scores, stock.pred_classes))


@pytest.mark.parametrize("classes", [1, 3])
def test_with_everything_off_cascade_is_the_stock_one(classes):
    options = CASCADE | AS_STOCK | {"MODEL.ROI_HEADS.NUM_CLASSES": classes}
    heads = make.head(options), make.head(options | {"MODEL.ROI_HEADS.NAME": "CascadeROIHeads"})
    targets = [make.targets(AT_THE_EDGE), make.targets([]), make.targets(PAIR)]
    heads[1].box_pooler = heads[0].box_pooler  # It rounds differently, and has a test of its own.
    assert_close(*(make.run_head(head, targets)[1] for head in heads), rtol=0, atol=0)
    assert_same_detections(*(make.run_head(head.eval(), targets[:1])[0][0] for head in heads))


@pytest.mark.parametrize("classes", [1, 3])
def test_with_everything_off_retinanet_is_the_stock_one(classes):
    options = AS_STOCK | {"MODEL.RETINANET.NUM_CLASSES": classes, "MODEL.RETINANET.NMS_THRESH_TEST": 1}
    models = retinanet(options), retinanet(options | {"MODEL.META_ARCHITECTURE": "RetinaNet"})
    inputs = make.batch([make.targets(CROWD, classes=[0, classes - 1, 0, 0]), make.targets([])])
    assert_close(*(make.run(model, inputs) for model in models), rtol=0, atol=0)
    with torch.no_grad():
        assert_same_detections(*(model.eval()(inputs[:1])[0]["instances"] for model in models))


def summed_terms(transform, deltas, boxes, people, positive):
    """Each term times the number of positives."""
    person = pairwise_iou(people, Boxes(boxes)).argmax(dim=0).masked_fill(~positive, -1)
    decoded = transform.apply_deltas(deltas, boxes)
    terms = repulsion_loss(decoded, people.tensor, person, boxes, backend="reference")
    assert all(term > 0 for term in terms)
    return torch.stack(terms) * positive.sum()


def test_each_cascade_stage_repels_in_step_with_its_own_box_loss():
    head, targets, stages = make.head(CASCADE), make.targets(CROWD), []
    for predictor in head.box_predictor:
        predictor.losses = lambda *given, stock=predictor.losses: stages.append(given) or stock(*given)
    _, losses = make.run_head(head, [targets])
    assert len(stages) == 3
    for stage, ((_, deltas), (rois,)) in enumerate(stages):
        transform, boxes = head.box_predictor[stage].box2box_transform, rois.proposal_boxes.tensor
        terms = summed_terms(transform, deltas, boxes, targets.gt_boxes, rois.gt_classes == 0)
        found = torch.stack([losses[f"loss_rep_{name}_stage{stage}"] for name in ("gt", "box")])
        assert_close(found, 0.5 * (stage + 1) * terms / len(rois))


@pytest.mark.parametrize(
    ("options", "strength"),
    [
        ({"MODEL.RETINANET.BBOX_REG_WEIGHTS": (1.0, 1.0, 1.0, 1.0)}, 0.1),
        ({"MODEL.RETINANET.BBOX_REG_WEIGHTS": (10.0, 10.0, 5.0, 5.0)}, 1),
        ({"MODEL.RETINANET.BBOX_REG_LOSS_TYPE": "giou"}, 0.2),
    ],
)
def test_retinanet_repels_in_step_with_its_own_box_loss(options, strength):
    model, targets, given = retinanet(options), make.targets(CROWD), []
    model.losses = lambda *arguments, stock=model.losses: given.extend(arguments) or stock(*arguments)
    losses = make.run(model, make.batch([targets]))
    anchors, deltas = Boxes.cat(given[0]), torch.cat(given[3], dim=1)[0]
    _, labels = Matcher([0.4, 0.5], [0, -1, 1], True)(pairwise_iou(targets.gt_boxes, anchors))
    terms = summed_terms(model.box2box_transform, deltas, anchors.tensor, targets.gt_boxes, labels == 1)
    found = torch.stack([losses["loss_rep_gt"], losses["loss_rep_box"]])
    assert_close(found, model.crowd_loss.alpha * strength * terms / model.loss_normalizer)


def test_a_box_that_moves_into_an_ignore_region_is_left_out_of_the_later_stages():
    head, seen = make.head(CASCADE | {"MODEL.ROI_HEADS.PROPOSAL_APPEND_GT": False}), []
    head.box_pooler.register_forward_pre_hook(lambda _, given: seen.append(len(given[1][0])))
    head.box_predictor[0].bbox_pred.bias.data[0] = 20  # Two widths to the right.
    targets = make.targets([[0, 0, 10, 30]], ignored=[[95, 0, 130, 128]])
    make.run_head(head, [targets], [make.proposals([[60, 20, 80, 70], [20, 20, 40, 70]])])
    assert seen == [2, 1, 1]


def test_retinanet_learns_nothing_inside_an_ignore_region():
    everything = [[-4000, -4000, 4000, 4000]]
    plain, ignoring = (
        make.run(retinanet(), make.batch([make.targets([], each)])) for each in ([], everything)
    )
    assert plain["loss_cls"] > 0 == ignoring["loss_cls"]


@pytest.mark.parametrize("file", ["Demo/cascade_small.yaml", "Demo/retinanet_small.yaml"])
def test_every_option_of_the_shared_piece_acts_under_autocast_and_boxes_cross_the_edge(file):
    torch.manual_seed(0)
    options = {"MODEL.ORCNN.HEAD_COMPACTNESS_WEIGHT": 1, "MODEL.ROI_HEADS.NMS_METHOD": "linear"}
    model = build_detector(make.config(options, file))
    inputs = make.batch([make.targets(CROWD), make.targets([])])
    with torch.autocast("cpu"):
        losses = make.run(model, inputs)
    for term in ("loss_rep_gt", "loss_rep_box", "loss_com"):
        assert max(loss for name, loss in losses.items() if name.startswith(term)) > 0
    with torch.no_grad():
        assert model.eval()(inputs)[0]["instances"].pred_boxes.tensor.min() < 0
