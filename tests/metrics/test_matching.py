from dataclasses import replace

import numpy as np
import pytest

from reploss.datasets import Annotations, Detections
from reploss.errors import UserError
from reploss.metrics import PROTOCOLS, Subset, evaluate, overlaps
from reploss.metrics.matching import LEFT_OUT
from tests.datasets.samples import A, B, F
from tests.metrics import oracle

SUBSETS = [
    Subset("any"),
    Subset("bounded", (50, 75), (0.65, 1)),
    Subset("occluded", (50, np.inf), (0.2, 0.65)),
]


def counted(matches):
    return matches.outcome[matches.outcome != LEFT_OUT].tolist()


@pytest.mark.parametrize("protocol", ["citypersons", "caltech", "caltech_new", "crowdhuman"])
@pytest.mark.parametrize("iou", [0.25, 0.5, 0.75])
def test_pedestrian_protocols_equal_a_plain_loop(protocol, iou):
    hits = 0
    for seed in range(40):
        annotations, detections = oracle.random_scene(seed, images=1 + seed % 12)
        results = evaluate(annotations, detections, protocol, SUBSETS, iou=iou).subsets
        for subset, result in zip(SUBSETS, results.values(), strict=True):
            rows, targets = oracle.outcomes(annotations, detections, protocol, subset, iou)
            assert result.targets == targets
            if targets:
                curve = oracle.points(rows, targets, annotations.num_images)
                assert counted(result.matches[0]) == rows
                assert result.mr == pytest.approx(oracle.miss_rate(curve, protocol), abs=1e-10)
                if protocol == "crowdhuman":
                    assert result.ap == pytest.approx(oracle.trapezoid_ap(curve), abs=1e-10)
                hits += sum(row >= 0 for row in rows)
    assert hits > 20


@pytest.mark.parametrize("eleven_point", [True, False])
def test_voc_equals_a_plain_loop(eleven_point):
    rules = replace(PROTOCOLS["voc"], eleven_point_ap=eleven_point)
    for seed in range(60):
        annotations, detections = oracle.random_scene(seed, classes=2, most_detections=25)
        expected = []
        for index in range(2):
            rows, targets = oracle.outcomes(annotations, detections, "voc", SUBSETS[0], 0.5, index)
            expected.append(oracle.voc_ap(oracle.points(rows, targets, 6), eleven_point) if targets else None)
        result = evaluate(annotations, detections, rules).subsets["all"]
        assert list(result.class_ap.values()) == pytest.approx(expected, abs=1e-10)
        assert result.ap == pytest.approx(np.mean([ap for ap in expected if ap is not None]))


def test_jaccard_equals_trying_every_matching():
    for seed in range(40):
        annotations, detections = oracle.random_scene(seed, most_boxes=8, most_detections=9)
        # Equally good matchings may leave different boxes out, so break the ties.
        rng = np.random.default_rng(seed)
        annotations = replace(annotations, boxes=annotations.boxes + rng.random(annotations.boxes.shape))
        detections.boxes += rng.random(detections.boxes.shape)
        expected = oracle.jaccard(annotations, detections, SUBSETS[0])
        assert evaluate(annotations, detections, "crowdhuman").subsets["all"].ji == pytest.approx(
            expected, abs=1e-10
        )


@pytest.mark.parametrize(
    ("found", "citypersons", "crowdhuman"),
    [
        ([F, A], 68.0395, 73.4867),
        ([A, B], 0, 0),
        ([A], 50, 50),
        ([(100, 100, 20, 100)], 50, 100),
        ([], 100, 100),
    ],
)
def test_small_cases(found, citypersons, crowdhuman):
    annotations = Annotations.from_arrays(
        range(10), [0, 0], [A, B], visible_boxes=[A, B], image_sizes=(2048, 1024)
    )
    detections = Detections([0] * len(found), found, [0.9, 0.8][: len(found)])
    for protocol, expected in (("citypersons", citypersons), ("crowdhuman", crowdhuman)):
        assert evaluate(annotations, detections, protocol).subsets["all"].mr == pytest.approx(
            expected, abs=1e-4
        )


@pytest.mark.parametrize(("protocol", "hits"), [("citypersons", 0), ("caltech", 1)])
def test_only_citypersons_caps_an_image_and_does_so_before_the_height_filter(protocol, hits):
    annotations = Annotations.from_arrays([1], [0], [A], visible_boxes=[A])
    detections = Detections([1] * 1001, [A] + [(0, 0, 4, 10)] * 1000, [0.1] + [0.9] * 1000)
    assert evaluate(annotations, detections, protocol).subsets["reasonable"].curve.is_hit.sum() == hits


def test_a_pile_of_identical_boxes_is_matched_in_order():
    annotations = Annotations.from_arrays([1], [0] * 300, [A] * 300)
    result = evaluate(annotations, Detections([1] * 301, [A] * 301, [1] * 301), subsets=SUBSETS[:1])
    assert counted(result.subsets["any"].matches[0]) == [*range(299, -1, -1), -1]


def test_overlaps_do_not_depend_on_the_batch_size(monkeypatch):
    scene = oracle.random_scene(0, images=30)
    whole = evaluate(*scene).to_dict()
    monkeypatch.setattr(overlaps, "_PAIRS_AT_ONCE", 3)
    assert evaluate(*scene).to_dict() == whole


@pytest.mark.parametrize(("count", "message"), [(30_000, "900,000,000 pairs"), (6000, "limit of 5,000,000")])
def test_too_many_overlapping_boxes_are_refused(count, message):
    annotations = Annotations.from_arrays([1], [0] * count, [A] * count)
    with pytest.raises(UserError, match=message):
        evaluate(annotations, Detections([1] * count, [A] * count, [1] * count), check=False)
