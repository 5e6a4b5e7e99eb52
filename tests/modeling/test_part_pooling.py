import math

import torch
from detectron2.modeling.poolers import ROIPooler
from torch.testing import assert_close

from reploss.modeling.part_pooling import UNLABELLED, PartPooling
from tests.modeling import builders as make

BOX = torch.tensor([[100.0, 200, 140, 300]])


def test_part_boxes():
    expected = [
        [106, 200, 134, 223],
        [100, 223, 120, 259],
        [120, 223, 140, 259],
        [106, 254, 134, 277],
        [106, 277, 134, 300],
    ]
    assert_close(PartPooling(4).part_boxes(BOX)[0], torch.tensor(expected).float())


def test_a_part_is_visible_when_more_than_half_lies_in_the_visible_box():
    cases = {
        (100, 200, 140, 300): [1, 1, 1, 1, 1],
        (100, 200, 140, 265): [1, 1, 1, 0, 0],
        (100, 200, 140, 266): [1, 1, 1, 1, 0],
        (100, 200, 119, 300): [0, 1, 0, 0, 0],
        (100, 200, 130, 300): [1, 1, 0, 1, 1],  # Exactly half of the right torso.
        (0, 0, 0, 0): [0, 0, 0, 0, 0],
        (math.nan,) * 4: [UNLABELLED] * 5,
    }
    labels = PartPooling(4).labels(BOX.expand(len(cases), 4), torch.tensor(list(cases)))
    assert labels.tolist() == list(cases.values())


def test_the_feature_is_the_whole_plus_visible_parts_from_the_wholes_level():
    torch.manual_seed(0)
    pooling, pooler = PartPooling(4), ROIPooler(7, (1 / 8, 1 / 16), 0, "ROIAlignV2")
    maps = [torch.randn(2, 4, 64, 64), torch.randn(2, 4, 32, 32)]
    # The large boxes belong to the coarse level, where their parts alone would not.
    large, small = [10, 10, 210, 400], [50, 60, 90, 160]
    combined, logits = pooling(pooler, maps, [make.boxes([large, small]), make.boxes([small, large])])

    for row, (image, box) in enumerate([(0, large), (0, small), (1, small), (1, large)]):
        whole, level = make.boxes([box]).tensor, int(box is large)
        rois = torch.cat([torch.full((6, 1), image), torch.cat([whole, pooling.part_boxes(whole)[0]])], dim=1)
        pooled = pooler.level_poolers[level](maps[level], rois)
        expected_logits = pooling.occlusion_unit(pooled[1:]).flatten(1)
        scores = expected_logits.softmax(dim=1)[:, 1]
        assert_close(logits[row], expected_logits)
        assert_close(
            combined[row], pooled[0] + sum(o * part for o, part in zip(scores, pooled[1:], strict=True))
        )


def test_the_loss_covers_only_positives_with_a_visible_box():
    rois = make.proposals(BOX.expand(3, 4))
    rois.gt_classes = torch.tensor([0, 0, 1])
    rois.gt_visible_boxes = torch.tensor([[100, 200, 140, 260], [math.nan] * 4, [100, 200, 140, 300]])
    empty_image = make.proposals(BOX)
    empty_image.gt_classes = torch.tensor([1])
    logits = torch.tensor([0.2, 0.8]).log().expand(4, 5, 2)
    loss = PartPooling(4).loss(logits, [rois, empty_image], background=1)
    assert_close(loss.item(), -(3 * math.log(0.8) + 2 * math.log(0.2)) / 4, rtol=1e-6, atol=0)


def test_the_box_head_gets_features_no_larger_than_without_parts():
    head, seen = make.head({"MODEL.ORCNN.PART_POOLING": True}), []
    head.part_pooling.occlusion_unit[-1].bias.data = torch.tensor([-20.0, 20.0])
    head.box_head.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs))
    ones = {"p3": torch.ones_like(make.features(1)["p3"])}
    make.run(head, None, ones, [make.proposals(make.CROWD)], [make.targets(make.CROWD)])
    assert_close(seen[0], torch.ones_like(seen[0]))
