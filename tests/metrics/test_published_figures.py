"""Figures on real annotations and detections: the official evaluators', unless a test says otherwise."""

from dataclasses import replace

import pytest

from reploss.datasets import read_annotations, read_detections
from reploss.metrics import PROTOCOLS, evaluate, format_table, select_targets
from tests.datasets.samples import unpacked

CITYPERSONS = {
    "reasonable": (1579, 11.018895, 21.098876),
    "small": (351, 15.955644, 28.745208),
    "heavy": (735, 40.578214, 50.999174),
    "all": (2875, 36.514138, 46.248262),
    "bare": (769, 7.270186, 15.681827),
    "partial": (814, 10.425554, 21.664808),
    "heavy_paper": (972, 49.310232, 58.822508),
    "occ": (810, 10.477038, 21.771795),
    "crowd": (479, 10.569288, 20.199250),
}


def score(gt, dt, protocol, **changes):
    annotations = read_annotations(gt, protocol)
    return evaluate(annotations, read_detections(dt, annotations), replace(PROTOCOLS[protocol], **changes))


@pytest.mark.parametrize("gt", ["annotations/anno_val.mat", "val_gt.json"])
@pytest.mark.parametrize(("dt", "column"), [("csp.json", 1), ("csp.txt", 1), ("csp_snow.json", 2)])
def test_citypersons(real_data, gt, dt, column):
    subsets = score(
        real_data / "citypersons" / gt, real_data / "citypersons/detections" / dt, "citypersons"
    ).subsets
    assert list(subsets) == list(CITYPERSONS)
    for name, row in CITYPERSONS.items():
        assert (subsets[name].targets, subsets[name].mr) == (row[0], pytest.approx(row[column], abs=1e-6))


def test_the_papers_crowd_needs_neighbours_of_every_class(real_data):
    annotations = read_annotations(real_data / "citypersons/annotations/anno_val.mat", "citypersons")
    assert select_targets(annotations.take(~annotations.ignore), "citypersons", "crowd").sum() == 447


def test_caltech(real_data):
    gt = unpacked(real_data / "caltech/annotations.tar.xz")
    evaluation = score(gt, real_data / "caltech/detections/ACF++", "caltech")
    assert evaluation.images == 4024
    targets = [result.targets for result in evaluation.subsets.values()]
    assert targets == [1014, 3292, 176, 314, 1542, 433, 911, 102, 273]
    assert evaluation.subsets["near"].mr == pytest.approx(5.098664, abs=1e-6)
    assert "within 5 px of the image's edge" in format_table(evaluation)
    # The toolbox's stored output has no others. These come from a second implementation of its rules.
    expected = {"reasonable": 17.707320, "all": 69.070937, "heavy": 79.508273}
    assert {name: evaluation.subsets[name].mr for name in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("scale", "expected"), [(1, 73.341498), (100 / 128, 68.455626)])
def test_caltech_hog(real_data, scale, expected):
    """Not the toolbox's own output: these guard against a change."""
    gt = unpacked(real_data / "caltech/annotations.tar.xz")
    evaluation = score(gt, real_data / "caltech/detections/HOG", "caltech", detection_height_scale=scale)
    assert evaluation.subsets["reasonable"].mr == pytest.approx(expected, abs=1e-6)


def test_caltech_new(real_data):
    folder = real_data / "caltech"
    evaluation = score(folder / "new_annotations_test.json", folder / "detections/ACF++", "caltech_new")
    reasonable = evaluation.subsets["reasonable"]
    assert (evaluation.images, reasonable.targets) == (4024, 847)
    assert len(set(reasonable.matches[0].annotations.visibility)) == 4
    assert reasonable.mr == pytest.approx(14.20, abs=0.005)  # The script gives 13.974638 on its own truth.
    assert (
        "cut to integers" in format_table(evaluation) and "cut to" in evaluation.to_dict()["read"]["notes"][0]
    )


def test_crowdhuman(real_data):
    folder = real_data / "crowdhuman"
    result = score(folder / "converted_gt.odgt", folder / "converted_dt.odgt", "crowdhuman").subsets["all"]
    assert (result.ap, result.mr, result.ji) == pytest.approx((78.257763, 41.011821, 63.673689), abs=1e-6)
