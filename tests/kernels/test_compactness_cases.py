"""Cases worked out by hand."""

import pytest
import torch
from pytest import approx


def one_image(rows, target, num_targets, **options):
    return {
        "residuals": torch.tensor([rows], dtype=torch.float32),
        "target_index": torch.tensor([target]),
        "num_targets": num_targets,
        **options,
    }


@pytest.mark.parametrize(
    ("beta", "costs", "slopes"),
    [
        (1.0, [0.125, 2.5, 0, 0.5], [0.5, -1, 0, 1]),
        (0.25, [0.375, 2.875, 0, 0.875], [1, -1, 0, 1]),
        (0.0, [0.5, 3, 0, 1], [1, -1, 0, 1]),
    ],
)
def test_smooth_l1_of_the_mean(backend, beta, costs, slopes):
    # Target 2's mean is (0.5, -3, 0, 1). Target 0 has one positive, so it counts for nothing.
    rows = [[1, -2, 4, 1], [9, 9, 9, 9], [0, -4, -4, 1], [7, 7, 7, 7]]
    values, gradients = backend.check(one_image(rows, [2, 0, 2, -1], 4, beta=beta))
    assert values.item() == approx(sum(costs))
    halves = [slope / 2 for slope in slopes]
    assert gradients.flatten().tolist() == approx([*halves, 0, 0, 0, 0, *halves, 0, 0, 0, 0])


def test_targets_weigh_the_same_whatever_their_size(backend):
    rows = [[2, 0, 0, 0]] * 2 + [[4, 0, 0, 0]] * 5
    assert backend.check(one_image(rows, [0] * 2 + [1] * 5, 2))[0].item() == approx((1.5 + 3.5) / 2)


def test_lone_positives_give_zero(backend):
    values, gradients = backend.run(one_image([[1, 2, 3, 4]] * 3, [0, 1, 2], 3))
    assert not values.any() and not gradients.any()


def test_a_lone_positive_that_is_not_finite_still_shows(backend):
    inputs = one_image([[1, 2, 3, 4], [1, 2, 3, 4], [0, float("inf"), 0, 0]], [0, 0, 1], 2)
    assert all(result.isnan().all() for result in backend.run(inputs))
