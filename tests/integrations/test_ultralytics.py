"""Importing Ultralytics patches torch, PIL, OpenCV and thread counts, so it happens in other processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.conftest import ROOT, needs_detectron2


@pytest.fixture
def python(tmp_path):
    """Runs Python where Ultralytics is offline, installs nothing, and writes under `tmp_path` only."""
    settings = tmp_path / "Ultralytics"
    settings.mkdir()
    (settings / "Arial.ttf").touch()  # It would download one, offline or not.
    environment = os.environ | {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(tmp_path),
        "ULTRALYTICS_API_KEY": "",
        "MPLCONFIGDIR": str(tmp_path / "matplotlib"),
        "HOME": str(tmp_path / "home"),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(
            [*map(str, (ROOT / "kernels", ROOT / "projects/RepLoss", ROOT)), os.environ.get("PYTHONPATH", "")]
        ),
    }

    def run(*words):
        command = [sys.executable, *map(str, words)]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_cases_that_import_ultralytics(python, tmp_path):
    cases = Path(__file__).with_name("ultralytics_cases.py")
    result = python("-m", "pytest", cases, "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path / "cases")
    assert result.returncode == 0, result.stdout + result.stderr
    assert not (tmp_path / "home").exists()


@needs_detectron2
def test_a_study_trains_and_scores_yolo(python, tmp_path):
    study = yaml.safe_load((ROOT / "bench/studies/yolo_generated.yaml").read_text())
    study |= {"scenes": {"train": 2, "val": 2}, "warm_up": None, "arms": {"reploss": {"epochs": 1}}}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(study))
    result = python(ROOT / "bench/ablation.py", "study.yaml", "--seeds", 0, "--out", "out")
    assert result.returncode == 0, result.stdout + result.stderr
    run = tmp_path / "out/arms/reploss/seed_0"
    assert "rep_gt_loss" in (run / "yolo/results.csv").read_text()
    assert "reasonable MR-2 at its best NMS" in (tmp_path / "out/validation.md").read_text()
    shares = np.loadtxt(run / "data/labels/0.txt", ndmin=2)[:, 1:]
    assert shares.min() > 0 and shares.max() <= 1 and np.median(shares[:, 3] / shares[:, 2]) > 3


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("import sys; sys.modules['ultralytics'] = None", 'pip install ".[ultralytics]"'),
        ("import ultralytics; ultralytics.__version__ = '8.4.99'", "8.4.104 or later, not 8.4.99"),
    ],
    ids=["missing", "too old"],
)
def test_it_says_what_to_install(python, before, message):
    line = python("-c", f"{before}; import reploss.integrations.ultralytics").stderr.splitlines()[-1]
    assert "UserError" in line and message in line
