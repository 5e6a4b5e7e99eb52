import json
import shlex
import subprocess
import sys
import tarfile

import numpy as np
import pytest

from reploss.cli import main
from reploss.datasets import Detections
from reploss.inference.nms import Setting, format_sweep, sweep_files
from reploss.inference.nms.suppression import Suppressor
from reploss.metrics import evaluate_files
from tests.inference.nms_scenes import FORMATS, coco_truth, objects, save, scenes


def sweep(folder, people, rows, video=None, **options):
    gt, dt = coco_truth(folder, people, video=video), save(folder / "dt.json", objects(rows))
    found = sweep_files(
        gt, dt, **{"thresholds": [0.3, 0.5, 0.9], "methods": ["hard"], "resamples": 200} | options
    )
    return found.runs[0], format_sweep(found)


@pytest.mark.parametrize("metric", ["mr", "ap", "ap_coco"])
def test_it_finds_the_threshold_between_neighbours_and_duplicates(metric, tmp_path):
    run, text = sweep(tmp_path, *scenes(60), metric=metric)
    assert (run.advice.verdict, run.advice.best, run.suppressed_at) == ("change", Setting("hard", 0.5), None)
    assert run.advice.agreeing == run.advice.folds == 10 and "Use NMS at 0.5." in text
    assert run.advice.change.value == getattr(run.points[1], metric) - getattr(run.as_is, metric)


def test_the_gain_is_measured_against_the_threshold_in_use(tmp_path):
    run, _ = sweep(tmp_path, *scenes(60), against=0.3)
    assert run.as_is == run.points[0] and run.advice.change.value == run.points[1].mr - run.points[0].mr
    run, text = sweep(tmp_path, *scenes(60), against=0.5, out=tmp_path)
    assert run.advice.verdict == "keep" and "beats NMS at 0.5" in text


def test_a_gain_in_one_video_alone_is_not_recommended(tmp_path):
    data = scenes(100, duplicates=lambda image: image % 5 == 0)
    in_one, text = sweep(tmp_path, *data, video=lambda image: image % 5)
    assert in_one.points[1].mr < in_one.as_is.mr - 5
    assert (in_one.advice.verdict, in_one.advice.change.value, in_one.advice.agreeing) == ("unclear", 0, 4)
    assert "No setting clearly beats" in text and "5 whole videos" in text
    in_all, _ = sweep(tmp_path, *data, video=lambda image: (image - 1) // 20)
    assert in_all.advice.verdict == "change"


def test_a_gain_in_one_stretch_of_time_alone_is_not_recommended(tmp_path):
    run, text = sweep(tmp_path, *scenes(60, duplicates=lambda image: image <= 10), video=lambda _: 1)
    assert (run.advice.verdict, run.advice.change.value) == ("unclear", 0) and "6 blocks" in text


def test_few_images_are_too_little(tmp_path):
    run, text = sweep(tmp_path, *scenes(8))
    assert run.advice.verdict == "too little data" and "too little data" in text and "Use" not in text


def test_thresholds_above_an_earlier_nms_are_not_presented_as_tried(tmp_path):
    run, text = sweep(tmp_path, *scenes(30, duplicates=lambda _: False), out=tmp_path)
    assert (run.suppressed_at, run.untried, len(run.points)) == (0.45, [0.5, 0.9], 1)
    assert run.advice.verdict == "keep" and "Not tried: 0.5, 0.9" in text and "reploss nms" not in text
    saved = json.loads((tmp_path / "nms_sweep.json").read_text())
    assert [point["threshold"] for point in saved["points"]] == [0.3]
    run, text = sweep(tmp_path, *scenes(30, duplicates=lambda _: False), thresholds=[0.6], out=tmp_path)
    assert not run.points and "Not tried: 0.6" in text


@pytest.mark.parametrize("threshold", [None, 0.3, 0.45, 0.7, 0.9])
def test_an_earlier_nms_shows_through_rounding(threshold):
    random = np.random.default_rng(0)
    boxes = np.tile([100.0, 100, 80, 200], (6000, 1)) + random.normal(size=(6000, 4)) * random.uniform(
        0, 15, (6000, 1)
    )
    found = Detections(np.arange(6000) // 20, boxes, random.random(6000))
    if threshold:
        found = found.take(Suppressor(found)(Setting("hard", threshold)).rows)
    assert Suppressor(found.changed(boxes=found.boxes.round())).suppressed_at() == threshold


def test_the_printed_command_gives_the_printed_score_without_detectron2(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    people, rows = scenes(30)
    logits = [(*row[:6], round(10 * row[6] - 7, 3)) for row in rows]
    gt, dt, _ = FORMATS["corners"](tmp_path / "-it's $HOME", people, logits)
    words = [
        "nms-sweep",
        "--gt",
        gt,
        f"--dt={dt.relative_to(tmp_path)}",
        "--out",
        "my sweep",
        "--box-format",
        "xyxy",
    ]
    code = "import sys; sys.modules['detectron2'] = None; from reploss.cli import main; sys.exit(main())"
    paths = f"import sys; sys.path = {sys.path!r}; "
    text = subprocess.check_output(
        [sys.executable, "-c", paths + code, *words, "--methods", "linear"], text=True
    )
    (command,) = (shlex.split(line) for line in text.splitlines() if line.startswith("  reploss nms"))
    assert main(command[1:]) == 0 and "logits" in text
    (evaluation,) = evaluate_files(gt, "my sweep/suppressed/dt.txt", box_format="xyxy")
    points = json.loads((tmp_path / "my sweep/nms_sweep.json").read_text())["points"]
    assert evaluation.subsets["all"].mr == min(point["mr"] for point in points)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--gt gt.json", "give --gt and --dt, or checkpoints"),
        ("a.pth --dt dt.json", "--dt is only for detection files"),
        ("a.pth --protocol voc", "--protocol is only for detection files"),
        ("--gt gt.json --dt dt.json --set A B", "--set is only for checkpoints"),
        ("--gt dt.json --dt gt.json", "--gt and --dt swapped"),
        ("--gt gt.json --dt none.json", "no detections"),
        ("--gt gt.json --dt dt.json --subsets all crowd", "one subset"),
        ("--gt gt.json --dt dt.json --subsets height=900:", "choose another subset"),
        ("--gt gt.json --dt people.json --protocol voc --metric mr", "voc has no mr"),
        ("--gt gt.json --dt dt.json --thresholds 45", "from 0 to 1"),
    ],
)
def test_a_mistake_gives_one_line(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    FORMATS["coco"](tmp_path, *scenes(4))
    save(tmp_path / "none.json", [])
    save(
        tmp_path / "people.json", objects(scenes(4)[1])
    )  # voc scores the horses too, and they are misplaced.
    assert main(["nms-sweep", "--out", "out", *words.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


def test_csp_on_citypersons_is_best_as_it_is(real_data):
    folder = real_data / "citypersons"
    (run,) = sweep_files(folder / "val_gt.json", folder / "detections/csp.json").runs
    assert (run.suppressed_at, run.advice.verdict, round(run.as_is.mr, 2)) == (0.5, "keep", 11.02)


def test_yoloxs_gain_on_mot17_comes_from_one_video(real_data, tmp_path):
    with tarfile.open(real_data / "mot/mot17_labels_and_yolox.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    options = {"thresholds": [0.5, 0.7], "methods": ["linear"], "resamples": 50}
    (run,) = sweep_files(tmp_path / "MOT17", tmp_path / "yolox", **options).runs
    assert [round(point.mr, 2) for point in (run.as_is, *run.points)] == [27.80, 24.84]
    assert (run.suppressed_at, run.advice.verdict, run.advice.agreeing) == (0.7, "unclear", 6)
