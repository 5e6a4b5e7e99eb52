import pytest
import torch
from detectron2.structures import Instances
from torch.nn import functional as F
from torch.testing import assert_close

from reploss.modeling.suppression import Suppression
from tests.modeling import builders as make
from tests.modeling.builders import CROWD

VISIBLE = {"MODEL.ROI_HEADS.VISIBLE_NMS": True}


def test_the_loss_is_half_the_box_loss_on_the_visible_boxes_that_there_are():
    head, targets = make.head(VISIBLE), make.targets(CROWD)
    targets.gt_visible_boxes[0] = torch.nan
    targets.gt_visible_boxes[1, 2:] = targets.gt_visible_boxes[1, :2]
    rois, losses = make.run_head(head, [targets, make.targets([])])
    pooled = head.box_pooler([make.features(2)["p3"]], [each.proposal_boxes for each in rois])
    counted = (rois[0].gt_classes == 0) & (rois[0].gt_index > 1)
    deltas = head.visible_boxes(head.box_head(pooled))[: len(rois[0])][counted]
    chosen = rois[0][counted]
    wanted = head.box_predictor.box2box_transform.get_deltas(
        chosen.proposal_boxes.tensor, chosen.gt_visible_boxes
    )
    assert_close(
        losses["loss_visible_box"],
        F.smooth_l1_loss(deltas, wanted, beta=0.25, reduction="sum") / 2 / len(pooled),
    )
    assert all(each.isfinite().all() for each in make.gradients(head, losses).values())


@pytest.mark.parametrize("method", ["hard", "linear"])
def test_nms_keeps_two_people_who_show_different_parts_and_returns_their_full_boxes(method):
    full = [[0, 0, 40, 100], [4, 0, 44, 100]]
    found = Instances(
        make.SIZE,
        pred_boxes=make.boxes(full),
        scores=torch.tensor([0.9, 0.8]),
        pred_classes=torch.zeros(2).long(),
    )
    suppress = Suppression(method, min_score=0.5)
    assert len(suppress(found)) == 1
    found.visible_boxes = torch.tensor([[0.0, 0, 40, 100], [30, 0, 44, 30]])
    assert suppress(found).pred_boxes.tensor.tolist() == full


def test_the_heads_nms_compares_the_boxes_of_the_new_layer():
    head = make.head(VISIBLE).eval()

    def detections(growth):
        head.visible_boxes.bbox_pred.weight.data.zero_()
        head.visible_boxes.bbox_pred.bias.data = torch.tensor([0.0, 0, growth, growth])
        return len(make.run_head(head, [make.targets(CROWD)])[0][0])

    assert detections(-20) > detections(0) > detections(20)


def test_a_shut_gate_leaves_the_plain_head_and_learns_to_open():
    plain, gated = make.head(), make.head({"MODEL.ORCNN.PART_POOLING": True, "MODEL.ORCNN.PART_GATE": True})
    gated.load_state_dict(plain.state_dict(), strict=False)
    expected, losses = (make.run_head(head, [make.targets(CROWD)])[1] for head in (plain, gated))
    assert losses.pop("loss_occ") > 0
    assert_close(losses, expected)
    assert make.gradients(gated, losses)["part_pooling.gate"].abs().sum(dim=1).all()
