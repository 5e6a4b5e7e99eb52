"""Whatever stops a run, its steps and its scores are kept."""

import hashlib
import os
import shutil
import signal
import time

import pytest
import torch
from PIL import Image

from reploss.engine import Trainer
from tests.engine.commands import (
    TRAIN_NET,
    finish,
    refusal,
    result,
    start_python,
    train,
    train_words,
)
from tests.engine.test_training import NO_TEST, checkpoint


def last_step(run):
    return checkpoint(run, (run / "last_checkpoint").read_text())["iteration"]


@pytest.fixture
def data(scenes, tmp_path, use_data):
    use_data(shutil.copytree(scenes, tmp_path / "data"))
    return tmp_path / "data/citypersons/leftImg8bit"


def cut_jpeg(path):
    Image.open(path).save(path, "JPEG")
    os.truncate(path, path.stat().st_size // 2)


def overwrite_pixels(path):
    content = bytearray(path.read_bytes())
    content[100:1100] = b"\xff" * 1000
    path.write_bytes(content)


DAMAGE = {
    "images are missing": lambda path: path.unlink(),
    "not a readable image": lambda path: path.write_text("text"),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "not a readable": cut_jpeg,
    "cannot be used": overwrite_pixels,
    "pixels that its annotations say": lambda path: Image.open(path).resize((99, 50)).save(path),
}


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_image_is_named_before_the_first_step(message, split, data, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Trainer, "run_step", pytest.fail)
    image = max(data.glob(f"{split}/*/*.png"))
    DAMAGE[message](image)
    line = refusal(capsys, "train", *train_words(tmp_path / "run"))
    assert message in line and image.name in line and line.count("1 of ") == 1


def before_step(monkeypatch, number, action):
    step = Trainer.run_step
    monkeypatch.setattr(Trainer, "run_step", lambda self: (self.iter == number and action(), step(self)))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")
@pytest.mark.parametrize(("split", "workers"), [("train", 0), ("train", 1), ("val", 0)])
def test_an_image_that_goes_bad_later_loses_no_step(split, workers, data, tmp_path, capsys, monkeypatch):
    image, steps, record = max(data.glob(f"{split}/*/*.png")), [], Trainer._record
    before_step(monkeypatch, 1, lambda: image.write_text("cut off"))
    monkeypatch.setattr(
        Trainer, "_record", lambda self, *given: (steps.append(self.iter), record(self, *given))
    )
    options = {"SOLVER.MAX_ITER": 20, "TEST.EVAL_PERIOD": 15 if split == "train" else 3}
    line = refusal(
        capsys, "train", *train_words(tmp_path / "run", options | {"DATALOADER.NUM_WORKERS": workers})
    )
    assert "not a readable image" in line and image.name in line and "Traceback" not in line
    assert last_step(tmp_path / "run") == steps[-1] > 0


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "reploss: out of memory; lower SOLVER.IMS_PER_BATCH"),
        (
            lambda: exec("raise torch.OutOfMemoryError"),
            "the GPU is out of memory; lower SOLVER.IMS_PER_BATCH",
        ),
    ],
)
def test_running_out_of_memory_says_what_to_lower(fail, message, tmp_path, capsys, monkeypatch):
    before_step(monkeypatch, 1, fail)
    assert message in refusal(capsys, "train", *train_words(tmp_path))
    assert last_step(tmp_path) == 0


@pytest.mark.parametrize(
    ("number", "processes", "whole_group"),
    [
        (signal.SIGHUP, 1, False),
        (signal.SIGTERM, 1, True),
        (signal.SIGTERM, 2, False),
        (signal.SIGINT, 2, True),
    ],
)
def test_a_signal_saves_a_checkpoint_to_resume_from(number, processes, whole_group, tmp_path):
    options = NO_TEST | {"SOLVER.MAX_ITER": 5000, "DATALOADER.NUM_WORKERS": 1, "INPUT.MIN_SIZE_TRAIN": (64,)}
    # Under nohup or `&` this signal is ignored, and the run would rightly keep ignoring it.
    inherited = signal.signal(number, signal.SIG_DFL)
    process = start_python(TRAIN_NET, *train_words(tmp_path, options, ["--num-gpus", processes]))
    signal.signal(number, inherited)
    metrics = tmp_path / "metrics.json"
    while process.poll() is None and not (metrics.exists() and metrics.stat().st_size):
        time.sleep(0.05)
    (os.killpg if whole_group else os.kill)(process.pid, number)
    output, errors = finish(process, 128 + number)
    assert errors.count("\n") == 1 and f"stopped by {number.name}" in errors and "Traceback" not in output
    steps = last_step(tmp_path) + 1
    assert steps >= 20
    train(tmp_path, NO_TEST | {"SOLVER.MAX_ITER": steps + 1}, ["--resume"])
    assert last_step(tmp_path) == steps


@pytest.mark.parametrize("room", [100, 100_000], ids=["for nothing", "for logs"])
def test_a_full_disk_gives_one_line_and_keeps_the_earlier_checkpoint(room, tmp_path):
    script = f"""
import resource, sys
from reploss.cli import main
from reploss.engine import Trainer
step = Trainer.run_step
def fill_up(self):
    if self.iter == 19:
        resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
    step(self)
Trainer.run_step = fill_up
sys.exit(main(["train", *sys.argv[1:]]))
"""
    options = NO_TEST | {"SOLVER.MAX_ITER": 40, "SOLVER.CHECKPOINT_PERIOD": 15, "INPUT.MIN_SIZE_TRAIN": (64,)}
    output, errors = finish(start_python("-c", script, *train_words(tmp_path, options)), 2)
    assert errors.count("\n") == 1 and "make room" in errors and "Traceback" not in output
    assert last_step(tmp_path) == 14 and [path.name for path in tmp_path.glob("*.pth")] == [
        "model_0000014.pth"
    ]


def all_scores(out):
    return {
        path.parts[-3]: result(out, label=path.parts[-3]) for path in out.glob("inference/*/*/scores.json")
    }


def test_scores_of_other_checkpoints_or_settings_never_replace_each_other(tmp_path):
    for name, seed in (("A", 1), ("B", 2)):
        train(tmp_path / name / "run", NO_TEST | {"SEED": seed})
    a, b = (tmp_path / name / "run/model_final.pth" for name in "AB")
    out, few = tmp_path / "scores", {"TEST.DETECTIONS_PER_IMAGE": 3}
    for weights, options in ((a, {}), (b, {}), (a, few), (a, {"SEED": 7}), (b, {}), (a, few)):
        train(out, options | {"MODEL.WEIGHTS": weights}, ["--eval-only"])
    made_by = {label: scores["made_by"] for label, scores in all_scores(out).items()}
    assert sorted(
        (each["checkpoint"], each["config"]["TEST.DETECTIONS_PER_IMAGE"]) for each in made_by.values()
    ) == [(str(a), 3), (str(a), 1000), (str(b), 1000)]
    assert made_by["run-model_final"]["checkpoint_sha256"] == hashlib.sha256(a.read_bytes()).hexdigest()


def test_each_checkpoint_of_a_run_keeps_its_own_scores(tmp_path):
    for steps in (2, 3):
        train(tmp_path, {"SOLVER.MAX_ITER": steps, "TEST.EVAL_PERIOD": 1}, ["--resume"])
    scores = all_scores(tmp_path)
    assert sorted(scores) == ["model_0000000", "model_0000001", "model_final"]
    for label, each in scores.items():
        digest = hashlib.sha256((tmp_path / f"{label}.pth").read_bytes()).hexdigest()
        assert each["made_by"]["checkpoint_sha256"] == digest


def test_weights_named_on_the_command_line_are_scored_even_with_resume(tmp_path):
    train(tmp_path, NO_TEST | {"SOLVER.CHECKPOINT_PERIOD": 1})
    train(tmp_path, {"MODEL.WEIGHTS": tmp_path / "model_0000000.pth"}, ["--eval-only", "--resume"])
    assert list(all_scores(tmp_path)) == ["model_0000000"]


@pytest.mark.parametrize("change", [{"TEST.IOU_THRESHOLDS": (0.75,)}, {"TEST.SUBSETS": ("heavy",)}])
@pytest.mark.parametrize(("rescored", "best", "error"), [(60.0, 1, 50), (40.0, 0, 40)])
def test_after_a_change_of_settings_the_best_is_scored_again(
    change, rescored, best, error, tmp_path, monkeypatch
):
    rates = iter([10.0, 50.0, rescored])
    monkeypatch.setattr(Trainer, "_score_on", lambda *_: {"first": {"mr": next(rates)}})
    train(tmp_path, {"SOLVER.MAX_ITER": 1, "TEST.EVAL_PERIOD": 1})
    train(tmp_path, {"SOLVER.MAX_ITER": 2, "TEST.EVAL_PERIOD": 1} | change, ["--resume"])
    kept = checkpoint(tmp_path, "model_best.pth")
    assert (kept["iteration"], kept["validation_error"]) == (best, error)


def test_a_signal_while_an_image_is_read_does_not_blame_the_image(tmp_path, capsys, monkeypatch):
    score = Trainer.score

    def stopped(_, *arguments):
        monkeypatch.setattr(Image, "open", lambda *_: signal.raise_signal(signal.SIGTERM))
        return score(*arguments)

    monkeypatch.setattr(Trainer, "score", stopped)
    assert refusal(capsys, "train", *train_words(tmp_path)).startswith("reploss: stopped by SIGTERM")


def test_a_config_written_by_hand_and_checkpoints_after_the_resumed_one_are_kept(tmp_path):
    (tmp_path / "config.yaml").write_text("# Mine.")
    options = NO_TEST | {"SOLVER.MAX_ITER": 3, "SOLVER.CHECKPOINT_PERIOD": 1}
    train(tmp_path, options)
    assert (tmp_path / "config_until_0.yaml").read_text() == "# Mine."
    later = {name: (tmp_path / name).read_bytes() for name in ("model_0000001.pth", "model_final.pth")}
    (tmp_path / "last_checkpoint").write_text("model_0000000.pth")
    train(tmp_path, options, ["--resume"])
    assert {path.name: path.read_bytes() for path in tmp_path.glob("superseded_1/*")} == later
