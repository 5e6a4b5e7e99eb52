"""The trial of the Triton kernels on first use, and what "auto" and "triton" do when it fails."""

import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from reploss_kernels import fused, resolve_backend, trial
from tests.kernels.conftest import TRITON
from tests.kernels.harness import Backend, crowd, residuals

launch = pytest.importorskip("reploss_kernels.gpu.launch")
AUTO = Backend("auto", TRITON.device)


@pytest.fixture(autouse=True)
def trials(monkeypatch):
    """No device has been tried, and "auto" means Triton on the one at hand. Lists the devices tried."""
    tried, find_fault = [], trial._find_fault
    monkeypatch.setattr(trial, "_faults", {})
    monkeypatch.setattr(fused, "_warned", set())
    monkeypatch.setattr(trial, "_find_fault", lambda device: tried.append(device) or find_fault(device))
    monkeypatch.setitem(fused.AUTOMATIC, TRITON.device, "triton")
    return tried


@pytest.fixture
def broken(monkeypatch):
    def fail(*call):
        raise OSError("Cannot find ptxas\non PATH")

    monkeypatch.setattr(launch.Kernel, "__call__", fail)


@pytest.fixture
def two_gpus(monkeypatch):
    """As PyTorch would describe them: a Pascal card, and the current one, on which the kernels agree."""
    monkeypatch.setattr(trial, "_agrees", lambda loss, device: True)
    for name, answer in {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "current_device": lambda: 1,
        "get_device_capability": lambda device: [(6, 1), (9, 0)][device.index],
        "get_sync_debug_mode": lambda: 0,
        "is_current_stream_capturing": lambda: False,
    }.items():
        monkeypatch.setattr(torch.cuda, name, answer)


def test_callers_on_several_threads_share_one_trial(trials):
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(resolve_backend, ["auto", "triton"] * 3, [AUTO.device] * 6)) == {"triton"}
    AUTO.check(residuals(0))
    assert len(trials) == 1


def test_a_failure_is_told_once_and_the_reference_takes_over(broken, trials):
    with pytest.warns(
        RuntimeWarning, match="reference backend.*Cannot find ptxas on PATH.*pip install"
    ) as told:
        AUTO.check(crowd(0))
        AUTO.check(residuals(0))
        assert resolve_backend("auto", AUTO.device) == "reference"
    assert len(told) == len(trials) == 1


def test_triton_by_name_raises_every_time(broken):
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"'triton' cannot run on .*Cannot find ptxas.*pip install"):
            TRITON.run(crowd(0))


@pytest.mark.parametrize("op", ["repulsion", "compactness"])
@pytest.mark.parametrize("factor", [1.01, float("nan")])
def test_wrong_gradients_fail_it(op, factor, monkeypatch):
    kernels = trial.kernels(f"reploss_kernels.{op}", "triton")
    backward = kernels.backward
    monkeypatch.setattr(kernels, "backward", lambda *arguments: factor * backward(*arguments))
    with pytest.raises(RuntimeError, match=f": reploss_kernels.{op} gave wrong values"):
        resolve_backend("triton", TRITON.device)


def test_it_ignores_the_callers_modes_and_leaves_its_random_numbers():
    state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast(AUTO.device), torch.device("meta"):
            assert resolve_backend("triton", AUTO.device) == "triton"
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_first_call_inside_a_checkpoint():
    values, others = AUTO.place(residuals(0))
    checkpoint(AUTO.call, values, others, use_reentrant=False)[0].backward()
    assert torch.equal(values.grad, torch.autograd.grad(AUTO.call(values, others), values)[0])


@pytest.mark.filterwarnings("ignore:The losses use")
@pytest.mark.parametrize("works", [True, False])
def test_a_first_call_inside_torch_compile(works, request, trials):
    if not works:
        request.getfixturevalue("broken")
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        AUTO.call, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    inputs = AUTO.place(residuals(0))
    torch.testing.assert_close(compiled(*inputs), Backend("reference", AUTO.device).call(*inputs))
    assert ("reploss.compactness" in graphs[0].code) == works
    assert len(graphs) == len(trials) == 1


def test_each_gpu_has_its_own_verdict(two_gpus, trials):
    with pytest.warns(RuntimeWarning, match="cuda:0.*compute capability 7.0"):
        chosen = [resolve_backend("auto", device) for device in ("cuda:0", "cuda:1", "cuda", "cuda:0")]
    assert chosen == ["reference", "triton", "triton", "reference"]
    assert len(trials) == 2
    with pytest.raises(RuntimeError, match="finds no such GPU"):
        resolve_backend("triton", "cuda:2")


def test_nothing_is_tried_inside_a_graph_capture(two_gpus, trials, monkeypatch):
    with monkeypatch.context() as capture:
        capture.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        with pytest.warns(RuntimeWarning, match="before capturing"):
            assert resolve_backend("auto", "cuda") == "reference"
        assert resolve_backend("triton", "cuda") == "triton"
    assert not trials
    assert resolve_backend("auto", "cuda") == "triton"
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with warnings.catch_warnings(action="error"):
        assert resolve_backend("auto", "cuda") == "triton"


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path)})
    monkeypatch.setattr(sys, "prefix", str(tmp_path))


def test_a_missing_compiler_is_named(broken, no_compiler):
    with pytest.raises(RuntimeError, match="install gcc, or set CC"):
        resolve_backend("triton", TRITON.device)


def test_missing_headers_are_named(broken, monkeypatch, tmp_path):
    monkeypatch.setenv("CC", sys.executable)
    monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
    with pytest.raises(RuntimeError, match="install Python's headers"):
        resolve_backend("triton", TRITON.device)


def test_the_environments_compiler_serves_without_activation(two_gpus, no_compiler, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/gcc").touch(mode=0o755)
    resolve_backend("triton", "cuda")
    assert os.environ["CC"] == str(tmp_path / "bin/gcc")


def test_other_backends_need_no_trial(trials, monkeypatch):
    monkeypatch.setitem(fused.AUTOMATIC, "cpu", "cpu")
    assert resolve_backend() == resolve_backend("cpu") == "cpu"
    assert resolve_backend("auto", "cuda", torch.float64) == resolve_backend("auto", "mps") == "reference"
    with pytest.raises(ValueError, match="'cpu' needs CPU tensors"):
        resolve_backend("cpu", "cuda")
    with pytest.raises(ValueError, match="backend must be"):
        resolve_backend("gpu")
    assert not trials
