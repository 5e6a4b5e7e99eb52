import math
from functools import partial

import pytest
import torch
import torchvision
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.data import DataLoader

from reploss_kernels import roi_align
from tests.kernels.crowds import GRAPHS, INF, NAN, crowd

BACKENDS = pytest.mark.parametrize("backend", ["cpu", "reference"])
SCALES = [0.25, 0.125, 0.0625]


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def rois_of(count, seed=0):
    """Around a 100 x 76 image, so that many cross its edge."""
    return torch.cat([torch.arange(count)[:, None] % 2, crowd(8 * count, seed, side=110)[0][:count]], 1)


def pyramid(channels, seed=0):
    return [noise(2, channels, int(76 * scale), int(100 * scale), seed=seed) for scale in SCALES]


def with_gradients(pool, maps):
    maps = [each.detach().requires_grad_() for each in maps]
    pooled = pool(maps)
    upstream = torch.empty_like(pooled).copy_(noise(*pooled.shape).bfloat16())
    return pooled, *torch.autograd.grad(pooled, maps, upstream)


@torch.compiler.disable
def oracle(features, rois, size, scale, ratio, aligned):
    """The mean of bilinear samples, a sample at a time, with each cell's weight as a tent."""

    def weights(low, high, bins, length):
        low, high = low * scale - 0.5 * aligned, high * scale - 0.5 * aligned
        side = (high - low if aligned else max(high - low, 1)) / bins
        samples, matrix = ratio if ratio > 0 else math.ceil(side), torch.zeros(bins, length).double()
        for place in range(bins):
            for at in (low + side * (place + (sample + 0.5) / samples) for sample in range(samples)):
                if -1 <= at <= length:
                    distance = torch.arange(length).double() - min(max(at, 0), length - 1)
                    matrix[place] += (1 - distance.abs()).relu() / samples
        return matrix

    height, width = features.shape[2:]
    return torch.stack(
        [
            weights(y1, y2, size[0], height)
            @ features[int(image)].double()
            @ weights(x1, x2, size[1], width).T
            for image, x1, y1, x2, y2 in rois.tolist()
        ]
    ).to(features.dtype)


@BACKENDS
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 1, 3])
def test_values_and_gradients_match_the_oracle(ratio, aligned, backend):
    odd = [
        [0, 9, 9, 9, 9],
        [1, 70, 61, 11, 5],
        [0, 70, 5, 11, 61],
        [1, -301, -203, 405, 307],
        [0, 500, 0, 600, 9],
    ]
    options = torch.cat([rois_of(12), torch.tensor(odd)]), (5, 4), 0.25, ratio, aligned
    ours = with_gradients(lambda maps: roi_align(maps[0], *options, backend=backend), pyramid(20)[:1])
    assert_close(
        ours, with_gradients(lambda maps: oracle(maps[0], *options), pyramid(20)[:1]), rtol=0, atol=3e-5
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("channels", "size", "count"), [(1, 7, 9), (3, 2, 9), (16, 1, 2), (40, 7, 40), (150, 5, 40)]
)
def test_every_layout_and_dtype_matches_torchvision(channels, size, count, dtype):
    features, options = pyramid(channels)[0].to(dtype), (rois_of(count), size, 0.25, 0, True)
    expected = with_gradients(
        lambda maps: torchvision.ops.roi_align(maps[0].float(), *options).to(dtype), [features]
    )
    last, strided = features.contiguous(memory_format=torch.channels_last), features.mT.contiguous().mT
    for given in (features, last, strided):
        for layout in (torch.contiguous_format, torch.channels_last):
            pool = partial(roi_align, channels_last=layout == torch.channels_last)
            pooled, gradient = with_gradients(lambda maps, pool=pool: pool(maps[0], *options), [given])
            assert_close((pooled, gradient), expected)
            assert pooled.is_contiguous(memory_format=layout)
            assert given is not last or gradient.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("width", [9, 70])
def test_a_box_alone_gets_the_bits_that_it_gets_among_many(width):
    """Alone, only the cells beneath it are turned channels last."""
    features, rois = noise(2, 20, 60, width), rois_of(80)
    alone = [roi_align(features, roi[None], 3, 0.5, 0, True) for roi in rois]
    assert torch.equal(torch.cat(alone), roi_align(features, rois, 3, 0.5, 0, True))


def test_bf16_is_summed_in_fp32_and_rounded_once():
    features = pyramid(32)[0].bfloat16()
    features[0, 0, 5, 5] = NAN

    def pool(maps):
        return roi_align(maps[0], rois_of(60), 7, 0.25)

    with torch.autocast("cpu"):
        narrow = with_gradients(pool, [features])
    wide = [each.bfloat16() for each in with_gradients(pool, [features.float()])]
    assert_close(list(narrow), wide, rtol=0, atol=0, equal_nan=True)


def test_samples_on_the_edge_fall_as_in_torchvision():
    rois = (rois_of(300) / 2).round() * torch.tensor([0, 2, 2, 2, 2])
    for options in [(7, 0.25, 2, True), (2, 0.25, 0, False), (3, 0.25, 0, True)]:
        assert_close(
            roi_align(pyramid(16)[0], rois, *options),
            torchvision.ops.roi_align(pyramid(16)[0], rois, *options),
        )


@BACKENDS
def test_a_pyramid_pools_each_box_from_its_level(backend):
    rois, levels = rois_of(30), torch.arange(30) % 4 // 3 * 2  # None is on level 1.

    def one_by_one(maps):
        pooled = [
            torchvision.ops.roi_align(maps[level], roi[None], 7, SCALES[level])
            for roi, level in zip(rois, levels, strict=True)
        ]
        return torch.cat(pooled) + 0 * maps[1].sum()

    ours = with_gradients(
        lambda maps: roi_align(maps, rois, 7, SCALES, levels=levels, backend=backend), pyramid(24)
    )
    assert_close(ours, with_gradients(one_by_one, pyramid(24)))


@BACKENDS
def test_boxes_may_be_a_list_or_none_at_all(backend):
    features, boxes = pyramid(4)[0], [torch.zeros(0, 4), rois_of(5)[:, 1:]]
    assert_close(
        roi_align(features, boxes, 3, 0.25, backend=backend),
        torchvision.ops.roi_align(features, boxes, 3, 0.25),
    )
    pooled, gradient = with_gradients(
        lambda maps: roi_align(maps[0], boxes[:1], 3, backend=backend), [features]
    )
    assert pooled.shape == (0, 4, 3, 3) and not gradient.any()


@BACKENDS
@pytest.mark.parametrize("ratio", [0, 2])
def test_a_wild_box_gives_nan_and_spoils_no_other(ratio, backend):
    good = rois_of(4)
    wild = torch.tensor([[0, NAN, 0, 9, 9], [1, 0, 0, 9, INF], [0, -1e9, -1e9, 1e9, 1e9], [0, 0, 3e38, 9, 0]])
    (pooled, gradient), (expected, _) = (
        with_gradients(
            lambda maps, rois=rois: roi_align(maps[0], rois, 4, 0.25, ratio, backend=backend), pyramid(16)[:1]
        )
        for rois in (torch.cat([good, wild]), good)
    )
    assert torch.equal(pooled[:4], expected) and pooled[4:].isnan().all() and gradient.isfinite().all()


def big_case():
    rois, levels = rois_of(200), torch.arange(200) % 3
    return with_gradients(lambda maps: roi_align(maps, rois, 7, SCALES, levels=levels), pyramid(200))


def test_the_bits_do_not_depend_on_the_threads_or_on_a_fork():
    before, results = torch.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            torch.set_num_threads(threads)
            results.append(big_case())
        loader = DataLoader(
            [0],
            num_workers=1,
            multiprocessing_context="fork",
            timeout=60,
            collate_fn=lambda _: [each.detach() for each in big_case()],
        )
        results.extend(loader)
    finally:
        torch.set_num_threads(before)
    for result in results[1:]:
        assert_close(result, results[0], rtol=0, atol=0)


def second_derivative(function, features):
    features = features.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(function(features).pow(3).sum(), features, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), features)


def compile_anew(function):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager")


def dual_numbers(function, features):
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(features, features.cos())
        return torch.autograd.forward_ad.unpack_dual(function(dual)).tangent.clone()


@pytest.mark.parametrize(
    "derive",
    [
        second_derivative,
        dual_numbers,
        lambda function, x: torch.func.jacrev(function)(x),
        lambda function, x: torch.func.jacfwd(function)(x),
        lambda function, x: torch.func.hessian(lambda x: function(x).pow(3).sum())(x),
        lambda function, x: torch.func.vmap(function, in_dims=4)(torch.stack([x, x.cos(), -x], 4)),
        lambda function, x: compile_anew(lambda x: torch.func.jvp(function, (x,), (x.cos(),))[1])(x),
        lambda function, x: compile_anew(torch.func.grad(lambda x: function(x).square().sum()))(x),
    ],
    ids=[
        "backward twice",
        "forward mode",
        "jacrev",
        "jacfwd",
        "hessian",
        "vmap",
        "compiled jvp",
        "compiled grad",
    ],
)
def test_every_kind_of_derivative_is_right(derive):
    rois, levels, other = (
        torch.tensor([[0, 3, 2, 50, 41.0], [1, 20, 9, 70, 60]]),
        torch.tensor([1, 1]),
        pyramid(2)[0],
    )
    expected = derive(lambda x: oracle(x, rois, (2, 2), 0.0625, 2, True), pyramid(2)[2])
    ours = derive(
        lambda x: roi_align([other, x], rois, 2, [0.25, 0.0625], 2, True, levels=levels), pyramid(2)[2]
    )
    assert_close(ours, expected, rtol=1e-4, atol=1e-5)


def test_a_graph_of_dispatched_ops_holds_both_passes():
    rois = rois_of(3)

    def gradient(features):
        return torch.func.grad(lambda x: roi_align(x, rois, 2, 0.25).square().sum())(features)

    graph = make_fx(gradient)(pyramid(2)[0])
    assert_close(graph(pyramid(2, seed=1)[0]), gradient(pyramid(2, seed=1)[0]))


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_graph_is_right_on_other_inputs(graph):
    def pool(rois, levels, *maps):
        return roi_align(maps, rois, 3, SCALES, 0, True, levels=levels, channels_last=True)

    recorded = graph(pool, (rois_of(4), torch.tensor([0, 0, 1, 0]), *pyramid(16)))
    for count in (20, 1, 0):
        inputs = rois_of(count, seed=1), torch.arange(count) % 3, *pyramid(16, seed=1)
        assert_close(recorded(*inputs), pool(*inputs))


def test_torch_compile_runs_the_kernels_and_export_does_without_them():
    rois = rois_of(9)

    class Head(torch.nn.Module):
        def forward(self, maps):
            return roi_align(maps, rois, 7, SCALES, levels=torch.arange(9) % 3)

    maps = [each.contiguous(memory_format=torch.channels_last) for each in pyramid(16)]
    compiled = torch.compile(Head(), backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, maps), with_gradients(Head(), maps), rtol=0, atol=0)
    exported = torch.export.export(Head(), (maps,))
    assert "ops.reploss" not in exported.graph_module.code
    assert_close(exported.module()(maps), Head()(maps))


@BACKENDS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": torch.tensor([[2.0, 0, 0, 9, 9]])}, "box 0 has image 2, but the input has 2"),
        ({"boxes": torch.tensor([[-1.0, 0, 0, 9, 9]])}, "has image -1"),
        ({"boxes": torch.tensor([[NAN, 0, 0, 9, 9]])}, "has image nan"),
        ({"boxes": torch.zeros(1, 4)}, r"shape \[rows, 5\]"),
        ({"boxes": []}, "list is empty"),
        ({"levels": torch.tensor([3])}, "has level 3"),
        ({"levels": torch.tensor([-(2**63)])}, "has level -9"),
        ({"levels": torch.tensor([0, 0])}, "one for each box"),
        ({"levels": None}, "`levels` must say"),
        ({"input": [*pyramid(2)[:2], pyramid(3)[2]]}, "same images, channels and dtype"),
        ({"input": [torch.zeros(2, 2, 0, 4)] * 3}, "with cells"),
        ({"spatial_scale": 0.25}, "for each map"),
        ({"output_size": 0}, "output_size"),
        ({"sampling_ratio": 10**9}, "sampling_ratio"),
    ],
)
def test_bad_arguments_are_named(change, message, backend):
    good = {"input": pyramid(2), "boxes": rois_of(1), "output_size": 2, "spatial_scale": SCALES}
    with pytest.raises(ValueError, match=message):
        roi_align(**good | {"levels": torch.tensor([0]), "backend": backend} | change)


def test_a_missing_derivative_names_the_way_out():
    features, rois = pyramid(2)[0], rois_of(4)
    with pytest.raises(RuntimeError, match="pass CPU maps in float32"):
        dual_numbers(lambda x: roi_align(x, rois, 2), features.double())
    with pytest.raises(RuntimeError, match="pass them all at once"):
        torch.func.vmap(lambda rois: roi_align(features, rois, 2))(rois[:, None])
    with pytest.raises(RuntimeError, match=r"use torch\.func\.jacrev"):
        torch.autograd.functional.jacobian(lambda x: roi_align(x, rois, 2), features, vectorize=True)
