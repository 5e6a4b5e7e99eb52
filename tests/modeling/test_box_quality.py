"""Scores that follow the box's IoU, and the head's second look."""

import math

import pytest
import torch
from detectron2.structures import Instances
from torch.testing import assert_close

from reploss.modeling.iou_scores import iou_score_loss
from tests.modeling import builders as make


def test_a_score_is_trained_towards_the_regressed_boxs_iou():
    rois = Instances(
        make.SIZE,
        proposal_boxes=make.boxes([[0, 0, 10, 6], [0, 0, 10, 10], [5, 0, 15, 10], [0, 0, 10, 10]]),
        gt_boxes=make.boxes([[0, 0, 10, 10]] * 4),
        gt_classes=torch.tensor([0, 0, 0, 1]),
    )
    logits, deltas = torch.zeros(4, 2, requires_grad=True), torch.zeros(4, 4)
    deltas[2, 0] = -5  # This moves the third box onto its person.
    loss = iou_score_loss(make.head().box_predictor, (logits, deltas.requires_grad_()), [rois])
    loss.backward()
    assert loss.item() == pytest.approx(math.log(2))
    assert (0.5 - 4 * logits.grad[:, 0]).tolist() == pytest.approx([0.5, 1, 1, 0], abs=1e-6)
    assert deltas.grad is None


@pytest.mark.parametrize("classes", [1, 3])
def test_iou_scores_change_the_class_loss_alone(classes):
    targets, options = [make.targets(make.CROWD), make.targets([])], {"MODEL.ROI_HEADS.NUM_CLASSES": classes}
    plain, soft = (
        make.run_head(make.head(options | {"MODEL.ROI_HEADS.IOU_SCORES": on}), targets)[1]
        for on in (False, True)
    )
    assert plain.pop("loss_cls") != soft.pop("loss_cls") > 0
    assert_close(soft, plain)


@torch.no_grad()
def test_a_second_look_regresses_the_first_ones_boxes_and_averages_the_scores():
    once, twice = make.head().eval(), make.head({"MODEL.ROI_HEADS.SECOND_LOOK": True}).eval()
    features, proposals = make.features(1), [make.proposals(make.CROWD)]
    (first,) = once.candidates(features, proposals)
    (second,) = once.candidates(features, [make.proposals(first.pred_boxes.tensor)])
    (found,) = twice.candidates(features, proposals)
    assert not torch.allclose(first.pred_boxes.tensor, second.pred_boxes.tensor, atol=0.1)
    assert_close(found.pred_boxes.tensor, second.pred_boxes.tensor)
    assert_close(found.scores, (first.scores + second.scores) / 2)
    assert len(twice.candidates(features, [make.proposals([])])[0]) == 0
