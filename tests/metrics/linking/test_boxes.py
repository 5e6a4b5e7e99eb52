import numpy as np
import pytest
import torch

from reploss.datasets import Annotations, Detections, read_annotations, read_detections
from reploss.errors import UserError
from reploss.metrics import evaluate
from tests.datasets.street import PEOPLE, centred, corners, is_perfect, lines, results, scored, shares, truth

FORMS = {"xyxy": corners, "cxcywh": centred}
IMAGES, _, BOXES, SCORES = map(list, zip(*PEOPLE, strict=True))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rows", [PEOPLE, PEOPLE[:1]])
def test_another_form_is_refused_until_it_is_named(tmp_path, form, rows):
    with pytest.raises(UserError, match=f'far better .*`box_format="{form}"`'):
        scored(tmp_path, truth(), results(rows=rows, form=FORMS[form]))
    assert is_perfect(scored(tmp_path, truth(), results(form=FORMS[form]), box_format=form))


def test_a_stated_form_is_believed_with_a_note(tmp_path):
    evaluation = scored(tmp_path, truth(), results(form=corners), box_format="xywh")
    assert evaluation.subsets["all"].mr == 100 and "far better as corners" in evaluation.reading.notes[0]


@pytest.mark.parametrize(
    ("form", "scale", "message"), [(list, 1, "a score and then left"), (corners, 100, "voc")]
)
def test_a_score_before_the_box_is_refused(tmp_path, form, scale, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, truth(), lines((at + 1, scale * score, *form(box)) for at, _, box, score in PEOPLE))


@pytest.mark.parametrize(
    ("in_truth", "in_results", "message"),
    [
        (shares, list, "gt: .*shares"),
        (shares, shares, "gt: .*shares"),
        (list, shares, "dt: .*shares"),
        (corners, corners, "gt: .*corners"),
        (corners, list, "gt: .*corners"),
        (centred, list, "far better as"),
        (list, lambda box: [corners(box)[at] for at in (1, 0, 3, 2)], "y1, x1, y2, x2"),
    ],
)
def test_either_side_in_another_form_is_refused(tmp_path, in_truth, in_results, message):
    with pytest.raises(UserError, match=message):
        scored(tmp_path, truth(form=in_truth), results(form=in_results))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_tensors_of_any_float_type_in_any_form(form, dtype):
    boxes = torch.tensor(list(map(FORMS[form], BOXES)), dtype=dtype, requires_grad=True)
    annotations = Annotations.from_arrays(
        torch.arange(12), torch.tensor(IMAGES), boxes, box_format=form, visible_boxes=boxes
    )
    detections = Detections(
        torch.tensor(IMAGES), list(boxes), torch.tensor(SCORES, dtype=dtype), box_format=form
    )
    assert is_perfect(evaluate(annotations, detections))
    assert np.abs(annotations.boxes - BOXES).max() <= 2 and (annotations.visibility == 1).all()


def test_corners_on_both_sides_are_refused_in_pythons_words():
    with pytest.raises(UserError, match=r"corners.*`box_format`"):
        Annotations.from_arrays(range(12), IMAGES, list(map(corners, BOXES)))


def test_portraits_are_not_taken_for_corners():
    rng = np.random.default_rng(0)
    for count in (8, 20, 200) * 20:
        boxes = np.hstack([rng.uniform(0, 80, (count, 2)), rng.uniform(150, 400, (count, 2))])
        annotations = Annotations.from_arrays(range(count), range(count), boxes)
        assert evaluate(annotations, Detections(range(count), boxes, np.ones(count))).subsets["all"].mr == 0


@pytest.mark.parametrize("noise", [0.1, 0.3, 1])
def test_a_loose_detector_is_scored(real_data, noise):
    annotations = read_annotations(real_data / "citypersons/val_gt.json")
    found = read_detections(real_data / "citypersons/detections/csp.json")
    for seed in range(5):
        shifts = np.random.default_rng(seed).normal(0, noise, found.boxes.shape) * np.tile(
            found.boxes[:, 2:], 2
        )
        loose = Detections(found.image_ids, np.abs(found.boxes + shifts), found.scores)
        assert evaluate(annotations, loose, subsets=["reasonable"]).subsets["reasonable"].mr > 11.02


def test_real_corners_are_refused_without_image_sizes(real_data):
    for path in ("voc/VOC2007", "citypersons/val_gt.json", "mot/scenes", "crowdhuman/ten_images_coco.json"):
        boxes = read_annotations(real_data / path).boxes
        with pytest.raises(UserError, match="corners"):
            Annotations.from_arrays([1], [0] * len(boxes), list(map(corners, boxes)))


def test_shares_are_refused_in_any_format_of_truth(tmp_path):
    boxes = [{"tag": "person", "fbox": shares(box)} for box in BOXES]
    with pytest.raises(UserError, match=r"gt: .*shares"):
        scored(tmp_path, {"ID": 1, "gtboxes": boxes}, results())


@pytest.mark.parametrize(
    ("form", "looks"),
    [
        (lambda box: [box[1], box[0], box[3], box[2]], "y, x, h, w"),
        (lambda box: [box[0], box[1], box[3], box[2]], "x, y, h, w"),
        (lambda box: [box[0], box[0] + box[2], box[1], box[1] + box[3]], "x1, x2, y1, y2"),
    ],
)
def test_values_in_another_order_are_refused(tmp_path, form, looks):
    with pytest.raises(UserError, match=f"far better as {looks}"):
        scored(tmp_path, truth(), results(form=form))


def test_a_result_says_when_next_to_nothing_matches(tmp_path):
    evaluation = scored(tmp_path, truth(), results(form=lambda box: [value / 4 for value in box]))
    assert evaluation.subsets["all"].ap == 0
    assert evaluation.reading.notes[0].startswith("Only 0 of the 24 surest detections lie on an annotation")


@pytest.mark.parametrize("has_sizes", [True, False])
def test_portraits_of_many_sizes_are_no_corners(has_sizes):
    random = np.random.default_rng(0)
    sizes, extent = random.integers(200, 3000, (100, 1)) * (3, 4), random.uniform(0.55, 0.9, (100, 2))
    boxes = np.hstack([(1 - extent) / 2 * sizes, extent * sizes])
    annotations = Annotations.from_arrays(
        range(100), range(100), boxes, image_sizes=sizes if has_sizes else None
    )
    assert evaluate(annotations, Detections(range(100), boxes, np.ones(100))).subsets["all"].mr == 0
