"""The benchmarks run, and their checks can fail. No test here judges a time."""

import csv
import os
import subprocess
import sys

import pytest
import torch

import bench_loss
from speed import loss_report
from speed.loss_cases import CASES, generated_scenes, make_batches, real_scenes
from tests.conftest import needs_detectron2


def gpu_check(request, *arguments, **environment):
    command = [sys.executable, request.config.rootpath / "bench" / "gpu_check.py", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_gpu_check_rehearses_through_the_interpreter(request, tmp_path):
    pytest.importorskip("triton")
    result = gpu_check(request, "--rehearse", "--out", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = read_rows(tmp_path / "loss_cpu.csv")
    assert len(rows) == 2 * 3 * 2 and (tmp_path / "loss_cpu.png").exists()
    assert all(row["checked"] == "True" and "rehearsal" in row["hardware"] for row in rows)


def test_the_gpu_check_refuses_to_run_interpreted(request):
    result = gpu_check(request, TRITON_INTERPRET="1")
    assert result.returncode != 0 and "TRITON_INTERPRET is set" in result.stderr


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_inputs_have_the_stated_size(case, real_data):
    for scenes in (generated_scenes(), real_scenes(real_data / "citypersons/annotations/anno_val.mat")):
        first, second = make_batches(case, scenes, 2, "cpu")
        assert first.pred.shape == (case.images, case.rows, 4) and not torch.equal(first.pred, second.pred)
        assert (first.target >= 0).sum(1).tolist() == [case.positives] * case.images
        assert (first.target.gather(1, first.positive_rows) >= 0).all()
        assert first.truth.shape[1] == (case.people or second.truth.shape[1])


def measure_with_reference(monkeypatch, replacement):
    monkeypatch.setattr("reploss_kernels.repulsion.reference.smooth_ln", replacement)
    arguments = bench_loss.parse_arguments(["--device", "cpu", "--no-compile", "--seconds", "0"])
    return bench_loss.measure("repulsion", make_batches(CASES[0], generated_scenes(), 2, "cpu"), arguments)


def test_results_that_disagree_are_not_timed(monkeypatch):
    with pytest.raises(SystemExit, match="eager differs from the fused result"):
        measure_with_reference(monkeypatch, lambda x, sigma: x)


def test_running_out_of_memory_is_recorded(monkeypatch):
    rows = measure_with_reference(monkeypatch, lambda x, sigma: torch.empty(2**60))
    assert {row["contender"]: row["status"] for row in rows}["eager"] == "out of memory"
    table = loss_report.table(
        [row | {"loss": "repulsion", "case": "a"} for row in rows], "repulsion", "forward"
    )
    assert "out of memory" in table


@needs_detectron2
def test_the_step_benchmark_times_each_scope(tmp_path):
    import bench_step

    options = ["--config-file", "Demo/reploss_small.yaml", "--height", "96", "--seconds", "0", "--out"]
    bench_step.main([*options, str(tmp_path / "step.csv"), "SOLVER.IMS_PER_BATCH", "2"])
    rows = read_rows(tmp_path / "step.csv")
    assert len({(row["scope"], row["backend"]) for row in rows}) == 6
    assert all(float(row["low_95"]) <= float(row["added_ms"]) <= float(row["high_95"]) for row in rows)
