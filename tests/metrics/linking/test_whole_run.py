import numpy as np
import pytest

from reploss.datasets import Annotations, Detections, read_annotations, read_detections
from reploss.errors import UserError
from reploss.metrics import evaluate
from tests.datasets.samples import A, unpacked
from tests.datasets.street import scored, truth


@pytest.fixture(scope="module")
def csp(real_data):
    folder = real_data / "citypersons"
    return read_annotations(folder / "val_gt.json"), read_detections(folder / "detections/csp.json")


def reasonable(annotations, detections, **options):
    return evaluate(annotations, detections, subsets=["reasonable"], **options).subsets["reasonable"].mr


@pytest.mark.parametrize(
    "lost",
    [range(451, 501), range(1, 21), range(200, 232), range(11, 501), [*range(50, 90), *range(300, 340)]],
)
def test_a_run_that_lost_a_part_is_refused(csp, lost):
    annotations, found = csp
    with pytest.raises(UserError, match=r"images in a row.*`partial="):
        reasonable(annotations, found.take(~np.isin(found.image_ids, lost)))


def test_a_partial_run_is_scored_on_purpose(csp):
    annotations, found = csp
    cut = found.take(found.image_ids <= 450)
    assert reasonable(annotations, cut, partial="miss") == pytest.approx(21.75, abs=0.005)
    assert reasonable(annotations, cut, check=False) == reasonable(annotations, cut, partial="miss")
    skipping = evaluate(annotations, cut, partial="skip")
    assert skipping.subsets["reasonable"].mr == reasonable(annotations.take_images(range(450)), cut)
    assert skipping.images == 450 and "50 images that it lacks are not scored" in skipping.reading.notes[0]


def test_a_run_cut_in_the_order_of_file_names_is_refused():
    annotations = Annotations.from_arrays(
        range(300), range(300), [A] * 300, file_names=[f"f{i * 7 % 300:03d}.jpg" for i in range(300)]
    )
    reached = [i for i in range(300) if i * 7 % 300 < 250]
    with pytest.raises(UserError, match=r"from f250\.jpg to f299\.jpg"):
        evaluate(annotations, Detections(reached, [A] * 250, [1] * 250))


def test_weak_detectors_are_scored(csp):
    annotations, found = csp
    for floor in np.quantile(found.scores, [0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999, 1]):
        assert reasonable(annotations, found.take(found.scores >= floor)) > 11
    for seed in range(30):
        lucky = np.random.default_rng(seed).random(501) < 0.8**seed
        assert reasonable(annotations, found.take(lucky[found.image_ids])) > 11


def test_weak_detectors_are_scored_on_video(real_data):
    folder = unpacked(real_data / "mot/mot17_labels_and_yolox.tar.xz")
    annotations = read_annotations(folder / "MOT17")
    found = read_detections(folder / "yolox", annotations)
    weak = [found.scores >= floor for floor in (0.93, 0.95, 0.96, 0.97, 0.98)]
    for kept in (*weak, found.boxes[:, 3] > 150, found.boxes[:, 3] > 300):
        assert evaluate(annotations, found.take(kept), subsets=["all"]).subsets["all"].mr > 28
    with pytest.raises(UserError, match="images in a row"):
        evaluate(annotations, found.take(np.arange(len(found) - 2000)))


@pytest.mark.parametrize("text", ["", "\ufeff \r\n", "image_id,x,y,w,h,score\n", "# image x y w h score\n"])
def test_a_file_without_rows_is_refused_but_an_empty_list_is_not(tmp_path, text):
    with pytest.raises(UserError, match=r"Did the run finish.*\[\]"):
        scored(tmp_path, truth(), text)
    assert scored(tmp_path, truth(), " [ ]\n").subsets["all"].mr == 100
