"""`make env`'s choices, with stand-ins for conda, Python and the driver that only record their calls."""

import os
import shutil
import subprocess

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")

CUDA_BUILD = "touch .venv/conda-meta/{detectron2-0.6-cuda129py312_1,triton-3.6.0-cuda129py312_1}.json"


def make_env(folder, has_driver, on_install):
    for name in ("Makefile", "environment.yml", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, folder)
    (folder / ".venv/conda-meta").mkdir(parents=True)
    tools = folder / ".venv/bin"
    tools.mkdir()
    for name, body in {
        "nvidia-smi": "true" if has_driver else "false",
        "micromamba": f'if [ "$1" = install ]; then {on_install}; fi',
        "python": 'if [ "$3" = list ]; then echo torch==2.10.0; fi',
    }.items():
        (tools / name).write_text(f'#!/usr/bin/env bash\necho {name} "$@" >> calls\n{body}\n')
        (tools / name).chmod(0o755)
    environment = {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["make", "env"], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return (folder / "calls").read_text(), done.stderr


def test_a_gpu_gets_the_cuda_build_pypis_triton_and_a_trial(tmp_path):
    calls, warnings = make_env(tmp_path, has_driver=True, on_install=CUDA_BUILD)
    assert "--force-reinstall --no-deps triton==3.6.0\n" in calls
    assert "resolve_backend" in calls and not warnings


def test_a_cpu_build_beside_a_driver_is_reported(tmp_path):
    _, warnings = make_env(tmp_path, has_driver=True, on_install="false")
    assert "has an NVIDIA driver, but the solver gave a CPU build" in warnings


def test_without_a_driver_nothing_is_said_of_gpus(tmp_path):
    calls, warnings = make_env(tmp_path, has_driver=False, on_install=CUDA_BUILD)
    assert "cuda" not in calls and "triton" not in calls and not warnings
