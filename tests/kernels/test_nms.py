import math

import pytest
import torch
import torchvision
from torch.testing import assert_close

from reploss_kernels import nms, soft_nms
from tests.kernels.crowds import GRAPHS, INF, NAN, ODD_BOXES, Wrapped, crowd

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference"])
PAIR = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6]]), torch.tensor([0.9, 0.8])  # An IoU of 0.6.


def torchvision_by_class(boxes, scores, threshold, classes):
    kept = set()
    for label in classes.unique():
        (rows,) = (classes == label).nonzero(as_tuple=True)
        kept.update(rows[torchvision.ops.nms(boxes[rows], scores[rows], threshold)].tolist())
    return [row for row in scores.argsort(descending=True, stable=True).tolist() if row in kept]


def paper_soft_nms(boxes, scores, threshold, classes, decay, min_score):
    """Figure 2 of Bodla et al., on lists."""
    boxes, classes, left, kept = boxes.tolist(), classes.tolist(), dict(enumerate(scores.tolist())), {}
    areas = [(x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in boxes]
    while left:
        best = max(left, key=left.get)
        kept[best] = left.pop(best)
        for row in left:
            a, b = boxes[best], boxes[row]
            shared = math.prod(max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
            iou = shared and shared / (areas[best] + areas[row] - shared)
            if iou > threshold and classes[best] == classes[row]:
                left[row] *= decay(iou)
    return {row: score for row, score in kept.items() if score > min_score}


@pytest.mark.parametrize("whole", [False, True], ids=["distinct", "ties"])
@pytest.mark.parametrize("count", [0, 1, 16, 17, 128, 129, 256, 257, 1000, 4097])
def test_nms_keeps_torchvisions_rows(count, whole):
    boxes, scores = crowd(count, seed=count, whole=whole)
    for threshold in (0, 0.1, 1 / 3, 0.5, 0.6, 0.7, 1):
        kept = nms(boxes, scores, threshold)
        assert kept.dtype == torch.int64
        assert torch.equal(kept, torchvision.ops.nms(boxes, scores, threshold)), threshold


def test_the_threshold_is_met_to_the_last_bit():
    boxes, scores = crowd(400)
    for pair in torch.stack([boxes, boxes + 0.37], 1):
        iou = float(torchvision.ops.box_iou(pair, pair)[0, 1])
        for threshold in (iou, math.nextafter(iou, 0)):
            assert torch.equal(
                nms(pair, scores[:2], threshold), torchvision.ops.nms(pair, scores[:2], threshold)
            )


@BACKENDS
@pytest.mark.parametrize("labels", [[0], [0, 1, 2], [-5, 2**40, 2**40 + 1], list(range(0, 2000, 7))])
def test_classes_leave_each_other_alone(labels, backend):
    boxes, scores = crowd(700, side=60, whole=True)
    classes = torch.tensor(labels)[torch.arange(700) % len(labels)]
    expected = torchvision_by_class(boxes, scores, 0.4, classes)
    for limit in (None, 0, 1, 50, 10**30):
        assert nms(boxes, scores, 0.4, classes, limit=limit, backend=backend).tolist() == expected[:limit]


@pytest.mark.parametrize("count", [30, 600])
@pytest.mark.parametrize("odd_scores", [[-0.0, 0.0, -3e38, 3e38], [NAN, INF, -INF, NAN]])
def test_odd_boxes_and_scores_fare_as_in_torchvision(count, odd_scores):
    boxes, scores = crowd(count)
    boxes[: len(ODD_BOXES)] = ODD_BOXES
    scores -= 0.5
    scores[-12:] = torch.tensor(odd_scores * 3)
    for threshold in (0, 0.5, 1):
        assert torch.equal(nms(boxes, scores, threshold), torchvision.ops.nms(boxes, scores, threshold))


@pytest.mark.parametrize("box_type", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("score_type", [torch.bfloat16, torch.float32, torch.float64])
def test_any_float_types_and_strides(box_type, score_type):
    boxes, scores = crowd(200)
    boxes = (8 * boxes).to(box_type).t().contiguous().t().requires_grad_()
    scores = (1 + scores.double() * (1e-9 if score_type == torch.float64 else 1)).to(score_type)
    expected = torchvision.ops.nms(boxes.double(), scores.double(), 0.501)
    assert torch.equal(nms(boxes, scores, 0.501, torch.zeros(200, dtype=torch.uint8)), expected)
    assert soft_nms(boxes, scores, 0.5)[0][0] == expected[0]


@BACKENDS
@pytest.mark.parametrize("min_score", [0.0, 0.2])
@pytest.mark.parametrize(
    ("options", "threshold", "decay"),
    [
        ({}, 0.3, lambda iou: 1 - iou),
        ({"method": "gaussian"}, 0.0, lambda iou: math.exp(-(iou**2) / 0.5)),
        ({"method": "gaussian", "sigma": 0.1}, 0.5, lambda iou: math.exp(-(iou**2) / 0.1)),
    ],
)
def test_soft_nms_follows_the_paper(options, threshold, decay, min_score, backend):
    (boxes, scores), classes = crowd(270, side=100), torch.arange(270) % 2
    expected = paper_soft_nms(boxes, scores, threshold, classes, decay, min_score)
    for limit in (None, 20):
        rows, final = soft_nms(
            boxes, scores, threshold, classes, min_score=min_score, limit=limit, backend=backend, **options
        )
        assert rows.tolist() == list(expected)[:limit]
        assert final.tolist() == pytest.approx(list(expected.values())[:limit], rel=2e-5)


@pytest.mark.parametrize("min_score", [-1, 0, 0.3])
@pytest.mark.parametrize("count", [0, 40, 600])
def test_linear_soft_nms_has_the_references_bits_on_ties_and_odd_boxes(count, min_score):
    boxes, scores = crowd(count, whole=True)
    boxes[: len(ODD_BOXES)] = ODD_BOXES[:count]
    ours, reference = (
        soft_nms(boxes, scores - 0.1, 0.25, min_score=min_score, backend=name)
        for name in ("cpu", "reference")
    )
    assert_close(ours, reference, rtol=0, atol=0)


@BACKENDS
def test_a_gaussian_too_narrow_for_fp32_drops_the_box(backend):
    assert soft_nms(*PAIR, 0.5, method="gaussian", sigma=1e-3, backend=backend)[0].tolist() == [0]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize(
    "function",
    [
        lambda boxes, scores, classes: nms(boxes, scores + 0 * classes, 0.5, limit=25),
        lambda boxes, scores, classes: nms(boxes, scores, 0.5, classes),
        lambda boxes, scores, classes: soft_nms(boxes, scores, 0.3, classes, min_score=0.1),
        lambda boxes, scores, classes: soft_nms(boxes, scores, 0.3, classes, method="gaussian", limit=25),
    ],
    ids=["limit", "classes", "linear", "gaussian"],
)
def test_a_graph_is_right_on_other_inputs(function, graph):
    recorded = graph(function, (*crowd(20), torch.arange(20) % 2))
    for count in (150, 1, 0):
        boxes, scores = crowd(count, seed=1)
        inputs = boxes, scores.round(decimals=1), torch.arange(count) % 3
        assert_close(recorded(*inputs), function(*inputs))


def test_torch_export_takes_both():
    def both(boxes, scores, classes):
        return nms(boxes, scores, 0.5, classes), soft_nms(boxes, scores, 0.5, classes)

    classes = torch.arange(90) % 3
    exported = torch.export.export(Wrapped(both), (*crowd(90), classes))
    assert "ops.torchvision.nms" in exported.graph_module.code
    assert_close(exported.module()(*crowd(90, seed=1), classes), both(*crowd(90, seed=1), classes))


def test_nms_works_inside_torch_func():
    boxes, scores = PAIR
    assert torch.func.grad(lambda s: s[nms(boxes, s, 0.5)].sum())(scores).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b, s: nms(b.numpy(), s, 0.5), "torch.as_tensor"),
        (lambda b, s: nms(b.long(), s, 0.5), "floating-point"),
        (lambda b, s: nms(b[None], s, 0.5), r"shape \[rows, 4\]"),
        (lambda b, s: nms(b, s[:1], 0.5), "one for each box"),
        (lambda b, s: nms(b, s.to("meta"), 0.5), "is on meta"),
        (lambda b, s: nms(b, s, 0.5, s), "classes must have"),
        (lambda b, s: nms(b, s, NAN), "iou_threshold"),
        (lambda b, s: nms(b, s, torch.arange(2), 0.5), "iou_threshold"),
        (lambda b, s: nms(b, s, 0.5, limit=-1), "limit"),
        (lambda b, s: nms(b, s, 0.5, backend="gpu"), "backend must be"),
        (lambda b, s: nms(b.double(), s, 0.5, backend="cpu"), "float64"),
        (lambda b, s: soft_nms(b, s, 0.5, method="hard"), "method"),
        (lambda b, s: soft_nms(b, s, 0.5, method="gaussian", sigma=0), "sigma"),
        (lambda b, s: soft_nms(b, s, 0.5, min_score=NAN), "min_score"),
        (lambda b, s: soft_nms(b, s * NAN, 0.5), "finite scores"),
        (lambda b, s: soft_nms(b, s * INF, 0.5, backend="reference"), "finite scores"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*PAIR)
