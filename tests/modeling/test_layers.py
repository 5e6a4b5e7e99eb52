"""The faster layers against Detectron2's own."""

import copy

import pytest
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import build_model
from detectron2.modeling.proposal_generator.rpn import StandardRPNHead
from torch import nn
from torch.testing import assert_close

from reploss.engine.models import build_detector
from reploss.modeling import rpn_head, winograd
from reploss.modeling.layers import FastLinear, FoldedConv2d, specialise
from reploss.modeling.rpn_head import SparseRPNHead
from tests.modeling import builders as make


@pytest.fixture(autouse=True)
def _seeded_and_sparse_at_any_size(monkeypatch):
    monkeypatch.setattr(rpn_head, "SPARSE_FROM", 0)
    torch.manual_seed(0)


def as_faster(stock, subclass):
    ours = copy.deepcopy(stock)
    specialise(ours, {type(stock): subclass})
    assert type(ours) is subclass
    return ours


def assert_same_both_ways(ours, stock, x):
    outputs = ours(x), stock(x)
    assert_close(*outputs)
    upstream = torch.randn_like(outputs[1])
    pairs = zip(outputs, (ours, stock), strict=True)
    gradients = [torch.autograd.grad(output, [x, *layer.parameters()], upstream) for output, layer in pairs]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("bias", [False, True])
def test_a_frozen_norm_is_folded_with_its_present_values(bias):
    geometry = {"stride": 2, "padding": 2, "dilation": 2, "groups": 2}
    stock = Conv2d(4, 6, 3, bias=bias, norm=FrozenBatchNorm2d(6, eps=0.1), activation=nn.ReLU(), **geometry)
    ours, x = as_faster(stock, FoldedConv2d), torch.randn(2, 4, 9, 8, requires_grad=True)
    ours(x)
    for statistic in stock.norm.buffers():
        statistic.uniform_(0.1, 1)
    ours.load_state_dict(stock.state_dict())
    assert_same_both_ways(ours, stock, x)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("outputs", [1, 5])
@pytest.mark.parametrize("rows", [(0,), (1,), (37,), (2, 3)])
def test_the_linear_layer(rows, outputs, bias):
    stock = nn.Linear(19, outputs, bias)
    x = torch.randn(*rows, 38)[..., ::2].requires_grad_()
    assert_same_both_ways(as_faster(stock, FastLinear), stock, x)


@pytest.mark.parametrize("kind", [FoldedConv2d, FastLinear])
@torch.no_grad()
def test_half_weights_are_kept_only_while_they_hold(kind):
    conv = Conv2d(4, 4, 1, norm=FrozenBatchNorm2d(4))
    layer, x = as_faster(conv if kind is FoldedConv2d else nn.Linear(4, 4), kind).eval(), torch.randn(4, 4, 4)
    changes = [lambda each=each: each.add_(1) for each in layer.state_dict().values()]
    changes.append(lambda: (layer.weight.data.add_(1), layer.eval()))
    detect = torch.autocast("cpu", torch.bfloat16)(lambda each: each(x))
    for change in changes:
        before = detect(layer)
        change()
        assert detect(layer).equal(detect(copy.deepcopy(layer).train())) and not detect(layer).equal(before)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer.ready_weights() is layer.ready_weights()


def rpn_gradients(head, maps, share):
    generator = torch.Generator().manual_seed(0)
    outputs = [level for kind in head(maps) for level in kind]
    upstream = [
        torch.randn(each.shape, generator=generator) * (torch.rand(each.shape, generator=generator) < share)
        for each in outputs
    ]
    return outputs, torch.autograd.grad(outputs, [*maps, *head.parameters()], upstream)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("share", [0, 0.02, 1])
@pytest.mark.parametrize("widths", [[-1], [7], [5, 6]])
def test_the_rpn_heads_gradient_at_none_a_few_and_all_of_the_anchors(widths, share, layout):
    stock = StandardRPNHead(in_channels=4, num_anchors=3, conv_dims=widths).to(memory_format=layout)
    for weight in stock.parameters():
        nn.init.normal_(weight, std=0.3)
    sizes = (6, 9), (1, 2), (1, 1)
    maps = [torch.randn(2, 4, *size).contiguous(memory_format=layout).requires_grad_() for size in sizes]
    found = [rpn_gradients(head, maps, share) for head in (as_faster(stock, SparseRPNHead), stock)]
    assert_close(*found, rtol=1e-4, atol=1e-4)


def test_the_rpn_heads_gradient_under_autocast():
    stock = StandardRPNHead(in_channels=8, num_anchors=3)
    nn.init.ones_(stock.conv.bias)  # So that rounding flips no ReLU.
    maps = [torch.randn(2, 8, 6, 9).bfloat16().requires_grad_()]
    with torch.autocast("cpu", torch.bfloat16):
        ours = rpn_gradients(as_faster(stock, SparseRPNHead), maps, 0.1)[1]
        expected = rpn_gradients(stock, maps, 0.1)[1]
    for found, wanted in zip(ours, expected, strict=True):
        assert_close(found, wanted, rtol=0, atol=0.02 * wanted.abs().max().item())


def test_a_whole_model_has_the_stock_ones_weights_losses_and_gradients():
    options = make.NO_REPULSION | {
        "MODEL.CLIP_BOXES": True,
        "MODEL.RESNETS.NORM": "FrozenBN",
        "MODEL.PIXEL_STD": [600.0] * 3,
        "MODEL.ROI_HEADS.IN_FEATURES": ["p3", "p4"],
    }
    stock_parts = {
        "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
        "MODEL.PROPOSAL_GENERATOR.NAME": "RPN",
        "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    }
    ours = make.run(build_detector, make.config(options))
    stock = make.run(build_model, make.config(options | stock_parts))
    assert {FastLinear, FoldedConv2d, SparseRPNHead} < {type(each) for each in ours.modules()}
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert_close(list(ours.parameters()), list(stock.parameters()), rtol=0, atol=0)
    inputs = make.batch([make.targets(make.CROWD), make.targets(make.PAIR)])
    losses = [make.run(model, inputs) for model in (ours, stock)]
    assert_close(*losses)
    assert_close(*map(make.gradients, (ours, stock), losses), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("size", [(8, 12), (9, 7), (1, 2)])
def test_winograds_convolution_is_the_direct_one(size, bias, monkeypatch):
    for name, value in {"IS_FASTER": True, "FEWEST_CHANNELS": 0, "FEWEST_CELLS": 0}.items():
        monkeypatch.setattr(winograd, name, value)
    stock = Conv2d(4, 6, 3, padding=1, bias=bias, activation=nn.Tanh())
    ours, x = as_faster(stock, FoldedConv2d), torch.randn(2, 4, *size, requires_grad=True)
    assert type(ours(x).grad_fn.next_functions[0][0]).__name__ == "ConvolutionBackward"
    assert_same_both_ways(ours, stock, x)
    winograd.Convolution.apply(x, stock.weight, stock.bias).relu_().sum().backward()
