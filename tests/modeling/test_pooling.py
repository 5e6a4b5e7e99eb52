import pytest
import torch
from detectron2.modeling.poolers import ROIPooler
from torch.testing import assert_close

from reploss.modeling.pooling import PyramidPooler
from tests.modeling import builders as make


@pytest.mark.parametrize("kind", ["ROIAlignV2", "ROIAlign", "ROIPool"])
@pytest.mark.parametrize(("scales", "ratio"), [([1 / 8], 2), ([1 / 4, 1 / 8, 1 / 16], 0)])
def test_features_and_gradients_are_the_stock_poolers(kind, scales, ratio):
    torch.manual_seed(0)
    maps = [torch.randn(3, 5, int(256 * scale), int(320 * scale), requires_grad=True) for scale in scales]
    boxes = [make.boxes(rows) for rows in ([*make.CROWD, [-30, -20, 300, 280]], [], [[10, 20, 110, 220]])]
    ours, stock = (each(7, scales, ratio, kind)(maps, boxes) for each in (PyramidPooler, ROIPooler))
    assert_close(ours, stock)
    upstream = torch.randn_like(stock)
    assert_close(*(torch.autograd.grad(pooled, maps, upstream) for pooled in (ours, stock)))


def test_a_box_that_is_not_a_number_spoils_only_its_own_row():
    pooler = PyramidPooler(2, [1 / 8, 1 / 16], 0, "ROIAlignV2")
    maps = [torch.ones(1, 1, 16, 16), torch.ones(1, 1, 8, 8)]
    spoiled, sound = pooler(maps, [make.boxes([[torch.nan, 0, 9, 9], make.CROWD[0]])])
    assert spoiled.isnan().all()
    assert_close(sound, torch.ones(1, 2, 2))
