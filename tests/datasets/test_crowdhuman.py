import pytest
from PIL import Image

from reploss.datasets import Detections, read_crowdhuman, read_detections, with_image_sizes
from reploss.errors import UserError
from reploss.metrics import evaluate
from tests.datasets.samples import A, odgt, write

# Half of this person is outside a 200 px wide image.
TRUTH = odgt(
    {"ID": "1,a", "gtboxes": [{"tag": "Person", "fbox": [150, 0, 120, 100]}]}, {"ID": "2,b", "gtboxes": []}
)
FOUND = {"ID": "1,a", "width": 200, "height": 100, "dtboxes": [{"box": [150, 0, 50, 100], "score": 0.9}]}
NOTHING = {**FOUND, "ID": "2,b", "dtboxes": []}


def test_a_real_record(real_data):
    annotations = read_crowdhuman(real_data / "crowdhuman/one_record.odgt")
    assert annotations.file_names == ["283554,35288000868e92d4.jpg"]
    assert annotations.ignore.tolist() == [False] * 6 + [True]
    assert annotations.visible_boxes[0].tolist() == [1355, 323, 381, 1033]


@pytest.mark.parametrize("newline", ["\r\n\r\n", "\r"])
def test_boxes_are_clipped_by_the_size_that_detections_bring(tmp_path, newline):
    annotations = read_crowdhuman(write(tmp_path / "gt.odgt", TRUTH))
    saved = "\ufeff" + odgt(NOTHING, FOUND).replace("\n", newline)
    detections = read_detections(write(tmp_path / "dt.ODGT", saved), annotations)
    assert evaluate(annotations, detections, "crowdhuman").subsets["all"].mr == 0


def test_other_detections_need_the_images(tmp_path):
    annotations = read_crowdhuman(write(tmp_path / "gt.odgt", TRUTH))
    detections = Detections(["1,a"], [[150, 0, 50, 100]], [0.9])
    with pytest.raises(UserError, match="size of '1,a' is unknown"):
        evaluate(annotations, detections, "crowdhuman")
    Image.new("RGB", (200, 100)).save(tmp_path / "1,a.jpg")
    assert evaluate(with_image_sizes(annotations, tmp_path), detections, "crowdhuman").subsets["all"].mr == 0


def test_an_empty_list_misses_everyone(tmp_path):
    annotations = read_crowdhuman(write(tmp_path / "gt.odgt", TRUTH))
    scores = evaluate(
        annotations, read_detections(write(tmp_path / "dt.odgt", "[]"), annotations), "crowdhuman"
    )
    assert (scores.subsets["all"].mr, scores.subsets["all"].ap, scores.subsets["all"].ji) == (100, 0, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (odgt(FOUND), "no line for the image '2,b'"),
        (odgt(NOTHING, FOUND)[:-9], "line 2: .*truncated"),
        (odgt(FOUND, NOTHING, FOUND), "line 3: a second line"),
        (TRUTH, "looks like CrowdHuman's annotations"),
        (
            odgt(NOTHING, {**FOUND, "dtboxes": [{"box": b, "score": 1} for b in (A, (1, 1, -2, 2))]}),
            "line 2, box 2",
        ),
    ],
)
def test_bad_detections_are_refused(tmp_path, text, message):
    annotations = read_crowdhuman(write(tmp_path / "gt.odgt", TRUTH))
    with pytest.raises(UserError, match=rf"dt\.odgt: {message}"):
        evaluate(annotations, read_detections(write(tmp_path / "dt.odgt", text), annotations))
