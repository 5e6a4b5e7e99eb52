import json

import numpy as np
import pytest

from reploss.datasets import Annotations, Detections
from reploss.errors import UserError
from reploss.metrics import Subset, compare, evaluate, format_table, get_protocol
from tests.datasets.samples import A, B, F
from tests.metrics.oracle import random_scene

TRUTH = Annotations.from_arrays([1, 2, 3], [0, 0], [A, B], visible_boxes=[A, B])


def found(ids, categories=None):
    return Detections(ids, [A] * len(ids), [0.5] * len(ids), categories)


@pytest.mark.parametrize(
    ("detections", "message"),
    [
        (found([1, 0, 2]), r"detection 2: the image id 0 .*off by one \(add 1"),
        (found([2, 4]), r"detection 2: the image id 4 .*off by one \(subtract 1"),
        (found([1, 1, 77]), "detection 3: the image id 77 .* from 1 to 3$"),
        (found(["x.png"]), "the image id 'x.png' is not in"),
        (found([1, 1], [1, 0]), r"from 0 or from 1.*It has 0, 1.*1 \(pedestrian\).*`dt_classes`"),
        (Detections([1], [(0.1, 0.2, 0.04, 0.2)], [0.9]), "shares of the image"),
        (found([1] * 100_001), "100,001 detections, past the limit"),
    ],
)
def test_detections_that_do_not_fit_the_annotations_are_refused(detections, message):
    with pytest.raises(UserError, match=message):
        evaluate(TRUTH, detections)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocol": "coco"}, "unknown protocol"),
        ({"subsets": ["tiny"]}, "no subset 'tiny'; choose from all, crowd"),
        ({"subsets": "reasonable"}, "lists of names"),
        ({"subsets": ["height=9:1"]}, "LOW:HIGH"),
        ({"subsets": ["width=1:9"]}, "LOW:HIGH"),
        ({"subsets": ["visibility=65:100"]}, "from 0 to 1"),
        ({"iou": 50}, "at most 1"),
        ({"iou": float("nan")}, "at most 1"),
        ({"classes": ["dog"]}, "no class 'dog'"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        evaluate(TRUTH, found([1]), **options)


def test_bounds_may_be_written_out():
    text = "height=50:,visibility=:0.65"
    assert get_protocol("caltech").subset(text) == Subset(text, (50, np.inf), (0, 0.65))


def test_a_subset_without_targets_has_a_reason_and_no_number():
    evaluation = evaluate(TRUTH, found([1]), "citypersons", ["Reasonable", "heavy"])
    subsets = json.loads(json.dumps(evaluation.to_dict(), allow_nan=False))["subsets"]
    assert subsets["reasonable"] == {
        "mr": pytest.approx(50),
        "targets": 2,
        "height": [50, None],
        "visibility": [0.65, None],
    }
    assert (subsets["heavy"]["mr"], subsets["heavy"]["reason"]) == (None, "no annotation is a target")
    assert format_table(evaluation).splitlines()[3].split() == ["reasonable", "50+", "0.65+", "2", "50.00"]


def test_the_order_of_images_in_the_detections_does_not_matter():
    annotations, detections = random_scene(3, images=20)
    order = np.argsort(-detections.image_ids, kind="stable")
    reordered = detections.take(order)
    assert evaluate(annotations, reordered).to_dict() == evaluate(annotations, detections).to_dict()


def test_a_threshold_never_parts_equal_scores():
    detections = Detections([1] * 4, [A, F, B, F], [0.9, 0.8, 0.5, 0.5])
    curve = evaluate(TRUTH, detections).subsets["reasonable"].curve
    assert [curve.threshold_for(fppi) for fppi in (0, 0.34, 0.67)] == [0.9, 0.8, 0.5]
    assert [curve.miss_rate_at(fppi) for fppi in (0, 0.34)] == [50, 0]


def test_the_table_says_when_there_were_no_detections():
    assert "no detections" in format_table(evaluate(TRUTH, found([])))
    assert "no detections" not in format_table(evaluate(TRUTH, found([1])))


def test_corners_are_refused_but_large_objects_are_not():
    annotations = Annotations.from_arrays([1], [0], [A], image_sizes=(1000, 500))
    corners = [(x, 100, x + 40, 200) for x in range(0, 960, 40)]
    with pytest.raises(UserError, match=r"x1, y1, x2, y2"):
        evaluate(annotations, Detections([1] * 24, corners, [0.5] * 24))
    large = [(x, 100, 900, 400) for x in range(24)]
    assert evaluate(annotations, Detections([1] * 24, large, [0.5] * 24), "voc").subsets["all"].ap == 0


@pytest.mark.parametrize(("score", "has_ji"), [(1.0, True), (90.0, False), (-2.0, False)])
def test_logits_and_percentages_get_no_ji(score, has_ji):
    annotations = Annotations.from_arrays([1], [0], [A], image_sizes=(1000, 500))
    usual, other = (
        evaluate(annotations, Detections([1], [A], [each]), "crowdhuman") for each in (0.5, score)
    )
    scores = other.to_dict()["subsets"]["all"]
    assert scores["mr"] == usual.subsets["all"].mr
    assert scores.get("ji") == (usual.subsets["all"].ji if has_ji else None) and ("ji" in scores) == has_ji
    assert ("JI is left out" not in format_table(other)) == has_ji
    for pair in ((usual, other), (other, usual)):
        assert ("ji" in compare(*pair, resamples=20).to_dict()["subsets"]["all"]) == has_ji
