"""The benchmark runs, and its checks can fail. No test here judges a time."""

import csv

import pytest
import torch

import bench_ops


@pytest.mark.parametrize(
    ("op", "case"),
    [
        ("roi_align", "16 boxes"),
        ("nms", "100 boxes"),
        ("soft_nms", "100 boxes"),
        ("match_boxes", "proposals"),
    ],
)
def test_each_op_is_checked_and_timed(op, case, tmp_path, capsys):
    bench_ops.main(["--ops", op, "--match", case, "--seconds", "0.001", "--out", str(tmp_path)])
    rows = list(csv.DictReader((tmp_path / "ops_cpu.csv").read_text().splitlines()))
    assert len(rows) >= 2 and all(float(row["wall_us"]) > 0 for row in rows)
    assert "Against" in capsys.readouterr().out


@pytest.mark.parametrize("op", bench_ops.CASES)
def test_a_different_result_is_refused(op):
    with pytest.raises(AssertionError):
        bench_ops.check_agreement(op, torch.arange(9.0), torch.arange(9.0) + 1)
