import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from tests.modeling import builders as make
from tests.modeling.builders import CROWD, NO_REPULSION


@pytest.mark.parametrize("ohem", [False, True])
def test_only_non_positives_more_than_half_in_one_ignore_region_are_left_out(ohem):
    person, regions = [10, 10, 50, 110], [[0, 0, 100, 128], [120, 0, 140, 128], [140, 0, 160, 128]]
    kept = {
        "a positive in a region": [12, 10, 52, 110],
        "exactly half covered": [90, 20, 110, 60],
        "covered by two regions together": [125, 20, 155, 60],
        "outside": [165, 20, 185, 60],
    }
    left_out = [[60, 20, 80, 60], [89, 20, 109, 60]]
    (rois,), _ = make.run_head(
        make.head({"MODEL.ROI_HEADS.OHEM": ohem}),
        [make.targets([person], regions)],
        [make.proposals([*kept.values(), *left_out])],
    )
    assert sorted(rois.proposal_boxes.tensor.tolist()) == sorted([person, *kept.values()])


def test_ohem_trains_on_the_rois_of_highest_loss():
    head = make.head(
        NO_REPULSION | {"MODEL.ROI_HEADS.OHEM": True, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 30}
    )
    (rois,), losses = make.run_head(head, [make.targets(CROWD)])
    assert len(rois) == len(make.jittered(CROWD)) + len(CROWD) > 30

    pooled = head.box_pooler([make.features(1)["p3"]], [rois.proposal_boxes])
    logits, deltas = head.box_predictor(head.box_head(pooled))
    wanted = head.box_predictor.box2box_transform.get_deltas(rois.proposal_boxes.tensor, rois.gt_boxes.tensor)
    box = F.smooth_l1_loss(deltas, wanted, beta=0.25, reduction="none").sum(dim=1) * (rois.gt_classes == 0)
    each = F.cross_entropy(logits, rois.gt_classes, reduction="none") + box
    assert_close(sum(losses.values()), each.sort().values[-30:].mean())


def test_the_callers_targets_are_left_as_they_were():
    targets = make.targets(CROWD)
    make.run_head(make.head(), [targets])
    assert list(targets.get_fields()) == ["gt_boxes", "gt_classes", "gt_visible_boxes"]
    assert targets.gt_boxes.tensor.tolist() == CROWD


def test_bfloat16_features_do_not_round_the_rois():
    head, size = make.head().eval(), (64, 2048)
    maps = make.features(1, size)["p3"].bfloat16()
    rois = [make.proposals([[1501, 3, 1523, 57]], size)]
    with torch.no_grad():
        (exact,), _ = head(None, {"p3": maps.float()}, rois)
        with torch.autocast("cpu"):
            (mixed,), _ = head(None, {"p3": maps}, rois)
    assert_close(mixed.pred_boxes.tensor, exact.pred_boxes.tensor, rtol=0, atol=0.2)
