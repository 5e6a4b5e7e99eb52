import json
import shlex
import shutil

import pytest

from reploss.inference import Predictor
from reploss.inference.nms import Setting, sweep_checkpoints
from tests.engine.commands import refusal, reploss, result, train


@pytest.fixture(autouse=True)
def _on_the_trained_scenes(_on_generated_scenes, many_scenes, use_data):
    use_data(many_scenes)


def test_the_sweep_runs_each_checkpoint_once_and_equals_eval_only(trained, tmp_path, monkeypatch):
    soft = {"MODEL.ROI_HEADS.NMS_METHOD": "linear", "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.3}
    for name, options in (("hard", {}), ("soft", soft)):
        shutil.copytree(trained, tmp_path / name, ignore=shutil.ignore_patterns("inference"))
        train(tmp_path / name, options, ["--eval-only", "--resume"], trained / "config.yaml")
    hard_mr, soft_mr = (result(tmp_path / name)["subsets"]["reasonable"]["mr"] for name in ("hard", "soft"))

    calls, candidates = [], Predictor.candidates
    monkeypatch.setattr(Predictor, "candidates", lambda *args: calls.append(1) or candidates(*args))
    checkpoints = [tmp_path / name / "model_final.pth" for name in ("hard", "soft")]
    assert reploss("nms-sweep", *checkpoints, "--out", tmp_path, "--thresholds", 0.3, 0.9) == 0
    saved = json.loads((tmp_path / "nms_sweep.json").read_text())
    points = saved["points"]
    assert [saved[key] for key in ("dataset", "subset", "protocol", "iou", "low_fppi")] == [
        "citypersons_val", "reasonable", "citypersons", 0.5, 0.01
    ]  # fmt: skip
    assert [each["as_is"]["mr"] for each in saved["advice"]] == [hard_mr] * 2  # As both were trained.
    mr = {(each["checkpoint"], each["method"], each["threshold"]): each["mr"] for each in points}
    assert len(mr) == 2 * 2 * 3 and len(calls) == 2 * 30
    assert mr["hard/model_final.pth", "hard", 0.5] == hard_mr < mr["hard/model_final.pth", "hard", 0.9]
    assert mr["soft/model_final.pth", "linear", 0.3] == soft_mr != hard_mr
    assert all(each["miss_rate_at_low_fppi"] >= each["mr"] - 1e-9 for each in points)
    assert (tmp_path / "nms_sweep.png").exists() and (tmp_path / "nms_sweep.pdf").exists()


def test_the_printed_options_apply_the_best_setting(trained):
    checkpoint = trained / "model_final.pth"
    loose = ["MODEL.ROI_HEADS.NMS_THRESH_TEST", "0.95"]
    (run,) = sweep_checkpoints([checkpoint], thresholds=[0.5], methods=["linear"], overrides=loose).runs
    assert run.advice.best == Setting("linear", 0.5) and run.advice.change.value < 0
    words = [word for word in shlex.split(run.apply) if word != "--set"]
    suppression = Predictor(checkpoint, overrides=loose + words).suppression
    assert (suppression.method, suppression.threshold) == ("linear", 0.5)


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--thresholds", 50], "from 0 to 1"), (["--subset", "height=900:"], "choose another --subset")],
)
def test_a_mistake_gives_one_line(flags, message, trained, tmp_path, capsys):
    assert message in refusal(capsys, "nms-sweep", trained / "model_final.pth", "--out", tmp_path, *flags)


def test_a_users_file_is_never_replaced(trained, tmp_path, capsys):
    (tmp_path / "nms_sweep.png").write_text("mine")
    assert "nms_sweep.png" in refusal(capsys, "nms-sweep", trained / "model_final.pth", "--out", tmp_path)
    assert (tmp_path / "nms_sweep.png").read_text() == "mine"
