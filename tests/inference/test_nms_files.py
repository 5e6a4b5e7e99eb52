import json
import math

import numpy as np
import pytest
import torch
import torchvision

from reploss.cli import main
from reploss.datasets import Detections
from reploss.inference.nms import Setting, suppress_files, suppression, sweep_files
from reploss.inference.nms.suppression import Suppressor
from reploss.metrics import evaluate_files
from tests.inference.nms_scenes import FORMATS, objects, save, scenes

HALF = [[0, 0, 30, 10], [10, 0, 30, 10], [500, 0, 30, 10]]
"""The first two have an IoU of 0.5."""


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("kind", FORMATS)
def test_eval_scores_the_result_to_the_sweeps_number(kind, tmp_path):
    gt, dt, options = FORMATS[kind](tmp_path, *scenes(20))
    (run,) = sweep_files(
        gt, dt, thresholds=[0.35], methods=["hard", "gaussian"], resamples=20, **options
    ).runs
    formats = {"dt_format": run.reading.dt_format, "box_format": run.reading.box_format}
    paths = [dt]
    for point in run.points:
        out = tmp_path / point.setting.method / dt.name
        paths.append(suppress_files(dt, out, point.setting.method, 0.35, **formats).path)
    evaluations = evaluate_files(gt, *paths, subsets=["all"], **options)
    for point, evaluation in zip([run.as_is, *run.points], evaluations, strict=True):
        result = evaluation.subsets["all"]
        assert (result.mr, result.ap, result.ap_coco) == (point.mr, point.ap, point.ap_coco)
        assert evaluation.reading.dt_format == run.reading.dt_format
    assert len({point.ap for point in (run.as_is, *run.points)}) == 3


def test_it_keeps_what_torchvision_keeps_in_each_image_and_class(monkeypatch):
    monkeypatch.setattr(suppression, "_ROWS_AT_ONCE", 64)
    random = np.random.default_rng(0)
    images, classes, scores = (
        random.integers(9, size=900),
        random.integers(3, size=900),
        random.normal(size=900),
    )
    boxes = np.hstack([random.uniform(-40, 40, (900, 2)), random.uniform(20, 60, (900, 2))])
    corners = torch.tensor(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]) + 100)
    expected = torchvision.ops.batched_nms(
        corners, torch.tensor(scores), torch.tensor(3 * images + classes), 0.4
    )
    kept = Suppressor(Detections([f"{each}.jpg" for each in images], boxes, scores, classes))(
        Setting("hard", 0.4)
    )
    assert kept.rows.tolist() == sorted(expected.tolist()) and (kept.scores == scores[kept.rows]).all()


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0.9, 0.8, 0], [0.9, 0.4, 0]),
        ([90, 80, 1e300], [90, 40, 1e300]),
        ([3, 0, -2000], [3, -math.log(3), -2000]),  # A half becomes a quarter.
        ([-5, -math.log(3), -1], [math.log(1 / (2 * math.exp(5) + 1)), -math.log(3), -1]),
        ([30, 40, -1], [0, 40, -1]),  # Both sigmoids round to 1.
    ],
)
def test_soft_nms_on_scores_of_any_range(scores, expected):
    kept = Suppressor(Detections([1, 1, 1], HALF, scores))(Setting("linear", 0.3))
    assert kept.scores.tolist() == pytest.approx(expected, abs=1e-6)
    assert kept.scores[2] == scores[2]


def test_other_fields_classes_and_spellings_stay(tmp_path):
    lines = ['"x y";1;0;0;30;10;0,90;person', "z;1;10;0;30;10;0,8;Person", "z;1;10;0;30;10;0,70;dog", ""]
    original = "\r\n".join(["\ufeffnote;image;x;y;w;h;score;label", *lines])
    dt = save(tmp_path / "dt.csv", original)
    assert suppress_files(dt, tmp_path / "a.csv", "hard", 0.3).kept == 2
    assert (tmp_path / "a.csv").read_bytes().decode() == original.replace(f"{lines[1]}\r\n", "")
    assert suppress_files(dt, tmp_path / "b.csv", "linear", 0.3).lowered == 1
    assert (tmp_path / "b.csv").read_bytes().decode() == original.replace("0,8", "0,4")

    rows = objects([(1, 1, *box, 0.5) for box in HALF])
    suppress_files(save(tmp_path / "dt.json", rows), tmp_path / "a.json", "linear", 0.3)
    assert json.loads((tmp_path / "a.json").read_text()) == [rows[0], rows[1] | {"score": 0.25}, rows[2]]


def test_a_file_goes_into_an_existing_folder_and_its_own_result_is_replaced(tmp_path, capsys):
    _, dt, _ = FORMATS["text"](tmp_path, *scenes(2))
    (tmp_path / "out").mkdir()
    for iou, rows in (("0.5", 10), ("0.25", 8)):
        assert main(["nms", "--dt", str(dt), "--out", str(tmp_path / "out"), "--iou", iou]) == 0
        assert len((tmp_path / "out/dt.txt").read_text().splitlines()) == rows
        assert f"Saved {rows} in the same format" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--dt own.txt --out own.txt", "is the input"),
        ("--dt own.txt --out .", "is the input"),
        ("--dt link.txt --out own.txt", "is the input"),
        ("--dt dt --out dt/again", "one holds the other"),
        ("--dt linked --out result", "is part of the input"),
        ("--dt own.txt --out dt.txt", "no record of writing it"),
        ("--dt dt --out theirs", "no record of writing it"),
        ("--dt dt --out others", "would be read as part of the result"),
        ("--dt dt --out own.txt", "not a folder"),
        ("--dt dt --out a.json", "the input's format, mot; name a folder"),
        ("--dt comp4_det_test_person.txt --out a.txt", "class in their name"),
        ("--dt corners/dt.txt --out a.txt", "--box-format xyxy"),
        ("--dt dt.txt --out a.txt --iou 50", "from 0 to 1"),
        ("--dt dt.txt --out a.txt --iou nan", "from 0 to 1"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = scenes(4)
    for kind, folder in (("text", tmp_path), ("mot", tmp_path), ("corners", tmp_path / "corners")):
        FORMATS[kind](folder, *data)
    suppress_files("dt.txt", "own.txt", "hard", 0.9)
    suppress_files("dt", "result", "hard", 0.9)
    (tmp_path / "link.txt").symlink_to("own.txt")
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/a.txt").symlink_to("../result/a.txt")
    for name in ("theirs/b.txt", "others/c.txt", "comp4_det_test_person.txt"):
        save(tmp_path / name, "1 0.5 1 1 20 20\n")
    before = contents(tmp_path)
    assert main(["nms", "--iou", "0.5", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and contents(tmp_path) == before
