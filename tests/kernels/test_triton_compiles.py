"""What can be shown about the GPU code without a GPU."""

import json
import os
import subprocess
import sys

import pytest

from tests.kernels.harness import Backend, crowd, residuals

pytest.importorskip("triton")


def run_compiled(request, program, *arguments):
    output = subprocess.check_output(
        [sys.executable, "-m", f"tests.kernels.{program}", *arguments],
        cwd=request.config.rootpath,
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    return json.loads(output)


def test_the_launcher_hands_over_what_tritons_own_call_does(request):
    launches = run_compiled(request, "launch_kernels")
    assert len(launches) == 6
    for launch in launches:
        assert launch["ours"] == launch["tritons"]
        wanted = [{"Tensor": "u64", "int": "u32", "float": "f32"}[kind] for kind in launch["given"]]
        assert launch["parameters"][: len(wanted)] == wanted


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_120", "gfx942"])
def test_every_specialisation_compiles(target, request):
    kernels = run_compiled(request, "compile_kernels", target)
    # Gather and backward for two losses and three dtypes, two forms of repel, and compact.
    assert len(kernels) == 15
    for kernel in kernels:
        assert kernel["binary_bytes"] > 0
        assert kernel["signatures"] == 1, (
            f"{kernel['name']} would be launched with types it was not compiled for"
        )
    if target != "gfx942":
        assert all(kernel["STACK"] == kernel["LOCAL"] == 0 for kernel in kernels), kernels
        atomics = {atomic for kernel in kernels for atomic in kernel["atomics"]}
        assert atomics and all(atomic.endswith(("u32", "s32")) for atomic in atomics)


@pytest.mark.parametrize("make", [crowd, residuals])
def test_two_launches_forward_and_one_backward(make, monkeypatch):
    launches = []
    monkeypatch.setattr("reploss_kernels.fused.INTERPRETED", True)
    monkeypatch.setattr("reploss_kernels.fused.triton_fault", lambda device: "")
    monkeypatch.setattr("reploss_kernels.gpu.launch.Kernel.__call__", lambda *call: launches.append(call))
    backend = Backend("triton", "cpu")
    terms = backend.call(*backend.place(make(0, images=7, rows=3000)))
    assert len(launches) == 2
    sum(terms).backward()
    assert len(launches) == 3
