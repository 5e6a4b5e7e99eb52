"""The generic protocol's APs against pycocotools."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from reploss.datasets import Annotations, Detections
from reploss.errors import UserError
from reploss.metrics import compare, evaluate, evaluate_files, select_targets
from tests.datasets.samples import A, unpacked, write
from tests.metrics.oracle import random_scene


def as_coco(annotations, detections, ignored):
    ids = annotations.image_ids
    rows = zip(annotations.image_index.tolist(), annotations.boxes.tolist(), ignored.tolist(), strict=True)
    gt = {
        "images": [{"id": image_id} for image_id in ids],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [
            {
                "id": at,
                "image_id": ids[image],
                "category_id": 1,
                "bbox": box,
                "area": 1,
                "iscrowd": int(crowd),
            }
            for at, (image, box, crowd) in enumerate(rows, 1)
        ],
    }
    rows = zip(
        detections.image_ids.tolist(), detections.boxes.tolist(), detections.scores.tolist(), strict=True
    )
    return gt, [
        {"image_id": image, "category_id": 1, "bbox": box, "score": score} for image, box, score in rows
    ]


def pycocotools_aps(gt, dt):
    """In percent, at each of the ten thresholds."""
    truth = COCO()
    truth.dataset = gt
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(dt), "bbox")
    scorer.params.maxDets, scorer.params.areaRng = [100_000], [[0, 1e10]]
    scorer.evaluate()
    scorer.accumulate()
    return 100 * scorer.eval["precision"].mean(axis=(1, 2, 3, 4))


@pytest.mark.parametrize(("iou", "position"), [(0.5, 0), (0.75, 5), (0.25, None)])
def test_aps_equal_pycocotools_with_ties_and_ignored_boxes(iou, position):
    for seed in range(15):
        annotations, detections = random_scene(seed, most_detections=120 if seed == 0 else 12)
        for result in evaluate(annotations, detections, subsets=["all", "crowd"], iou=iou).subsets.values():
            expected = pycocotools_aps(*as_coco(annotations, detections, ~result.matches[0].is_target))
            assert result.ap_coco == pytest.approx(expected.mean(), abs=1e-9)
            assert position is None or result.ap == pytest.approx(expected[position], abs=1e-9)


def test_visibility_adds_subsets_and_nothing_is_capped():
    plain = Annotations.from_arrays([1], [0], [A])
    found = Detections([1] * 1001, [A] + [(0, 0, 4, 10)] * 1000, [0.1] + [0.9] * 1000)
    evaluation = evaluate(plain, found)
    assert list(evaluation.subsets) == ["all", "crowd"] and evaluation.subsets["all"].curve.is_hit.sum() == 1
    assert "heavy" in evaluate(Annotations.from_arrays([1], [0], [A], visibility=[0.5]), found).subsets


def test_cocos_ap_gets_an_interval():
    annotations, detections = random_scene(1, images=40)
    pair = [
        evaluate(annotations, each, subsets=["all"])
        for each in (detections.take(detections.scores > 0.5), detections)
    ]
    change = compare(*pair, resamples=50).differences["all"]["ap_coco"]
    assert 0 < change.low < change.value < change.high < np.inf


def test_mot17_equals_its_conversion_and_pycocotools(real_data, tmp_path):
    folder = unpacked(real_data / "mot/mot17_labels_and_yolox.tar.xz")
    (evaluation,) = evaluate_files(folder / "MOT17", folder / "yolox", subsets=["all"])
    ours = evaluation.subsets["all"]
    assert (evaluation.protocol.name, evaluation.images, ours.targets) == ("generic", 5316, 112297)
    # pycocotools' figures on all seven sequences, which take it half a minute.
    assert (ours.ap, ours.ap_coco) == pytest.approx((93.488973, 68.685494), abs=1e-6)

    sequence, rows = folder / "MOT17/train/MOT17-09-FRCNN", folder / "yolox/MOT17-09-FRCNN.txt"
    labels, found = (np.loadtxt(path, delimiter=",") for path in (sequence / "gt/gt.txt", rows))
    labels = labels[np.isin(labels[:, 7], (1, 2, 6, 7, 8, 12))]
    annotations = Annotations.from_arrays(
        range(1, 526), labels[:, 0] - 1, labels[:, 2:6], ignore=labels[:, 6] == 0
    )
    gt, dt = as_coco(annotations, Detections(found[:, 0], found[:, 2:6], found[:, 6]), annotations.ignore)
    converted = evaluate_files(write(tmp_path / "gt.json", gt), write(tmp_path / "dt.json", dt))[0]
    for name, result in evaluate_files(sequence, rows, subsets=["all", "crowd"])[0].subsets.items():
        other = converted.subsets[name]
        assert (result.mr, result.ap, result.ap_coco) == pytest.approx(
            (other.mr, other.ap, other.ap_coco), abs=1e-6
        )
    expected, result = pycocotools_aps(gt, dt), converted.subsets["all"]
    assert (result.ap, result.ap_coco) == pytest.approx((expected[0], expected.mean()), abs=1e-6)


def test_people_of_unknown_visibility_count_only_when_that_is_asked_for():
    truth = Annotations.from_arrays(["a"], [0] * 3, [[0, 0, 20, 50]] * 3, visibility=[0.1, 0.5, np.nan])
    assert select_targets(truth, "generic", "visibility=0.25:,unknown=visible").tolist() == [
        False,
        True,
        True,
    ]
    assert select_targets(truth, "generic", "unknown=visible,visibility=:0.6").tolist() == [True, True, False]
    with pytest.raises(UserError, match="unknown=visible"):
        select_targets(truth, "generic", "visibility=0.25:")
