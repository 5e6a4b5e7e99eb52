import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import interval_coverage
from reploss.datasets import Annotations, Detections, read_citypersons, read_coco_results
from reploss.errors import UserError
from reploss.metrics import compare, evaluate, format_comparison
from reploss.metrics.bootstrap import Bootstrap
from reploss.metrics.resampling import Resampling
from reploss.metrics.reweighting import Reweighting
from tests.datasets.samples import A, F
from tests.metrics.oracle import random_scene


def rebuilt(annotations, detections, weights):
    """The data set in which each image really stands `weights` times."""
    drawn = np.repeat(np.arange(len(weights)), weights)
    boxes = [np.flatnonzero(annotations.image_index == image) for image in drawn]
    found = [np.flatnonzero(detections.image_ids == annotations.image_ids[image]) for image in drawn]
    rows, picks, positions = np.concatenate(boxes), np.concatenate(found), np.arange(len(drawn))
    copied = ("ignore", "is_region", "visibility", "classes")
    return Annotations.from_arrays(
        positions,
        np.repeat(positions, list(map(len, boxes))),
        annotations.boxes[rows],
        class_names=annotations.class_names,
        image_sizes=annotations.image_sizes[drawn],
        **{name: getattr(annotations, name)[rows] for name in copied},
    ), Detections(
        np.repeat(positions, list(map(len, found))),
        detections.boxes[picks],
        detections.scores[picks],
        detections.category_ids[picks],
    )


def assert_equals_rescoring(annotations, detections, protocol, checked, subsets=None, atol=1e-10):
    bootstrap = Bootstrap([evaluate(annotations, detections, protocol, subsets)], resamples=20, seed=5)
    (samples,) = bootstrap.samples
    assert samples
    for number, weights in enumerate(islice(bootstrap.resampling.weights(), checked)):
        scratch = evaluate(*rebuilt(annotations, detections, weights), protocol, subsets).subsets
        for name, by_metric in samples.items():
            for metric, values in by_metric.items():
                expected = getattr(scratch[name], metric)
                np.testing.assert_allclose(
                    values[number], np.nan if expected is None else expected, atol=atol
                )


@pytest.fixture(scope="module")
def citypersons(real_data):
    folder = real_data / "citypersons"
    files = [read_coco_results(folder / "detections" / name) for name in ("csp.json", "csp_snow.json")]
    return read_citypersons(folder / "val_gt.json"), *files


@pytest.mark.parametrize("protocol", ["citypersons", "caltech", "crowdhuman", "voc", "generic"])
def test_reweighting_equals_rescoring_even_with_tied_scores(protocol):
    for seed in range(8):
        annotations, detections = random_scene(
            seed, images=12, classes=2 if protocol == "voc" else 1, most_detections=4 + 4 * seed
        )
        if seed % 2:  # Unequal videos, so that resamples differ in size.
            annotations = replace(annotations, sequences=np.repeat([0, 1, 2], [7, 4, 1]))
        assert_equals_rescoring(annotations, detections, protocol, checked=8)


def test_reweighting_equals_rescoring_on_real_data(citypersons):
    assert_equals_rescoring(*citypersons[:2], "citypersons", checked=5)


@pytest.mark.parametrize("sequences", [None, np.repeat(range(4), [150, 80, 50, 20])])
def test_cocos_ap_of_a_long_curve_is_close_to_rescoring(sequences):
    generator, image = np.random.default_rng(0), np.repeat(range(300), 40)
    people = np.tile(np.outer(range(40), (100, 0, 0, 0)) + A, (300, 1))
    errors = generator.normal(size=(2 * len(image), 4)) * (1 + np.tile(image, 2)[:, None] / 100)
    scores = (generator.normal(size=len(errors)) - np.abs(errors).sum(axis=1) / 5).round(1)
    annotations = Annotations.from_arrays(range(300), image, people, sequences=sequences)
    detections = Detections(np.tile(image, 2), np.tile(people, (2, 1)) + errors, scores, [1] * len(scores))
    assert_equals_rescoring(annotations, detections, "generic", checked=4, subsets=["all"], atol=0.05)


def test_a_resample_may_skip_the_image_that_heads_the_ranking():
    annotations = Annotations.from_arrays([1, 2], [1], [A], visible_boxes=[A])
    evaluation = evaluate(
        annotations, Detections([1] * 9 + [2], [F] * 9 + [A], range(10, 0, -1)), "citypersons"
    )
    reweighting = Reweighting(evaluation.subsets["all"], evaluation.protocol, np.arange(2))
    assert [reweighting.scores(np.array(weights)) for weights in ([0, 2], [1, 1], [2, 0])] == [
        {"mr": 0},
        {"mr": 100},
        {},
    ]


def test_a_file_against_itself_gives_exactly_zero(citypersons):
    annotations, clear, _ = citypersons
    comparison = compare(evaluate(annotations, clear), evaluate(annotations, clear), resamples=100)
    assert len(comparison.differences) == 9
    for name, by_metric in comparison.differences.items():
        assert (by_metric["mr"].value, by_metric["mr"].low, by_metric["mr"].high) == (0, 0, 0)
        assert comparison.verdict(name, "mr") == "unclear"


def test_snow_is_clearly_worse_and_the_seed_fixes_the_interval(citypersons):
    annotations, *files = citypersons
    pair = [evaluate(annotations, detections, subsets=["reasonable"]) for detections in files]
    first, again, other = (compare(*pair, seed=seed).differences["reasonable"]["mr"] for seed in (0, 0, 1))
    assert 0 < first.low < first.value < first.high
    assert first.value == pytest.approx(21.098876 - 11.018895, abs=2e-6)
    assert first.format("+") == "+10.08 [+7.75, +12.21]"
    assert first == again != other
    assert compare(*pair[::-1]).verdict("reasonable", "mr") == "B"


def test_unlike_evaluations_are_not_compared():
    scene = random_scene(0)
    with pytest.raises(UserError, match="same annotations"):
        compare(evaluate(*scene), evaluate(*scene, iou=0.75))


@pytest.mark.parametrize(
    ("sequences", "by", "runs", "words"),
    [
        (None, None, [1] * 12, "the images"),
        (None, "videos", [2] * 6, "one video in 6 blocks of frames"),
        ([4] * 12, None, [2] * 6, "one video in 6 blocks of frames"),
        ([4] * 12, "images", [1] * 12, "single frames, as if they were independent"),
        ([9] * 8 + [2] * 2 + [5] * 2, None, [2] * 6, "3 videos in 6 blocks of frames"),
        (np.repeat(range(6), [2, 2, 1, 2, 2, 2]), None, [2, 2, 1, 2, 2, 2], "6 whole videos"),
    ],
)
def test_frames_are_drawn_together(sequences, by, runs, words):
    resampling = Resampling(sum(runs), None if sequences is None else np.array(sequences), by)
    weights = np.array(list(resampling.weights()))
    parted = (np.diff(weights) != 0).any(axis=0)
    assert (np.flatnonzero(parted) + 1).tolist() == np.cumsum(runs)[:-1].tolist()
    np.testing.assert_allclose(weights.mean(axis=0), 1, atol=0.15)
    assert resampling.describe() == words


def test_the_frames_of_videos_may_be_interleaved():
    for weights in Resampling(24, np.tile([0, 1], 12), resamples=20).weights():
        assert not np.ptp(weights.reshape(3, 4, 2), axis=1).any()


def test_intervals_on_correlated_frames_hold_the_truth():
    truth, case = interval_coverage.true_scores(0.3, videos=4000), ([900, 300, 100], 30, 0.3)
    by_frames, by_default = (interval_coverage.coverage(case, truth, by, 30, 60) for by in ("images", None))
    assert by_frames.max() < 70 and by_default.min() >= 85


def test_a_comparison_says_how_it_was_resampled():
    comparison = compare(*interval_coverage.simulate(np.random.default_rng(0), [20] * 7, 5, 0), resamples=20)
    assert "20 paired resamples of 7 whole videos, seed 0" in format_comparison(comparison)
    assert comparison.to_dict()["resampled"] == {"by": "videos", "videos": 7, "blocks": 7}


def test_a_comparison_says_what_was_read_for_each():
    comparison = compare(finding(30, 40), finding(35, 40), resamples=20)
    assert [each["detections"] for each in comparison.to_dict()["read"].values()] == [30, 35]
    *_, truth, _rules, a, b = format_comparison(comparison).splitlines()
    assert truth.startswith("Annotations: arrays") and "30 in 30 images" in a and b.startswith("B: arrays")


def test_runs_on_different_images_are_not_compared():
    annotations = Annotations.from_arrays(range(4), range(4), [A] * 4)
    halves = [
        evaluate(annotations.take_images(ids), Detections(ids, [A] * 2, [1, 1])) for ids in ([0, 1], [2, 3])
    ]
    with pytest.raises(UserError, match="same annotations, images"):
        compare(*halves)


def finding(found, images):
    """One person an image, of whom the first are found."""
    annotations = Annotations.from_arrays(range(images), range(images), [A] * images)
    return evaluate(
        annotations,
        Detections(range(found), [A] * found, [1] * found),
        "citypersons",
        ["height=0:"],
        check=False,
    )


def test_a_collapse_to_zero_is_no_bound():
    bootstrap = Bootstrap([finding(found, 100) for found in (99, 100, 50)])
    nearly, perfect, poor = (bootstrap.scores(position)["height=0:"]["mr"] for position in range(3))
    assert nearly.format() == "1.00 [?, 3.00]"
    assert perfect.interval == [None, None]
    assert 35 < poor.low < 50 < poor.high < 65
    comparison = compare(finding(50, 100), finding(100, 100))
    change = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))["subsets"]["height=0:"]["mr"]
    assert (change["interval"][0], change["better"]) == (None, "B")
    assert "? marks a bound that the data cannot give" in format_comparison(comparison)


@pytest.mark.parametrize(("a", "b", "images"), [(0, 1, 1), (99, 100, 100), (1, 3, 3)])
def test_a_person_or_two_decide_nothing(a, b, images):
    assert compare(finding(a, images), finding(b, images)).verdict("height=0:", "mr") == "unclear"
