"""Runs the commands as a user does, in this process or in another."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import torch

from reploss import cli
from tests.conftest import ROOT
from tests.modeling.builders import as_words

TRAIN_NET = ROOT / "projects/RepLoss/train_net.py"
DEMO = "Demo/reploss_small.yaml"
SHORT = {"SOLVER.MAX_ITER": 2, "SOLVER.WARMUP_ITERS": 0, "MODEL.DEVICE": "cpu"}


@contextmanager
def one_thread():
    """Results then do not depend on the number of cores, and these small models gain little from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def train_words(folder, options=None, flags=(), config=DEMO):
    settings = {"OUTPUT_DIR": folder} | SHORT | (options or {})
    return [str(word) for word in ("--config-file", config, *flags, *as_words(settings))]


def reploss(*words):
    return cli.main([str(word) for word in words])


def train(*args, **kwargs):
    assert reploss("train", *train_words(*args, **kwargs)) == 0


def refusal(capsys, *words):
    """The single line with which a command fails."""
    capsys.readouterr()
    assert reploss(*words) != 0
    output = capsys.readouterr()
    assert "Traceback" not in output.out
    (line,) = output.err.splitlines()
    return line


def start_python(*words):
    paths = [str(ROOT / "kernels"), str(ROOT / "projects/RepLoss"), os.environ.get("PYTHONPATH", "")]
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env=os.environ
        | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "OMP_NUM_THREADS": "1",
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        },
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, status=0):
    """The process's standard output and error."""
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, output + errors
    return output, errors


def result(folder, name="scores.json", dataset="citypersons_val", label="model_final"):
    return json.loads(Path(folder, "inference", label, dataset, name).read_text())
