import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms, box_convert

from reploss.datasets import Annotations, Detections, read_citypersons
from reploss.metrics import diagnose, evaluate, nms_shares, overlap_shares

PAIR = [(0, 0, 40, 100), (25, 0, 40, 100)]
BEHIND_A_CAR, ALONE, BY_A_RIDER, RIDER = [(x, 0, 40, 100) for x in (200, 400, 600, 625)]
BOXES = [*PAIR, BEHIND_A_CAR, ALONE, BY_A_RIDER, RIDER]
DETECTIONS = [
    (PAIR[0], 0.9),
    ((900, 0, 40, 100), 0.8),  # background
    ((400, 60, 40, 100), 0.7),  # localisation: a loose box
    ((0, 0, 40, 100), 0.6),  # crowd: a duplicate that touches both of the pair
    ((435, 0, 40, 100), 0.5),  # background: IoU 0.07
    (ALONE, 0.4),
    ((950, 0, 40, 100), 0.3),
    (BEHIND_A_CAR, 0.2),
]


def hand_built(fppi, visibility=(1, 0.7, 0.89, 0.9, 0.7, 1)):
    annotations = Annotations.from_arrays(
        range(10), [0] * 6, BOXES, ignore=[0] * 5 + [1], visibility=visibility
    )
    evaluation = evaluate(
        annotations, Detections([0] * 8, *zip(*DETECTIONS, strict=True)), "citypersons", ["height=50:"]
    )
    return diagnose(evaluation.subsets["height=50:"].matches[0], evaluation.protocol, fppi).to_dict()


def test_categories_of_a_hand_built_scene():
    assert hand_built(fppi=0.4) == {
        "score_threshold": 0.4,
        "fppi": 0.4,
        "miss_rate": 60,
        "targets": {"total": 5, "crowd-occluded": 2, "otherwise occluded": 1, "bare": 2},
        "misses": {"total": 3, "crowd-occluded": 2, "otherwise occluded": 1, "bare": 0},
        "false_positives": {"total": 4, "background": 2, "localisation": 1, "crowd": 1},
    }


def test_without_visibility_targets_are_split_by_overlap_alone():
    assert hand_built(fppi=0, visibility=None)["misses"] == {"total": 4, "in a crowd": 2, "alone": 2}


@pytest.mark.parametrize("gt", ["annotations/anno_val.mat", "val_gt.json"])
def test_the_papers_overlap_statistics(real_data, gt):
    shares = overlap_shares(read_citypersons(real_data / "citypersons" / gt))
    assert [round(share, 1) for share in shares] == [48.8, 26.4]


def test_nms_shares_equal_torchvisions_nms_on_the_true_boxes():
    generator = np.random.default_rng(0)
    annotations = Annotations.from_arrays(
        range(5),
        generator.integers(5, size=600),
        generator.uniform((0, 0, 30, 80), (100, 30, 50, 120), (600, 4)),
        ignore=generator.random(600) < 0.2,
        visibility=generator.random(600),
        classes=generator.integers(2, size=600),
        class_names=["person", "dog"],
    )
    people = annotations.take(~annotations.ignore)
    corners = box_convert(torch.tensor(people.boxes), "xywh", "xyxy")
    scores, groups = torch.tensor(people.visibility), torch.tensor(2 * people.image_index + people.classes)
    for threshold, share in nms_shares(annotations).items():
        kept = batched_nms(corners, scores, groups, threshold)
        assert 0 < share == pytest.approx(100 - 100 * len(kept) / len(corners))
    assert nms_shares(annotations.take(annotations.ignore), [0.5]) == {0.5: 0}
