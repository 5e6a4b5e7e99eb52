"""What can be shown about the GPU code without a GPU."""

import json
import os
import subprocess
import sys

import pytest

from tests.kernels.harness import Backend, crowd, residuals

pytest.importorskip("triton")


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
def test_every_specialisation_compiles(target, request):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.kernels.compile_kernels", target],
        cwd=request.config.rootpath,
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    kernels = json.loads(output)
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
