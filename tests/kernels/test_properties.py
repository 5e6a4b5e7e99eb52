"""Seeded random inputs against the oracle."""

import pytest
import torch

from tests.kernels.harness import (
    Backend,
    assert_gradient,
    assert_matches,
    crowd,
    differentiable,
    expected,
    residuals,
)

SIZES = [(1, 1, 1), (1, 1, 2), (1, 2, 2), (3, 7, 1), (2, 17, 2), (1, 33, 7), (2, 15, 17), (1, 5, 131)]


@pytest.mark.parametrize("make", [crowd, residuals])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_odd_sizes(backend, make, size):
    backend.check(make(sum(size), *size))


@pytest.mark.parametrize("seed", range(12))
def test_repulsion_settings(backend, seed):
    sigma_gt, sigma_box = [(0.9, 0), (0, 0.9), (0.5, 0.3), (1, 1)][seed % 4]
    inputs = crowd(
        seed,
        grid=[None, 1, 10][seed % 3],
        classes=[None, 2][seed // 6],
        sigma_gt=sigma_gt,
        sigma_box=sigma_box,
    )
    if seed % 5 == 0:
        inputs["proposals"] = None
    assert backend.check(inputs, 1e-3 if sigma_gt == 1 else 1e-4)[0].any(1).all()


@pytest.mark.parametrize("beta", [0, 1 / 9, 0.25, 1, 5])
def test_compactness_settings(backend, beta):
    backend.check(residuals(3, rows=29, beta=beta))


def test_more_positives_than_one_tile(backend):
    backend.check(crowd(0, images=1, rows=139, truths=23, positive=1, extent=400, classes=2))
    backend.check(residuals(0, images=1, rows=1100, truths=3, positive=1))


@pytest.mark.parametrize("make", [crowd, residuals])
def test_a_few_positives_scattered_among_many_rows(backend, make):
    assert backend.check(make(0, images=1, rows=5001, positive=0.005))[0].all()


@pytest.mark.parametrize("make", [crowd, residuals])
def test_programs_that_take_several_turns(fused, make, monkeypatch):
    if fused.name == "triton":
        for module in ("gpu.gather", "repulsion.gpu", "compactness.gpu"):
            monkeypatch.setattr(f"reploss_kernels.{module}.MAX_PROGRAMS", 2)
    else:
        monkeypatch.setattr("reploss_kernels.repulsion.cpu.STEPS_PER_PART", 8)
    fused.check(make(0, rows=1300, positive=0.03))


@pytest.mark.parametrize("make", [crowd, residuals])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_inputs_are_computed_in_fp32(backend, make, dtype):
    # Scaled so that areas overflow fp16.
    inputs = {
        k: (8 * v).to(dtype) if torch.is_tensor(v) and v.is_floating_point() else v
        for k, v in make(2).items()
    }
    (values, gradients), (true_values, true_gradients) = backend.run(inputs), expected(inputs)
    assert (values.dtype, gradients.dtype) == (torch.float32, dtype)
    torch.testing.assert_close(values.double(), true_values, rtol=1e-4, atol=0)
    # The gradient is stored in the input's dtype, so it may be one step of that dtype away.
    limits = torch.finfo(dtype)
    torch.testing.assert_close(gradients.double(), true_gradients, rtol=limits.eps, atol=2**-24)


@pytest.mark.parametrize("make", [crowd, residuals])
def test_float64_goes_to_the_reference(make):
    inputs = {
        k: v.double() if torch.is_tensor(v) and v.is_floating_point() else v for k, v in make(2).items()
    }
    assert Backend("auto", "cpu").check(inputs, 1e-11)[0].dtype == torch.float64


@pytest.mark.parametrize("make", [lambda seed: crowd(seed, classes=2), residuals])
@pytest.mark.parametrize("layout", ["strided", "transposed", "offset"])
def test_any_memory_layout(backend, make, layout):
    def lay_out(tensor):
        tensor = tensor.to(backend.device)
        if layout == "strided":
            return torch.stack([tensor, tensor], -1)[..., 1]
        if layout == "transposed":
            return tensor.transpose(0, -1).contiguous().transpose(0, -1)
        return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)

    backend.check({k: lay_out(v) if torch.is_tensor(v) else v for k, v in make(4).items()})


@pytest.mark.parametrize("dtype", [torch.int32, torch.int16, torch.int8])
def test_narrow_index_dtypes(backend, dtype):
    inputs = crowd(5, classes=2)
    backend.check(inputs | {key: inputs[key].to(dtype) for key in ("target_index", "gt_classes")})


@pytest.mark.parametrize("make", [crowd, residuals])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weighted", [False, True])
def test_weights_reductions_and_upstream_gradients(backend, make, reduction, weighted):
    inputs = make(6, images=3, rows=9, truths=3)
    inputs["target_index"][1] = -1
    weights = torch.tensor([0.5, 2, -3]) if weighted else torch.ones(3)
    true_values, true_gradients = expected(inputs)
    factors = weights.double() / (3 if reduction == "mean" else 1)
    upstream = torch.tensor([[2, 3, -0.5], [7, 0, 0.25]])[: len(true_values)]
    if reduction != "none":
        upstream = upstream[:, :1]

    values, others = backend.place(inputs | {"image_weights": weights if weighted else None})
    terms = backend.call(values, others, reduction=reduction)
    torch.autograd.backward(terms, list(upstream.to(backend.device).squeeze(1)))

    wanted = true_values * factors if reduction == "none" else (true_values * factors).sum(1)
    torch.testing.assert_close(torch.stack(terms).double().cpu(), wanted, rtol=1e-4, atol=0)
    assert_gradient(values.grad.cpu(), (true_gradients * (factors * upstream)[..., None, None]).sum(0))


@pytest.mark.parametrize("make", [crowd, residuals])
def test_a_mean_over_more_images_than_one_tile(fused, make):
    inputs = make(7, images=131, rows=3, truths=2)
    inputs["target_index"][5:-5] = -1
    terms = fused.call(*fused.place(inputs))
    torch.testing.assert_close(
        torch.stack(terms).double().cpu(), expected(inputs)[0].mean(1), rtol=1e-4, atol=0
    )


@pytest.mark.parametrize("make", [crowd, residuals])
@pytest.mark.parametrize(
    "size", [(16, 512, 30, 0.25), (4, 512, 100, 1), (2, 2049, 40, 1), (3, 70001, 300, 0.01)], ids=str
)
def test_large_inputs_against_the_float64_reference(fused, make, size):
    if fused == Backend("triton", "cpu"):
        pytest.skip("too slow for the interpreter; runs on CUDA")
    # Whole pixels, so that fp32 and fp64 agree on which of two close neighbours is the nearer.
    inputs = make(8, *size) if make is residuals else make(8, *size, extent=900, grid=1, classes=2)
    double = inputs | {next(iter(inputs)): differentiable(inputs).double()}
    assert_matches(fused.run(inputs), Backend("reference", "cpu").run(double))
