"""Cases worked out by hand, among them each fault seen in public ports."""

from math import log

import pytest
import torch
from pytest import approx

from tests.kernels.harness import NAN, crowd, scene

LEFT, RIGHT = [0, 0, 10, 10], [8, 0, 18, 10]


def test_rep_gt_by_hand(backend):
    # Intersection 4 x 8 of a neighbour of 100; the second positive touches no neighbour.
    inputs = scene([[1, 1, 12, 9], [0, 0, 5, 10]], [LEFT, RIGHT], [0, 0])
    values, gradients = backend.check(inputs)
    assert values[:, 0].tolist() == approx([-log(0.68) / 2, 0])
    slope = 1 / 0.68 / 100 / 2
    assert gradients[0, 0].flatten().tolist() == approx([0, -4 * slope, 8 * slope, 4 * slope, 0, 0, 0, 0])


def test_rep_box_by_hand_moves_both_boxes_and_divides_by_overlapping_pairs(backend):
    # Intersection 5 x 8, union 160. The far box makes pairs that must not be counted.
    far = [100, 0, 110, 10]
    values, gradients = backend.check(scene([LEFT, [5, 2, 15, 12], far], [LEFT, RIGHT, far], [0, 1, 2]))
    assert values[1, 0].item() == approx(0.25)
    by_shared, by_area = 200 / 160**2, 40 / 160**2 * 10
    first = [by_area, by_area, 8 * by_shared - by_area, 5 * by_shared - by_area]
    second = [-first[2], -first[3], -by_area, -by_area]
    assert gradients[1, 0].flatten().tolist() == approx([*first, *second, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("sigma", "value"), [(0, 0.6), (0.5, 0.1 / 0.5 - log(0.5)), (0.9, -log(0.4)), (1, -log(0.4))]
)
def test_smooth_ln_is_applied_to_both_terms(backend, sigma, value):
    truth = scene([[0, 0, 14, 10]], [LEFT, RIGHT], [0], sigma_gt=sigma)
    assert backend.check(truth)[0][0].item() == approx(value)
    boxes = scene([LEFT, [0, 0, 6, 10]], [LEFT, RIGHT], [0, 1], sigma_box=sigma)
    assert backend.check(boxes)[0][1].item() == approx(value)


@pytest.mark.parametrize(("sigma", "value"), [(0, 1), (0.9, 1 - log(0.1)), (1, 1 - log(0.001))])
def test_enclosing_a_neighbour_is_finite(backend, sigma, value):
    values, gradients = backend.check(scene([[-1, -1, 20, 11]], [LEFT, RIGHT], [0], sigma_gt=sigma))
    assert values[0].item() == approx(value, rel=1e-5)
    assert not gradients.any()


@pytest.mark.parametrize("sigma", [0, 0.9, 1])
def test_identical_boxes_of_two_targets(backend, sigma):
    values, gradients = backend.run(scene([LEFT, LEFT], [LEFT, RIGHT], [0, 1], sigma_box=sigma))
    assert values[1].item() == approx(1 - log(1 - min(sigma, 0.999)), rel=1e-4)
    # Half the pull on the intersection cancels the pull on the union; each is 0.1 times the slope.
    assert gradients[1].abs().max() <= 1e-4 * 0.1 / (1 - min(sigma, 0.999))


def test_tied_coordinates_share_the_gradient(backend):
    gradients = backend.check(scene([[0, 0, 12, 10]], [LEFT, RIGHT], [0], sigma_gt=0))[1]
    assert gradients[0].flatten().tolist() == approx([0, -0.02, 0.1, 0.02])


def test_a_tiny_overlap_keeps_its_digits(backend):
    sliver = [0, 0, 8 + 2**-14, 10]
    assert backend.check(scene([sliver], [LEFT, RIGHT], [0]))[0][0].item() == approx(2**-14 / 10, rel=1e-4)


@pytest.mark.parametrize(
    "box",
    [
        [0, 0, 8, 10],
        [0, 10, 12, 20],
        [0, -5, 8, 0],
        [12, 0, 9, 10],
        [16, 9, 9, 1],
        [9, 5, 9, 5],
        [9, 0, 9, 10],
    ],
    ids=["touches side", "touches base", "touches corner", "inverted", "twice inverted", "point", "line"],
)
def test_no_intersection_gives_zeros(backend, box):
    apart = [20, 20, 30, 30]
    inputs = scene([box, RIGHT], [LEFT, RIGHT], [0, 1], proposals=[LEFT, apart], sigma_box=0.5)
    values, gradients = backend.run(inputs)
    assert not values.any() and not gradients.any()


def test_a_lone_truth_and_its_own_boxes_repel_nothing(backend):
    for boxes in ([LEFT], [LEFT, [1, 1, 9, 11], [2, 0, 11, 9]]):
        values, gradients = backend.run(scene(boxes, [LEFT], [0] * len(boxes)))
        assert not values.any() and not gradients.any()


def test_the_proposal_picks_the_neighbour(backend):
    truth, box = [LEFT, RIGHT, [-8, 0, 2, 10]], [-1, 0, 13, 10]
    assert backend.check(scene([box], truth, [0], sigma_gt=0))[0][0].item() == approx(0.5)
    leftward = scene([box], truth, [0], proposals=[[-3, 0, 9, 10]], sigma_gt=0)
    assert backend.check(leftward)[0][0].item() == approx(0.3)
    clear = scene([box], truth, [0], proposals=[[2, 0, 8, 10]])
    assert backend.run(clear)[0][0].item() == 0


@pytest.mark.parametrize("gap", [0, 15, 300])
@pytest.mark.parametrize("scale", [1, 3, 7])
def test_the_lowest_index_wins_a_tie(backend, gap, scale):
    # Both IoUs are 1/5, as 20/100 and as 60/300; the prediction covers all of one and 3/13 of the other.
    small, large, own = ([scale * v for v in box] for box in ([0, 0, 2, 10], [4, 0, 30, 10], LEFT))
    for first, second, iog in ((small, large, 1), (large, small, 3 / 13)):
        inputs = scene([own], [own, first, *[[0, 0, 0, 0]] * gap, second], [0], sigma_gt=0)
        assert backend.run(inputs)[0][0].item() == approx(iog)


@pytest.mark.parametrize("padding", [[0, 0, 0, 0], [5, 0, 5, 10], [9, 9, 1, 1], [-1, -1, -1, -1]])
def test_padding_is_never_a_neighbour(backend, padding):
    inputs = scene([[-2, -2, 12, 10]], [padding, LEFT, padding, RIGHT], [1], sigma_gt=0)
    assert backend.check(inputs)[0][0].item() == approx(0.4)


@pytest.mark.parametrize("ids", [(0, 1), (-1, 1), (2**24, 2**24 + 1), (2**31 - 2, 2**31 - 1)])
def test_only_one_class_repels_itself(backend, ids):
    arguments = [LEFT, RIGHT], [LEFT, RIGHT], [0, 1]
    assert not backend.check(scene(*arguments, classes=list(ids)))[0].any()
    assert backend.check(scene(*arguments, classes=[ids[1], ids[1]]))[0].all()


def test_boxes_of_different_images_never_pair(backend):
    first, second = scene([LEFT], [LEFT, RIGHT], [0]), scene([RIGHT], [LEFT, RIGHT], [1])
    both = {key: torch.cat([first[key], second[key]]) for key in ("pred_boxes", "gt_boxes", "target_index")}
    assert backend.check(both)[0][1].tolist() == [0, 0]


def test_a_diverged_prediction_leaves_the_rest_right(backend):
    inputs = crowd(0, positive=1)
    inputs["pred_boxes"][0, 0] = torch.tensor([-1e7, -1e7, 1e7, 1e7])
    inputs["pred_boxes"][0, 1] = torch.tensor([1e8, 0, 2e8, 50])
    backend.check(inputs)


@pytest.mark.parametrize("key", ["proposals", "gt_boxes"])
@pytest.mark.parametrize("bad", [NAN, float("inf"), -float("inf")])
@pytest.mark.parametrize("corner", [0, 3])
def test_a_non_finite_box_breaks_its_image_alone(backend, key, bad, corner):
    inputs = crowd(1)
    clean = backend.run(inputs)
    positive = inputs["target_index"][1] >= 0
    inputs[key][1, positive.nonzero()[0] if key == "proposals" else -1, corner] = bad
    values, gradients = backend.run(inputs)
    assert values[:, 1].isnan().all() and gradients[:, 1, positive].isnan().all()
    assert not gradients[:, 1, ~positive].any()
    assert torch.equal(values[:, 0], clean[0][:, 0]) and torch.equal(gradients[:, 0], clean[1][:, 0])


def test_an_image_without_positives_is_zero_whatever_it_holds(backend):
    values, gradients = backend.run(scene([[NAN] * 4], [[NAN] * 4, RIGHT], [-1]))
    assert not values.any() and not gradients.any()


def test_a_target_that_is_padding(backend):
    inputs = scene([LEFT, RIGHT], [LEFT, [3, 3, 3, 9]], [0, 1])
    if backend.raises_on_bad_index:
        with pytest.raises(ValueError, match=r"is 1 in image 0, row 1, which points at padding"):
            backend.run(inputs)
    else:
        assert all(result.isnan().all() for result in backend.run(inputs))
