import json
import runpy
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler
from torchmetrics import MetricCollection
from torchvision.ops import box_convert

from reploss.cli import main
from reploss.datasets import read_citypersons, read_coco_results
from reploss.errors import UserError
from reploss.integrations.torchmetrics import MissRate
from tests.conftest import ROOT

BOX, ELSEWHERE = [100, 100, 140, 200], [300, 100, 340, 200]


def scene(images=41):
    """Two classes, crowds, empty images and tied scores, in numbers that every float type holds."""
    generator, preds, target = np.random.default_rng(0), [], []
    for image in range(images):
        people = generator.integers((0, 0, 8, 20), (60, 30, 16, 30), (image % 6, 4)) * 2
        labels = generator.integers(1, 3, len(people))
        picks = generator.integers(max(len(people), 1), size=2 * len(people))
        boxes = people[picks] + 2 * generator.integers(-2, 3, (len(picks), 4))
        scores = generator.integers(1, 16, len(picks)) / 16
        crowd = (generator.random(len(people)) < 0.15).astype(int)
        preds.append({"boxes": boxes, "scores": scores, "labels": labels[picks]})
        target.append(
            {"boxes": people, "labels": labels, "iscrowd": crowd, "image_id": np.array([image + 5])}
        )
    return [
        [{key: torch.tensor(value) for key, value in each.items()} for each in side]
        for side in (preds, target)
    ]


def numbers(scores):
    return {metric: score.item() for metric, score in scores.items()}


@pytest.fixture
def from_the_command(tmp_path, capsys):
    def rows(side, names):
        return [
            {"image_id": image + 5, **dict(zip(names.values(), row, strict=True))}
            for image, each in enumerate(side)
            for row in zip(*(each[key].tolist() for key in names), strict=True)
        ]

    preds, target = scene()
    shared = {"boxes": "bbox", "labels": "category_id"}
    truth = {
        "images": [{"id": image + 5, "file_name": f"{image}.png"} for image in range(len(target))],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "dog"}],
        "annotations": rows(target, shared | {"iscrowd": "iscrowd"}),
    }
    (tmp_path / "gt.json").write_text(json.dumps(truth))
    (tmp_path / "dt.json").write_text(json.dumps(rows(preds, shared | {"scores": "score"})))
    assert main(["eval", "--gt", str(tmp_path / "gt.json"), "--dt", str(tmp_path / "dt.json"), "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)["subsets"]["all"]
    assert 0 < scores["mr"] < 100
    return {metric: scores[metric] for metric in ("mr", "ap", "ap_coco")}


@pytest.mark.parametrize(
    ("box_format", "dtype"), [("xyxy", torch.bfloat16), ("xywh", torch.float16), ("cxcywh", torch.float32)]
)
def test_it_equals_the_command(from_the_command, box_format, dtype):
    preds, target = scene()
    for each in preds + target:
        count = len(each["boxes"])
        boxes = box_convert(each["boxes"].to(dtype), "xywh", box_format).requires_grad_()
        each |= {"boxes": boxes if count else torch.tensor([]), "masks": torch.zeros(count, 2, 2, dtype=bool)}
        each |= {"scores": each["scores"].to(dtype)} if "scores" in each else {"area": torch.ones(count)}
    metric = MissRate(box_format, label=1)
    metric.update(preds[:3], target[:3])
    metric.reset()
    for start in range(0, len(preds), 8):
        batch = preds[start : start + 8], target[start : start + 8]
        assert metric(*batch).keys() == from_the_command.keys()
        torch.nn.Sequential(metric).to(torch.bfloat16)
    assert numbers(metric.compute()) == from_the_command


def in_a_process(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    preds, target = scene()
    padded = list(DistributedSampler(preds, shuffle=True))
    nameless = [{key: value for key, value in each.items() if key != "image_id"} for each in target]
    everything = list(range(len(preds)))
    results = []
    for truth, shares in (
        (target, [padded] * 2),
        (nameless, [everything[:7], everything[7:]]),
        (nameless, [[], everything]),
    ):
        metric = MissRate("xywh", label=1)
        for image in shares[rank]:
            metric.update([preds[image]], [truth[image]])
        results.append(numbers(metric.compute()))
    torch.distributed.destroy_process_group()
    print(json.dumps(results))


def test_two_processes_with_padded_unequal_and_empty_shares(from_the_command, tmp_path):
    program = f"import sys; sys.path[:0] = {sys.path!r}; from {__name__} import in_a_process; in_a_process"
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", f"{program}({rank}, {str(tmp_path)!r})"], cwd=ROOT, stdout=subprocess.PIPE
        )
        for rank in range(2)
    ]
    try:
        for process in processes:
            assert json.loads(process.communicate(timeout=120)[0].splitlines()[-1]) == [from_the_command] * 3
    finally:
        for process in processes:
            process.kill()


def test_citypersons_subsets_in_one_collection(real_data):
    truth = read_citypersons(real_data / "citypersons/annotations/anno_val.mat")
    found = read_coco_results(real_data / "citypersons/detections/csp.json")
    metrics = MetricCollection(
        {name: MissRate("xywh", protocol="citypersons", subset=name) for name in ("reasonable", "heavy")}
    )
    for image_id, rows in zip(truth.image_ids, truth.box_slices(), strict=True):
        own = found.image_ids == image_id
        preds = {"boxes": found.boxes[own], "scores": found.scores[own], "labels": np.ones(own.sum())}
        target = {
            "boxes": truth.boxes[rows],
            "iscrowd": truth.ignore[rows],
            "visibility": truth.visibility[rows],
        }
        metrics.update([preds], [target | {"labels": np.ones(len(target["boxes"]))}])
    assert numbers(metrics.compute()) == pytest.approx({"reasonable_mr": 11.018895, "heavy_mr": 40.578214})


def found(*boxes, label=0):
    return {"boxes": list(boxes), "scores": [1] * len(boxes), "labels": [label] * len(boxes)}


@pytest.mark.parametrize(
    ("preds", "target", "options", "mr"),
    [
        ([found()], [found(BOX)], {}, 100),
        ([found(BOX)], [found()], {}, np.nan),
        ([], [], {}, np.nan),
        ([found([140, 200, 100, 100])], [found(BOX)], {}, 100),
        ([found(BOX, label=1)], [found(BOX)], {"label": 0}, 100),
        ([found(BOX)] * 100 + [found()] * 100, [found(BOX)] * 200, {}, 50),
        ([found(BOX), found()], [found(BOX) | {"image_id": 0}, found(ELSEWHERE) | {"image_id": 0}], {}, 50),
        ([found(BOX)], [found(BOX, ELSEWHERE) | {"image_id": "a.png", "iscrowd": None}], {}, 50),
        (
            [found(BOX)],
            [found([100, 100, 140, 900]) | {"image_size": (200, 900)}],
            {"protocol": "crowdhuman"},
            0,
        ),
    ],
)
def test_edge_cases(preds, target, options, mr):
    np.testing.assert_allclose(MissRate(**options)(preds, target)["mr"], mr)


@pytest.mark.parametrize(
    ("preds", "target", "options", "message"),
    [
        (found(), found(), {}, "preds must be a list"),
        ([found()], [], {}, "preds has 1 images, and target has 0"),
        ([{"boxes": [BOX], "labels": [0]}], [found()], {}, r"preds\[0\] has no 'scores'"),
        ([found(BOX) | {"scores": [1, 1]}], [found()], {}, r"preds\[0\]\['scores'\] must have shape \[1\]"),
        ([found([np.nan] * 4)], [found()], {}, r"preds\[0\], box 0: .* not finite"),
        ([found()], [found([100, 100, 40, 100])], {}, "negative width or height, read as corners"),
        ([found()] * 2, [found(BOX), found(BOX, label=3)], {}, r"labels \[0, 3\]; choose one"),
        ([found(BOX, label=1)], [found(BOX)], {}, r"label 0, but the predictions only \[1\]"),
        ([found(BOX)], [found(BOX)], {"protocol": "citypersons"}, "needs `visibility`"),
        ([found(BOX)], [found(BOX)], {"protocol": "crowdhuman"}, "needs `image_size`"),
    ],
)
def test_mistakes_are_named(preds, target, options, message):
    with pytest.raises(UserError, match=message):
        MissRate(**options)(preds, target)


@pytest.mark.parametrize(
    "options", [{"box_format": "ltrb"}, {"iou": 50}, {"subset": "x"}, {"protocol": "voc"}]
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(UserError, match=str(*options.values())):
        MissRate(**options)


def test_without_torchmetrics_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchmetrics", None)
    with pytest.raises(UserError, match=r"pip install .*\[torchmetrics\]"):
        runpy.run_path(sys.modules[MissRate.__module__].__file__)
