import numpy as np
import pytest

from reploss.datasets import Annotations, Detections, read_citypersons, read_coco_results
from reploss.errors import UserError
from reploss.metrics import compare, evaluate
from reploss.metrics.bootstrap import Reweighting, draw_weights, resample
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


def assert_equals_rescoring(annotations, detections, protocol, checked):
    (samples,) = resample([evaluate(annotations, detections, protocol)], resamples=20, seed=5)
    assert samples
    for number, weights in enumerate(draw_weights(annotations.num_images, checked, seed=5)):
        scratch = evaluate(*rebuilt(annotations, detections, weights), protocol).subsets
        for name, by_metric in samples.items():
            for metric, values in by_metric.items():
                expected = getattr(scratch[name], metric)
                np.testing.assert_allclose(
                    values[number], np.nan if expected is None else expected, atol=1e-10
                )


@pytest.fixture(scope="module")
def citypersons(real_data):
    folder = real_data / "citypersons"
    files = [read_coco_results(folder / "detections" / name) for name in ("csp.json", "csp_snow.json")]
    return read_citypersons(folder / "val_gt.json"), *files


@pytest.mark.parametrize("protocol", ["citypersons", "caltech", "crowdhuman", "voc"])
def test_reweighting_equals_rescoring_even_with_tied_scores(protocol):
    for seed in range(8):
        scene = random_scene(
            seed, images=12, classes=2 if protocol == "voc" else 1, most_detections=4 + 4 * seed
        )
        assert_equals_rescoring(*scene, protocol, checked=8)


def test_reweighting_equals_rescoring_on_real_data(citypersons):
    assert_equals_rescoring(*citypersons[:2], "citypersons", checked=5)


def test_a_resample_may_skip_the_image_that_heads_the_ranking():
    annotations = Annotations.from_arrays([1, 2], [1], [A], visible_boxes=[A])
    evaluation = evaluate(annotations, Detections([1] * 9 + [2], [F] * 9 + [A], range(10, 0, -1)))
    reweighting = Reweighting(evaluation.subsets["all"], evaluation.protocol)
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
    assert first == again != other
    assert compare(*pair[::-1]).verdict("reasonable", "mr") == "B"


def test_unlike_evaluations_are_not_compared():
    scene = random_scene(0)
    with pytest.raises(UserError, match="same annotations"):
        compare(evaluate(*scene), evaluate(*scene, iou=0.75))
