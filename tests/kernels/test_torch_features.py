"""Autocast, torch.compile, tracing and repeatability, on every device at hand."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from reploss_kernels.compactness.function import COMPACTNESS
from reploss_kernels.repulsion.function import REPULSION
from tests.kernels.harness import assert_gradient, assert_matches, crowd, expected, residuals

both_losses = pytest.mark.parametrize("make", [crowd, residuals])


@both_losses
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing(backend, make, dtype):
    inputs = make(0)
    with torch.autocast(backend.device, dtype):
        actual = backend.run(inputs)
    assert_matches(actual, expected(inputs))


@both_losses
def test_compiles_as_one_graph_for_any_size(backend, make):
    # On the CPU, Inductor would need a C++ compiler; everything before it is the same.
    compiler = "inductor" if backend.device == "cuda" and backend.name != "reference" else "aot_eager"

    def loss(values, others):
        return 3 * sum(backend.call(values + 0, others, reduction="sum"))

    torch.compiler.reset()
    compiled = torch.compile(loss, fullgraph=True, backend=compiler)
    for rows, truths in ((9, 3), (14, 6), (11, 5)):
        inputs = make(1, rows=rows, truths=truths)
        values, others = backend.place(inputs)
        with torch.compiler.set_stance("fail_on_recompile" if rows == 11 else "default"):
            total = compiled(values, others)
        total.backward()
        true_values, true_gradients = expected(inputs)
        assert total.item() == pytest.approx(3 * true_values.sum().item(), rel=1e-4)
        assert_gradient(values.grad.cpu(), 3 * true_gradients.sum(0))


@both_losses
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:`torch.jit.trace")
@pytest.mark.parametrize(
    "trace", [lambda f, x: make_fx(f)(x), getattr(torch.jit, "trace", None)], ids=["make_fx", "jit"]
)
def test_a_traced_call_follows_new_inputs(backend, make, trace):
    if trace is None:
        pytest.skip("this PyTorch has no torch.jit.trace")
    values, others = backend.place(make(0))

    def loss(values):
        return torch.stack(backend.call(values, others))

    torch.testing.assert_close(trace(loss, values)(1.1 * values), loss(1.1 * values))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_registered_ops_describe_themselves_truly(fused, reduction):
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    values, others = fused.place(crowd(2, rows=5))
    truth, target = others["gt_boxes"], others["target_index"]
    for op, arguments in (
        (REPULSION.op, (truth, target, None, None, 0.9, 0.0, None)),
        (COMPACTNESS.op, (target, 5, 1.0, None)),
    ):
        results = torch.library.opcheck(op, (fused.name, values, *arguments, reduction), test_utils=checks)
        assert set(results.values()) == {"SUCCESS"}


@both_losses
def test_every_run_gives_the_same_bits(fused, make):
    on_gpu = fused.device == "cuda"
    inputs = make(3, 5, 1500, 40) if on_gpu or fused.name == "cpu" else make(3)
    first = fused.run(inputs)
    for _ in range(50 if on_gpu else 2):
        assert all(map(torch.equal, fused.run(inputs), first))
