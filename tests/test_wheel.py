"""The wheel, built from a copy of the sources and used from outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from reploss.demo.scenes import write_split
from tests.conftest import ROOT, needs_detectron2

SOURCES = ("kernels", "projects", "setup.py", "pyproject.toml", "README.md", "LICENSE")


def source_files(folder):
    return {
        path.relative_to(folder)
        for path in folder.rglob("*")
        if path.suffix in (".py", ".yaml", ".jinja", ".typed")
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    copy, site = tmp_path_factory.mktemp("copy"), tmp_path_factory.mktemp("site")
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, copy / name)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", site, copy], check=True)
    return site


def test_it_holds_every_module_and_config(site):
    project = source_files(ROOT / "projects/RepLoss")
    wanted = source_files(ROOT / "kernels") | {path for path in project if path.parts[0] == "reploss"}
    wanted |= {"reploss" / path for path in project if path.parts[0] == "configs"}
    assert source_files(site) == wanted


@needs_detectron2
def test_its_command_trains_a_shipped_config(site, tmp_path):
    write_split(tmp_path, "train", 2)
    environment = os.environ | {"PYTHONPATH": str(site), "DETECTRON2_DATASETS": str(tmp_path)}

    def run(*words):
        return subprocess.check_output([sys.executable, *words], env=environment, cwd=tmp_path, text=True)

    assert run("-c", "import reploss; print(reploss.__file__)").startswith(str(site))
    options = [
        "SOLVER.MAX_ITER",
        "1",
        "DATASETS.TEST",
        "()",
        "OUTPUT_DIR",
        "run",
        "MODEL.REPLOSS.BACKEND",
        "reference",
    ]
    assert "loss_rep_gt" in run(
        site / "bin/reploss", "train", "--config-file", "Demo/reploss_small.yaml", *options
    )
    assert (tmp_path / "run/model_final.pth").exists()
