import numpy as np
import pytest

from reploss.datasets.arrays import stable_order


@pytest.mark.parametrize("size", [0, 1, 2, 1000])
def test_the_order_is_numpys_stable_one(size):
    rng = np.random.default_rng(size)
    close = 1 + rng.integers(-9, 9, size) * 2.0**-52
    extremes = rng.choice([0.0, -0.0, 5e-324, -5e-324, 1.7e308, -1.7e308], size)
    integers = [rng.integers(-top, top, size) for top in (3, 2**40, 2**63 - 1)]
    for keys in (close, -close, extremes, rng.normal(size=size).round(1), *integers, integers[0] + 2**62):
        assert np.array_equal(stable_order(keys), np.argsort(keys, kind="stable"))
