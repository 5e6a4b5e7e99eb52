import pytest
import torch
from torch.testing import assert_close
from torchvision.ops import box_area, box_iou

from reploss_kernels import match_boxes
from tests.kernels.crowds import GRAPHS, ODD_BOXES, crowd

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference"])


def anchors():
    """Three levels over 256 x 192 pixels. Many of one level tie for a person whom they all contain."""
    levels = []
    for stride in (4, 8, 16):
        centres = torch.cartesian_prod(torch.arange(0.0, 192, stride), torch.arange(0.0, 256, stride)).flip(1)
        half = stride * torch.tensor([[2, 4], [3, 3]])
        levels.append((centres.tile(2)[:, None] + torch.cat([-half, half], 1)).flatten(0, 1))
    return torch.cat(levels)


def from_the_whole_matrix(truth, boxes, regions):
    iou = box_iou(truth, boxes).nan_to_num(0).relu()
    low = torch.maximum(regions[:, None, :2], boxes[:, :2])
    shared = (torch.minimum(regions[:, None, 2:], boxes[:, 2:]) - low).relu().prod(2)
    is_best = ((iou == iou.amax(1, keepdim=True)) & (iou > 0)).any(0)
    return *iou.max(0), is_best, (shared / box_area(boxes)).nan_to_num(0).amax(0)


@BACKENDS
@pytest.mark.parametrize("people", [1, 17, 300])
@pytest.mark.parametrize(
    "boxes",
    [anchors(), crowd(1001, 3)[0], crowd(700, 3, whole=True)[0], anchors()[:1].tile(600, 1)],
    ids=["anchors", "proposals", "ties", "all alike"],
)
def test_the_result_has_the_whole_matrixs_bits(boxes, people, backend):
    for whole in (False, True):
        truth, regions = crowd(people, 1, whole=whole)[0], crowd(20, 2, whole=whole)[0]
        found = match_boxes(truth, boxes, regions, backend=backend)
        assert_close(tuple(found), from_the_whole_matrix(truth, boxes, regions), rtol=0, atol=0)


@BACKENDS
def test_boxes_without_a_finite_area_match_nothing(backend):
    odd, good = ODD_BOXES[:10], torch.tensor([[0.0, 0, 100, 100]])
    boxes = torch.cat([odd, good])
    found = match_boxes(boxes, boxes, boxes, backend=backend)
    assert [each.tolist() for each in found] == [[0] * 10 + [last] for last in (1, 10, True, 1)]


@BACKENDS
@pytest.mark.parametrize(("people", "count"), [(0, 5), (5, 0), (0, 0)])
def test_nothing_to_match(people, count, backend):
    found = match_boxes(crowd(people)[0], crowd(count)[0], backend=backend)
    assert all(each.shape == (count,) and not each.any() for each in found)


def test_half_types_are_widened_and_float64_is_kept():
    truth = torch.tensor([[0.0, 0, 512, 512]])
    assert match_boxes(truth.half(), truth.half() / 2).iou.tolist() == [0.25]
    assert match_boxes(truth, truth.double() / 3).iou.item() == pytest.approx(1 / 9, abs=1e-15)


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_graph_is_right_on_other_inputs(graph):
    def match(*inputs):
        return tuple(match_boxes(*inputs))

    recorded = graph(match, (crowd(3)[0], crowd(9)[0], crowd(2)[0]))
    for people in (40, 0):
        inputs = crowd(people, 1)[0], anchors(), crowd(people, 2)[0]
        assert_close(recorded(*inputs), match(*inputs))


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"ignore_regions must have shape \[rows, 4\]"):
        match_boxes(anchors(), anchors(), torch.zeros(4))
