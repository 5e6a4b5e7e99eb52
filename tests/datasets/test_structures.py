import numpy as np
import pytest

from reploss.datasets import Annotations, Detections
from reploss.datasets.images import find_images
from reploss.errors import UserError
from tests.datasets.samples import A, B, F, write


def test_boxes_are_grouped_by_image_in_their_order():
    annotations = Annotations.from_arrays(["a", "b", "c"], [2, 0, 2], [A, B, F], ignore=[0, 0, 1])
    by_image = [annotations.boxes[rows].tolist() for rows in annotations.box_slices()]
    assert by_image == [[list(B)], [], [list(A), list(F)]]
    last = annotations.take_images([2])
    assert (last.image_ids, last.image_index.tolist(), last.ignore.tolist()) == (["c"], [0, 0], [False, True])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Detections([1], [[1, 2, 3]], [1]), r"boxes must have shape \[N, 4\]"),
        (lambda: Detections([1], [A], [1, 2]), r"scores must have shape \[1\]"),
        (lambda: Detections([1.5], [A], [1]), "detection 1: the image id 1.5 is not a whole number"),
        (lambda: Annotations.from_arrays([1], [1], [A]), r"image_index must lie in 0\.\.0"),
        (lambda: Annotations.from_arrays([1], [0] * 100_001, np.ones((100_001, 4))), "limit of 100,000"),
    ],
)
def test_wrong_arrays_are_refused(build, message):
    with pytest.raises(UserError, match=message):
        build()


def test_images_are_found_only_inside_the_folder(tmp_path):
    inside = write(tmp_path / "images/val/ulm/a.PNG", b"")
    outside = write(tmp_path / "private.png", b"")
    names = ["ulm/a.png", "bonn/a.png", "../private.png", str(outside)]
    annotations = Annotations.from_arrays(range(4), [], [], file_names=names)
    for folder in ("images", "images/val", "images/val/ulm"):
        assert find_images(annotations, tmp_path / folder) == {0: inside}


def test_visibility_in_percent_is_refused():
    with pytest.raises(UserError, match="not a percentage"):
        Annotations.from_arrays([1], [0, 0], [[1, 1, 40, 90]] * 2, visibility=[30, 90])
