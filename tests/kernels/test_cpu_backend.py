"""Threads, forks and the disk cache."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from numba import njit

import reploss_kernels
from reploss_kernels.cpu import lanes
from reploss_kernels.cpu.positives import list_positives
from reploss_kernels.cpu.threads import run_parts
from tests.kernels.harness import Backend, crowd

CPU = Backend("cpu", "cpu")
LARGE = crowd(0, rows=1500, truths=30, positive=1)  # Enough to be split into parts.


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_result_does_not_depend_on_the_thread_count(set_threads):
    results = []
    for threads in (1, 2, 3, 2 * os.cpu_count() + 1):
        set_threads(threads)
        results.append(CPU.run(LARGE))
        assert torch.get_num_threads() == threads
    assert all(all(map(torch.equal, result, results[0])) for result in results)


@pytest.mark.parametrize("threads", [1, 3])
def test_uses_as_many_threads_as_torch(set_threads, threads):
    set_threads(threads)
    meeting, calls = threading.Barrier(threads, timeout=30), []
    run_parts(lambda first, step: (meeting.wait(), calls.append((first, step))), 16)
    assert sorted(calls) == [(first, threads) for first in range(threads)]


def test_concurrent_callers():
    wanted = CPU.run(LARGE)
    with ThreadPoolExecutor(3) as pool:
        assert all(all(map(torch.equal, result, wanted)) for result in pool.map(CPU.run, [LARGE] * 6))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_runs_before_inside_and_after_forked_loader_workers():
    def loss(_):
        torch.set_num_threads(2)
        return torch.stack(reploss_kernels.repulsion_loss(**LARGE))

    wanted = torch.stack(reploss_kernels.repulsion_loss(**LARGE))
    loader = torch.utils.data.DataLoader(
        range(3), collate_fn=loss, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    for result in loader:
        assert torch.equal(result, wanted)
        assert torch.equal(torch.stack(reploss_kernels.repulsion_loss(**LARGE)), wanted)


def test_compiled_code_is_cached_until_a_formula_changes(tmp_path):
    package = tmp_path / "reploss_kernels"
    shutil.copytree(
        Path(reploss_kernels.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    program = """
import torch
from reploss_kernels import compactness_loss
from reploss_kernels.compactness.cpu import _compactness
loss = compactness_loss(torch.full((2, 4), 3.0), torch.tensor([0, 0]), 1)
print(loss.item(), len(_compactness.stats.cache_hits))
"""

    def run(**variables):
        command, environment = [sys.executable, "-c", program], os.environ | variables
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run() == ["10.0", "0"]
    assert run() == ["10.0", "1"]
    formulas = package / "compactness/formulas.py"
    formulas.write_text(formulas.read_text().replace("size - 0.5 * beta", "size - 0.25 * beta"))
    assert run() == ["11.0", "0"]

    # Files in the place of both cache folders stand for a read-only disk, also for root.
    shutil.rmtree(package / "compactness/__pycache__")
    (package / "compactness/__pycache__").touch()
    assert run(HOME=str(formulas), XDG_CACHE_HOME=str(formulas)) == ["11.0", "0"]


def test_the_vector_logarithm_is_as_good_as_fp32():
    @njit
    def take_logs(table):
        for block in range(len(table)):
            lanes.store(table, block, 0, lanes.log(lanes.load(table, block, 0)))

    x = np.concatenate([np.geomspace(1e-4, 1, 8000), 1 - np.geomspace(1e-7, 0.5, 8000)]).astype(np.float32)
    table = x.reshape(-1, 1, lanes.WIDTH).copy()
    take_logs(table)
    np.testing.assert_allclose(table.ravel(), np.log(x.astype(np.float64)), rtol=4e-7)


def test_positives_are_listed_in_order_and_within_bounds():
    listed, random = njit(lambda target, rows: list_positives(target, rows)), np.random.default_rng(0)
    for length in (1, 63, 64, 65, 128, 1000):
        for share in (0, 0.03, 0.5, 0.97, 1):
            target = np.where(random.random(length) < share, random.choice([0, 2**62], length), -(2**40))
            rows = np.full(length + 8, 7777, np.uint32)
            count = listed(target, rows)
            assert rows[:count].tolist() == np.flatnonzero(target >= 0).tolist()
            assert (rows[length:] == 7777).all()
