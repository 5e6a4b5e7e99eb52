import numpy as np
import pytest
import scipy.io

from reploss.datasets import read_annotations, read_caltech, read_caltech_new, read_detections
from reploss.errors import UserError
from reploss.metrics import evaluate, select_targets
from tests.datasets.samples import A, B, unpacked, write, write_vbb

UNOCCLUDED = (0, 0, 0, 0)


@pytest.fixture(scope="module")
def caltech(real_data):
    return read_caltech(unpacked(real_data / "caltech/annotations.tar.xz"))


@pytest.mark.parametrize(
    ("subset", "name"), [("reasonable", "Reasonable"), ("all", "All"), ("heavy", "Occ=heavy")]
)
def test_truth_equals_the_toolboxs_box_for_box(real_data, caltech, subset, name):
    frames = scipy.io.loadmat(real_data / f"caltech/toolbox_truth/gt-{name}.mat")["gt"][0]
    targets = select_targets(caltech, "caltech", subset)
    x, y, w, h = caltech.boxes.T
    width = np.where(targets, 0.41 * h, w)
    assert [rows.stop - rows.start for rows in caltech.box_slices()] == [len(frame) for frame in frames]
    ours = np.column_stack([x + (w - width) / 2, y, width, h, ~targets])
    np.testing.assert_allclose(ours, np.concatenate(list(frames)), rtol=0, atol=1e-12)


@pytest.mark.parametrize("compress", [True, False])
def test_splits_pick_their_sets_frames_and_labels(tmp_path, compress):
    objects = [(1, A, UNOCCLUDED), (2, B, (300, 100, 40, 25)), (3, A, UNOCCLUDED), (4, B, UNOCCLUDED)]
    for name in ("set00/V000.vbb", "set01/V000.vbb", "SET06/v001.VBB"):
        labels = ["person", "Person", "person-fa", "people"]
        write_vbb(tmp_path / "annotations" / name, [[]] * 29 + [objects] + [[]] * 31, labels, compress)
    test = read_caltech(tmp_path)
    assert test.file_names == ["set06/V001/I00029.jpg", "set06/V001/I00059.jpg"]
    assert test.ignore.tolist() == [False, False, True]
    assert test.visibility.tolist() == [np.inf, 0.25, np.inf]
    assert test.visible_boxes[0].tolist() == list(A)
    assert read_caltech(tmp_path, "train10x").file_names[:2] == [
        "set00/V000/I00002.jpg",
        "set00/V000/I00005.jpg",
    ]
    sizes = {"train": 4, "train10x": 40, "eth": 122, "inria_train": 61, "inria_test": 61}
    assert {split: read_caltech(tmp_path, split).num_images for split in sizes} == sizes
    assert read_annotations(tmp_path, "inria").file_names[0] == "set01/V000/I00000.png"


@pytest.mark.parametrize("number", [0, 2, 1.5, np.inf])
def test_an_object_without_a_label_is_refused(tmp_path, number):
    write_vbb(tmp_path / "set00/V000.vbb", [[], [(number, A, UNOCCLUDED)]], ["person"])
    with pytest.raises(UserError, match=r"V000\.vbb: .*frame 1 has the object .* no label"):
        read_caltech(tmp_path, "eth")


def test_a_lone_zero_stands_for_no_visible_box(tmp_path):
    write_vbb(tmp_path / "set00/V000.vbb", [[(1, A, 0)]], ["person"])
    assert read_caltech(tmp_path, "eth").visibility.tolist() == [np.inf]


def test_eth_has_no_edge_rule(tmp_path):
    write_vbb(tmp_path / "set00/V000.vbb", [[(1, (0, 0, 40, 100), UNOCCLUDED)]], ["person"])
    annotations = read_annotations(tmp_path, "eth")
    assert select_targets(annotations, "eth", "reasonable").tolist() == [True]
    assert select_targets(annotations, "caltech", "reasonable").tolist() == [False]


def test_new_annotations_follow_the_scripts_rules(tmp_path):
    rows = [
        "person 10.5 20.4 40 100 0 10 20 4 10 0 0",
        "person 10 20 40 100 1 0 0 0 0 0 0",
        "person 10 20 40 100 1 10 20 40 100 0 0",
        "PERSON,10,20,40,100,1,10,20,40,50,1,0",
        "ignore\t10 20 40 100 0 0 0 0 0 0 0",
        "person-fa 10 20 40 100 0 0 0 0 0 0 0",
    ]
    write(tmp_path / "set06_V000_I00059.txt", "\ufeff% bbGt version=3\r\n\r\n" + "\r\n".join(rows))
    for empty in ("set06_V000_I00029.jpg.txt", "set06_V000_I00002.txt", "set00_V000_I00029.txt"):
        write(tmp_path / empty, "% bbGt version=3\n")
    annotations = read_caltech_new(tmp_path)
    assert annotations.file_names == ["set06/V000/I00029.jpg", "set06/V000/I00059.jpg"]
    assert annotations.boxes[0].tolist() == [11, 20, 40, 100]
    assert annotations.visibility.tolist() == [1, 1, 0, 0.5, 1]
    assert annotations.ignore.tolist() == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: expected '% bbGt"),
        ("% bbGt version=3\nperson 10 20 40 100 0 0 0 0 0", "line 2: 10 values, expected 12"),
        ("% bbGt version=3\nperson 10 20 x 100 0 0 0 0 0 0 0", "line 2: .*'x'"),
        ("% bbGt version=3\nperson 10 20 40 100 0 0 0 0 0 0 30", "line 2: rotated"),
        ("% bbGt version=3\nperson 10 20 nan 100 0 0 0 0 0 0 0", "line 2: .*not finite"),
        ("% bbGt version=3\nperson 10 20 -4 100 0 0 0 0 0 0 0", "line 2: .*negative"),
    ],
)
def test_bad_new_annotations_are_refused(tmp_path, text, message):
    write(tmp_path / "set06_V000_I00029.txt", text)
    with pytest.raises(UserError, match=rf"I00029\.txt: {message}"):
        read_caltech_new(tmp_path)


@pytest.fixture
def two_videos(tmp_path):
    for video in ("V000", "V001"):
        write_vbb(tmp_path / f"gt/set06/{video}.vbb", [[(1, A, UNOCCLUDED)]] * 40, ["person"])
    return read_caltech(tmp_path / "gt")


def test_results_keep_only_scored_frames_and_may_be_empty(tmp_path, two_videos):
    write(tmp_path / "dt/set06/V000.txt", "")
    write(tmp_path / "dt/set06/V001.txt", "29,1,1,40,100,9\n30,100,100,40,100,-2.5\n")
    detections = read_detections(tmp_path / "dt", two_videos)
    assert (detections.image_ids.tolist(), detections.scores.tolist()) == ([2], [-2.5])
    assert evaluate(two_videos, detections, "caltech").subsets["reasonable"].mr == pytest.approx(50)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"V000": "30 1 1 4 9 1"}, r"set06/V001\.txt is missing"),
        ({"V000": "29 1 1 4 9 1", "V001": ""}, "off by one"),
        ({"V000": "0 1 1 4 9 1", "V001": ""}, r"V000\.txt: line 1: .*frames count from 1"),
        ({"V000": "30 1 1 4 9 1\n900 1 1 4 9 1", "V001": ""}, r"V000\.txt: line 2: .*no frame 900"),
        ({"V000": "", "V001": "", "V002": ""}, r"V002\.txt: .*no annotations for this video"),
    ],
)
def test_results_that_do_not_fit_are_refused(tmp_path, two_videos, files, message):
    for name, text in files.items():
        write(tmp_path / f"dt/set06/{name}.txt", text)
    with pytest.raises(UserError, match=message):
        evaluate(two_videos, read_detections(tmp_path / "dt", two_videos))


def test_the_wrong_folder_or_one_video_is_refused(tmp_path, two_videos):
    file = write(tmp_path / "dt/set06/V000.txt", "1 1 1 4 9 1")
    with pytest.raises(UserError, match="one video's results"):
        read_detections(file, two_videos)
    with pytest.raises(UserError, match="looks like Caltech's results"):
        read_annotations(tmp_path / "dt", "caltech")
    assert read_annotations(tmp_path / "gt", "caltech_new").format == "caltech"
