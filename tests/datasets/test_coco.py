import json

import numpy as np
import pytest

from reploss.datasets import Detections, jsonfile, read_coco, read_coco_results, write_coco_results
from reploss.errors import UserError
from reploss.metrics import evaluate
from tests.datasets.samples import A, B, F, coco, result, write


def test_real_coco_style_annotations_score_without_visibility(real_data):
    annotations = read_coco(real_data / "crowdhuman/ten_images_coco.json")
    subsets = evaluate(
        annotations, Detections([], [], []), "citypersons", ["reasonable", "height=0:"]
    ).subsets
    assert subsets["reasonable"].mr is None
    assert "vis_bbox" in subsets["reasonable"].reason
    assert (subsets["height=0:"].targets, subsets["height=0:"].mr) == (261, 100)


@pytest.mark.parametrize(
    ("fields", "ignored", "height", "visibility"),
    [
        ({"iscrowd": True}, True, 100, 1),
        ({"ignore": 1}, True, 100, 1),
        ({"iscrowd": 1, "vis_ratio": 0.3, "height": 60}, False, 60, 0.3),
        ({"ignore": 1.0, "vis_ratio": 0.3}, True, 100, 0.3),
    ],
)
def test_the_evaluators_format_is_trusted(tmp_path, fields, ignored, height, visibility):
    annotations = read_coco(write(tmp_path / "gt.json", coco([A], **fields)))
    assert (annotations.ignore[0], annotations.heights[0], annotations.visibility[0]) == (
        ignored,
        height,
        visibility,
    )


def test_people_are_scored_among_other_classes(tmp_path):
    data = coco([A])
    data["categories"] += [{"id": 2, "name": "car"}, {"id": 3, "name": "mask"}]
    data["annotations"] += [
        {"image_id": 1, "category_id": 2, "bbox": B},
        {"image_id": 1, "category_id": 2, "bbox": B, "iscrowd": 1},
        {"image_id": 1, "category_id": 3, "bbox": F, "ignore": 1},
    ]
    annotations = read_coco(write(tmp_path / "gt.json", data))
    detections = Detections([1, 1, 1, 1], [F, B, B, A], [4, 3, 2, 1], [1, 1, 2, 1])
    # The mask excuses a detection; a crowd of cars does not, and the detected car plays no part.
    assert evaluate(annotations, detections).subsets["all"].curve.is_hit.tolist() == [False, True]
    assert evaluate(annotations, detections, "voc", classes=["Car"]).subsets["all"].ap == 100


def test_results_survive_a_round_trip(tmp_path):
    written = Detections(["é 1", "b"], [[0.1, 1 / 3, 2, 3], B], [1e-9, -4], [2, 7])
    write_coco_results(tmp_path / "new folder/dt.json", written)
    read = read_coco_results(tmp_path / "new folder/dt.json")
    for field in ("image_ids", "boxes", "scores", "category_ids"):
        np.testing.assert_array_equal(getattr(read, field), getattr(written, field))


@pytest.mark.parametrize("image_id", [1, 1.0, "1", "1.000000", "1.png"])
def test_an_image_id_may_be_spelled_in_several_ways(tmp_path, image_id):
    annotations = read_coco(write(tmp_path / "gt.json", "\ufeff" + json.dumps(coco([A]))))
    path = write(
        tmp_path / "dt.json", "\ufeff\r\n" + json.dumps([result(image_id=image_id, category_id=1.0)])
    )
    assert evaluate(annotations, read_coco_results(path)).subsets["reasonable"].mr == 0


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps([result(), result(score=float("nan"))]), "byte 1.*'NaN"),
        ([result(), result(score="nan")], "detection 2: the score is nan"),
        ([result(), result((1, 1, -2, 2))], "detection 2: .*negative"),
        ([result((1, 1, 2e7, 2))], "detection 1: .*past the limit"),
        ([result((1, 1, 2))], r"length 4.*\[0\]\.bbox"),
        ([{"image_id": 1, "bbox": A}], "have image_id, bbox, but no score"),
        ([result(), result(category_id=None)], "detection 2: no category_id"),
        ([result(category_id=10**400)], "detection 1: the category id"),
        (json.dumps([result()] * 3)[:-30], "truncated"),
        ("", "truncated"),
        ('[{"x":' + "[" * 200_000, "nested too deeply"),
        (coco(), "Expected `array`"),
        (json.dumps([result()]).encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_results_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"dt\.json: .*{message}"):
        read_coco_results(write(tmp_path / "dt.json", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (coco(image_id=99), "annotation 1: the image id 99 is not declared"),
        (coco(category_id=4), "annotation 1: the category id 4 is not declared"),
        (coco([A, (1, 1, 2, -2)]), "annotation 2: .*negative"),
        (coco([], images=0), "no images"),
        (coco() | {"images": [{"id": 1}, {"id": 1}]}, "the image 1 is listed more than once"),
        ([result()], "Expected `object`"),
    ],
)
def test_bad_annotations_are_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"gt\.json: .*{message}"):
        read_coco(write(tmp_path / "gt.json", content))


@pytest.mark.parametrize("name", ["a.jpg", 'a"},{"image_id": .jpg', "a}, {.jpg"])
def test_a_long_list_is_the_same_wherever_it_is_cut_into_pieces(tmp_path, monkeypatch, name):
    rows = [
        result(score=at, image_id=at) | {"file_name": name, "more": [{"image_id": 1}] * (at % 3)}
        for at in range(50)
    ]
    for piece in (20, 300, 10**6):
        monkeypatch.setattr(jsonfile, "_PIECE", piece)
        found = read_coco_results(write(tmp_path / "dt.json", rows))
        assert found.image_ids.tolist() == found.scores.tolist() == list(range(50))
        assert set(found.file_names) == {name} and (found.boxes == A).all()


@pytest.mark.parametrize("key", ["category", "class_id", "label"])
def test_the_truths_class_under_another_key_is_not_dropped(tmp_path, key):
    def annotations(*labels):
        rows = [{"image_id": 1, "bbox": box, key: label} for box, label in zip((A, B), labels, strict=True)]
        return write(tmp_path / "gt.json", coco() | {"annotations": rows})

    assert len(read_coco(annotations("person", "person")).boxes) == 2
    with pytest.raises(UserError, match=f"have a {key}, but no category_id"):
        read_coco(annotations("person", "car"))


@pytest.mark.parametrize(
    "box",
    [
        {"bbox": A, "cx": 120, "cy": 150},
        {"bbox_xyxy": [100, 100, 140, 200]},
        {"x0": 100, "y0": 100, "x1": 140, "y1": 200},
    ],
)
def test_a_box_beside_the_images_size(tmp_path, box):
    row = {"frame_index": 1, "score": 0.5, "width": 1024, "height": 512, **box}
    assert read_coco_results(write(tmp_path / "dt.json", [row])).boxes.tolist() == [list(A)]
