import csv
import json
import os
import subprocess
import sys

import pytest
import torch
from detectron2.structures import Boxes, Instances

import ablation
from reploss.datasets import Annotations, read_voc
from reploss.errors import UserError
from studies import report
from studies.measures import NMS_THRESHOLDS, Measured, neighbour_iog
from studies.plan import plan_run, prepare_data, read_study
from tests.conftest import ROOT

STUDY = """
config: Demo/reploss_small.yaml
scenes: {train: 4, val: 2, test: 3}
datasets: {validation: citypersons_val, test: custom_test}
options: {SOLVER.MAX_ITER: 2, MODEL.DEVICE: cpu}  # A GPU does not repeat its bits.
warm_up: {}
arms:
  baseline: {MODEL.REPLOSS.ALPHA: 0, MODEL.REPLOSS.BETA: 0}
  faint: {MODEL.REPLOSS.ALPHA: 1.0e-30, MODEL.REPLOSS.BETA: 0}
"""


def test_arms_share_their_start_and_batches_and_finished_work_is_kept(tmp_path, monkeypatch):
    study, out = tmp_path / "study.yaml", tmp_path / "out"
    study.write_text(STUDY)
    words = [str(study), "--split", "test", "--seeds", "0", "--jobs", "2", "--out", str(out)]
    subprocess.run([sys.executable, ablation.__file__, *words], check=True)
    warm, baseline, faint = (
        torch.load(out / name / "seed_0/model_final.pth")["model"]
        for name in ("warm_up", "arms/baseline", "arms/faint")
    )
    torch.testing.assert_close(faint, baseline, rtol=0, atol=1e-12)
    assert not all(torch.equal(warm[name], baseline[name]) for name in warm)
    assert (out / "test.png").exists()

    record = out / "arms/faint/seed_0/measures_custom_test.json"
    scores, resampled = json.loads(record.read_text())
    record.write_text(json.dumps([scores | {"reasonable MR-2": scores["reasonable MR-2"] - 3}, resampled]))
    monkeypatch.setenv("DETECTRON2_DATASETS", "")
    ablation.main(words)
    rows = {
        (row["arm"], row["measure"]): row
        for row in csv.DictReader((out / "test.csv").read_text().splitlines())
    }
    assert float(rows["faint", "reasonable MR-2"]["difference"]) == -3

    study.write_text(STUDY.replace("warm_up: {}", "warm_up: {SOLVER.MAX_ITER: 3}"))
    with pytest.raises(UserError, match="trained with other settings"):
        ablation.main(words)


def seeds(scores, best, moves=0):
    """Each score is that at the threshold `best`, and is 5 higher at the others."""
    return [
        Measured(
            {"all MR-2": score} | {f"at NMS {each}": score + 5 * (each != best) for each in NMS_THRESHOLDS},
            [[-moves, moves]] * len(NMS_THRESHOLDS),
        )
        for score in scores
    ]


def test_differences_are_paired_by_seed():
    results = {"a": seeds([10, 20, 30], 0.5), "b": seeds([9, 18, 27], 0.5)}
    (row,) = (
        row
        for row in report.summarise(results, results)
        if row["measure"] == "all MR-2" and row["difference"]
    )
    # Student's t for two degrees of freedom is 4.3027, and the differences' deviation is 1.
    assert [row[key] for key in ("mean", "sd", "difference", "margin")] == pytest.approx([18, 9, -2, 2.4841])


def test_validation_chooses_each_arms_threshold_and_the_margin_covers_the_scenes():
    test = {"a": seeds([10, 20, 30], 0.5, moves=3), "b": seeds([9, 18, 27], 0.5, moves=4)}
    validation = {"a": seeds([1, 1, 1], 0.5), "b": seeds([1, 1, 1], 0.7)}
    rows = {row["measure"]: row for row in report.summarise(test, validation) if row["arm"] == "b"}
    row = rows["all MR-2 at its best NMS"]
    assert (rows["best NMS"]["mean"], row["difference"]) == (0.7, 3)
    assert row["margin"] == pytest.approx((2.4841**2 + 1.96**2) ** 0.5, abs=1e-3)


def test_neighbour_iog_counts_confident_boxes_on_people():
    people = [[0, 0, 40, 100], [30, 0, 40, 100], [200, 0, 40, 100], [190, 0, 40, 100]]
    annotations = Annotations.from_arrays(["a"], [0] * 4, people, ignore=[0, 0, 0, 1])
    boxes = torch.tensor([[0.0, 0, 46, 100], [200, 0, 240, 100], [0, 0, 50, 100], [35, 90, 60, 99]])
    scores, classes = torch.tensor([0.9, 0.9, 0.2, 0.9]), torch.zeros(4, dtype=torch.long)
    found = Instances((100, 300), pred_boxes=Boxes(boxes), scores=scores, pred_classes=classes)
    assert neighbour_iog([("a", found)], annotations, [1]) == pytest.approx((40 + 0) / 2)


def test_a_fifth_of_voc_is_held_out(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data / "voc"))
    prepare_data(read_study(ROOT / "bench/studies/voc_person.yaml"), tmp_path / "data", None)
    folder = f"{os.environ['DETECTRON2_DATASETS']}/VOC2007"
    train, val, test = (set(read_voc(folder, split).image_ids) for split in ("train", "val", "test"))
    assert (len(train), len(val), len(test), len(train | val | test)) == (72, 18, 45, 135)


@pytest.mark.parametrize(
    "path", [path for path in sorted(ROOT.glob("bench/studies/*.yaml")) if "\narms:" in path.read_text()]
)
def test_every_arm_of_a_shipped_study_has_a_valid_config_of_its_own(path, tmp_path):
    study = read_study(path)
    for arm in study.arms:
        ablation.claim(plan_run(study, path.parent, tmp_path, arm, 0))
    assert len({record.read_text() for record in tmp_path.rglob("settings.yaml")}) == len(study.arms)
