"""What only a real device can show."""

import pytest
import torch

from reploss_kernels import resolve_backend
from reploss_kernels.fused import INTERPRETED
from tests.kernels.harness import Backend, crowd, differentiable, residuals

pytestmark = [
    pytest.mark.skipif(INTERPRETED or not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.parametrize("make", [crowd, residuals]),
]
GPU = Backend("auto", "cuda")


@pytest.fixture(autouse=True)
def plain_allocation(poisoned_buffers):
    """Filling fresh buffers would add launches of its own."""
    torch.use_deterministic_algorithms(False)


def step(values, others, upstream=None):
    terms = GPU.call(values, others)
    return *(term.detach() for term in terms), *torch.autograd.grad(terms, values, upstream)


def test_auto_is_triton_on_every_gpu(make):
    """Or the tests below would pass on the reference."""
    for index in range(torch.cuda.device_count()):
        assert resolve_backend("auto", f"cuda:{index}") == "triton"
        Backend("auto", f"cuda:{index}").check(make(0))


def test_a_first_call_inside_a_capture(make, monkeypatch):
    values, others = GPU.place(make(0))
    wanted = step(*GPU.place(make(0)))
    monkeypatch.setattr("reploss_kernels.trial._faults", {})
    monkeypatch.setattr("reploss_kernels.fused._warned", set())
    graph = torch.cuda.CUDAGraph()
    with pytest.warns(RuntimeWarning, match="graph capture"), torch.cuda.graph(graph):
        outputs = step(values, others)
    graph.replay()
    torch.testing.assert_close(outputs, wanted, rtol=1e-4, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_no_host_sync(make):
    inputs = GPU.place(make(0, rows=512))
    wanted = step(*inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = step(*inputs)
        with pytest.raises(RuntimeError, match="synchroniz"):
            actual[0].item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, actual, wanted))


def test_three_launches_in_all(make):
    inputs = GPU.place(make(0, rows=512) | {"image_weights": torch.ones(2)})
    upstream = [torch.ones_like(term) for term in step(*inputs)[:-1]]
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True
    ) as profile:
        step(*inputs, upstream)
        torch.cuda.synchronize()
    assert sum(event.device_type.name == "CUDA" for event in profile.events()) == 3


def test_a_captured_graph_follows_new_inputs(make):
    values, others = GPU.place(make(0, rows=512, truths=20))
    step(*GPU.place(make(0)))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step(values, others)
    for seed, positive in enumerate((0.9, 0, 0.1)):
        new_values, new_others = GPU.place(make(seed, rows=512, truths=20, positive=positive))
        values.data.copy_(new_values)
        for key, value in new_others.items():
            if torch.is_tensor(value):
                others[key].copy_(value)
        graph.replay()
        assert all(map(torch.equal, outputs, step(new_values, new_others)))


def test_runs_on_the_current_stream(make):
    values, others = GPU.place(make(0, rows=512))
    wanted = step(values, others)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        late = torch.zeros_like(values)
        torch.cuda._sleep(50_000_000)  # On any other stream the kernels would read the zeros.
        actual = step(late.copy_(values.detach()).requires_grad_(), others)
    torch.cuda.synchronize()
    assert all(map(torch.equal, actual, wanted))


def test_new_sizes_compile_nothing(make, monkeypatch):
    step(*GPU.place(make(0)))
    monkeypatch.setattr("triton.compile", lambda *_: pytest.fail("compiled again"))
    for size in ((1, 1, 1), (2, 16, 16), (5, 1025, 3), (1, 40000, 257)):
        assert step(*GPU.place(make(0, *size)))[-1].isfinite().all()


def test_memory_is_linear_in_rows(make):
    for rows in (4096, 32768):
        inputs = make(0, 1, rows, 50, positive=1)
        placed = GPU.place(inputs)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(*placed)
        assert torch.cuda.max_memory_allocated() - before < 10 * differentiable(inputs).nbytes


def test_no_race_between_programs(make):
    """Alternating inputs reuse one workspace, so a sum read too early would be the other input's."""
    inputs = [GPU.place(make(seed, 24, 300, 40)) for seed in range(2)]
    wanted = [step(*placed) for placed in inputs]
    differences = torch.zeros((), device="cuda")
    for turn in range(2000):
        for actual, true in zip(step(*inputs[turn % 2]), wanted[turn % 2], strict=True):
            differences += (actual != true).sum()
    assert differences.item() == 0
