import numpy as np
import pytest

from reploss.cli import main
from reploss.datasets import read_citypersons
from reploss.demo.scenes import HEIGHT, WIDTH, make_scene, write_split
from reploss.metrics import PROTOCOLS, select_targets
from reploss.metrics.overlaps import highest_neighbour_iou


@pytest.fixture(scope="module")
def annotations(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_split(root, "val", 200)
    return read_citypersons(root / "citypersons/gtBboxCityPersons/val")


def test_people_overlap_about_as_often_as_in_citypersons(annotations):
    people = annotations.take(~annotations.ignore)
    iou = highest_neighbour_iou(people.image_index, people.boxes, 0.1)
    assert [(iou > 0.1).mean(), (iou > 0.3).mean()] == pytest.approx([0.488, 0.264], abs=0.03)


def test_every_subset_has_targets_and_some_scenes_have_ignore_regions(annotations):
    for subset in PROTOCOLS["citypersons"].subsets:
        assert select_targets(annotations, "citypersons", subset).sum() > 50, subset
    assert annotations.is_region.sum() > 50


def test_visible_boxes_lie_in_the_picture_and_shrink_behind_others(annotations):
    people = annotations.take(~annotations.ignore)
    low, visible_low = people.boxes[:, :2], people.visible_boxes[:, :2]
    high, visible_high = low + people.boxes[:, 2:], visible_low + people.visible_boxes[:, 2:]
    assert (visible_low >= low.clip(0)).all() and (visible_high <= np.minimum(high, (WIDTH, HEIGHT))).all()
    assert (low < 0).any() and (high > (WIDTH, HEIGHT)).any()
    iou = highest_neighbour_iou(people.image_index, people.boxes, 0.1)
    assert people.visibility[iou > 0.3].mean() < people.visibility[iou < 0.1].mean() - 0.05


def test_a_seed_fixes_the_scene_and_the_splits_differ(tmp_path):
    first, again = (make_scene(np.random.default_rng(1)) for _ in range(2))
    assert first[0].tobytes() == again[0].tobytes() and first[1] == again[1]
    for split in ("train", "val"):
        write_split(tmp_path, split, 3)
    assert len({path.read_bytes() for path in tmp_path.rglob("*.png")}) == 6


def test_the_demo_ends_with_its_table_pictures_and_report_and_keeps_an_earlier_one(tmp_path, capsys):
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/earlier.txt").touch()
    status = main(["demo", "--out", str(tmp_path / "demo"), "--scenes", "4", "3", "SOLVER.MAX_ITER", "2"])
    ending = capsys.readouterr().out.rpartition("$ reploss")[2]
    assert status == 0 and "heavy_paper" in ending and "3 generated scenes" in ending
    assert [path.name for path in (tmp_path / "demo").iterdir()] == ["earlier.txt"]
    out = tmp_path / "demo_2"
    assert (out / "run/model_final.pth").exists() and (out / "report/index.html").exists()
    assert len(list(out.glob("predictions/pictures/*.png"))) == 3
