"""What released versions stored opens whole. The samples lie beside the real data."""

import json
import shutil

import numpy as np
import pytest

from tests.engine.commands import reploss
from tests.engine.test_training import checkpoint


@pytest.fixture(params=["ecf6574"])
def stored(request, real_data, tmp_path):
    source = real_data.parent / "stored" / request.param
    if not source.is_dir():
        pytest.skip(f"no stored run at {source}")
    copy = shutil.copytree(source, tmp_path / "stored", copy_function=shutil.copyfile)
    (copy / "run").chmod(0o755)
    return copy


def test_a_stored_checkpoint_gives_its_detections_again(stored, tmp_path):
    images = stored / "data/citypersons/leftImg8bit/val/generated"
    assert reploss("predict", stored / "run/model_final.pth", images, "--out", tmp_path / "out") == 0
    found, expected = (
        json.loads((folder / "detections.json").read_text()) for folder in (tmp_path / "out", stored)
    )
    assert [row["image_id"] for row in found] == [row["image_id"] for row in expected]
    for key, tolerance in (("bbox", 0.01), ("score", 1e-4)):
        np.testing.assert_allclose(
            *([row[key] for row in rows] for rows in (found, expected)), atol=tolerance
        )


def test_a_stored_run_trains_on(stored, use_data):
    use_data(stored / "data")
    run = stored / "run"
    words = ["--config-file", run / "config.yaml", "--resume", "SOLVER.MAX_ITER", 202, "OUTPUT_DIR", run]
    assert reploss("train", *words) == 0
    assert checkpoint(run)["iteration"] == 201 and checkpoint(run, "model_0000199.pth")["iteration"] == 199
