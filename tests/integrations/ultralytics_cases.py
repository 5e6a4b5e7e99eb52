"""RepLossTrainer against the real package. test_ultralytics.py runs this file in a process of its own."""

import csv
import json
import math
import os
import shutil
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops import box_convert, complete_box_iou_loss

if not os.environ.get("YOLO_OFFLINE"):
    pytest.exit("run test_ultralytics.py, which keeps Ultralytics offline", returncode=2)

from ultralytics import RTDETR, YOLO
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils.loss import v8DetectionLoss

from reploss.errors import UserError
from reploss.integrations import ultralytics as integration
from reploss.integrations.ultralytics import RepLossTrainer
from reploss_kernels import repulsion_loss
from speed.loss_cases import Case, generated_scenes, make_batches
from tests.integrations.ultralytics_on_gloo import TwoCpuTrainer

SIZE = 64
# Class, then a box in pixels. The third overlaps the first two, but is of another class.
CROWD = torch.tensor([[0.0, 4, 4, 36, 60], [0, 18, 6, 52, 62], [1, 10, 2, 46, 58], [1, 30, 20, 62, 50]])
LINES = torch.tensor([[0.0, 0, y, SIZE, y] for y in range(4, SIZE, 8)])
TERMS = ("rep_gt_loss", "rep_box_loss")
FAMILIES = ("yolo11n.yaml", "yolo26n.yaml", "yolov10n.yaml")


@pytest.fixture(autouse=True, scope="module")
def no_network():
    attempts = []

    def refuse(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
            attempts.append(arguments)
            raise OSError("the tests are offline")

    sys.addaudithook(refuse)
    yield
    assert not attempts


def normalised(rows):
    return box_convert(rows[:, 1:], "xyxy", "cxcywh") / SIZE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Four images, of which one is empty, and a very small model of each kind."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "images").mkdir(), (folder / "labels").mkdir()
    for image, rows in enumerate([CROWD, CROWD[:2], CROWD[1:], CROWD[:0]]):
        pixels = np.random.default_rng(image).integers(256, size=(SIZE, SIZE, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"images/{image}.png")
        np.savetxt(folder / f"labels/{image}.txt", torch.cat([rows[:, :1], normalised(rows)], 1), "%g")
    files = {"data": {"train": "images", "val": "images", "names": ["person", "rider"]}}
    layers = [[-1, 1, "Conv", [16, 3, 2]]] * 4
    files["plain"] = {"nc": 2, "backbone": layers, "head": [[[2, 3], 1, "Detect", ["nc"]]]}
    files["end2end"] = files["plain"] | {"end2end": True, "reg_max": 1}
    for name, content in files.items():
        # Through JSON, so that no list is shared: Ultralytics reads no YAML aliases.
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(content))))
    return folder


@pytest.fixture
def arguments(folder, tmp_path):
    quick = {"imgsz": SIZE, "batch": 2, "nbs": 2, "epochs": 1, "warmup_epochs": 0, "plots": False}
    return quick | {"data": str(folder / "data.yaml"), "project": str(tmp_path), "device": "cpu"}


@pytest.fixture(params=["plain", "end2end"])
def small(folder, request):
    return str(folder / f"{request.param}.yaml")


def train(model, arguments, trainer=RepLossTrainer, **more):
    model = YOLO(model)
    model.train(trainer=trainer, **arguments | more)
    return model.trainer


def set_up(model, arguments, trainer=RepLossTrainer, **more):
    """The model as the first step finds it, but with boxes of about the crowd's size."""
    trainer = trainer(overrides=arguments | more | {"model": model})
    trainer._setup_train()
    for name, parameter in trainer.model.named_parameters():
        if name.endswith(".2.bias") and "cv2" in name:
            parameter.data = -0.4 * torch.arange(16.0).repeat(4) if len(parameter) > 4 else parameter * 0 + 2
    return trainer.model


def log_of(trainer):
    with trainer.csv.open() as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def batch_of(*images):
    rows = torch.cat(images)
    return {
        "img": torch.rand(len(images), 3, SIZE, SIZE, generator=torch.Generator().manual_seed(0)),
        "batch_idx": torch.cat([torch.full((len(each),), float(at)) for at, each in enumerate(images)]),
        "cls": rows[:, :1],
        "bboxes": normalised(rows),
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_weight_zero_is_the_stock_trainer_and_the_default_is_not(family, arguments):
    on = train(family, arguments)  # First, since in 8.4.104 a process's first run does not repeat.
    stock, off = train(family, arguments, DetectionTrainer), train(family, arguments, rep_gt=0, rep_box=0)
    assert same(off.model.state_dict().values(), stock.model.state_dict().values())
    assert same(off.ema.ema.state_dict().values(), stock.ema.ema.state_dict().values())
    assert not same(on.model.parameters(), stock.model.parameters())
    (row,) = log_of(on)
    assert all(0 <= row[f"{split}/{name}"] < math.inf for split in ("train", "val") for name in TERMS)
    assert all(on.tloss[name] > 0 for name in TERMS)
    assert len(on.progress_string().split()) == 9


def expected_terms(stock, outputs, batch, images):
    """From one stock head's own decoding and assignment, an image at a time."""
    assigned = []
    with stock.assigner.register_forward_hook(lambda _, inputs, result: assigned.append(result)):
        (positive, index, _, anchors, strides), *_ = stock.get_assigned_targets_and_loss(outputs, batch)
    scores = assigned[0][2]
    boxes = stock.bbox_decode(anchors, outputs["boxes"].transpose(1, 2).contiguous()) * strides
    terms = torch.zeros(2)
    for at, rows in enumerate(images):
        chosen = boxes[at, positive[at]], rows[:, 1:], index[at, positive[at]]
        image = repulsion_loss(*chosen, gt_classes=rows[:, 0].long(), backend="reference")
        terms = terms + torch.stack(image) * scores[at].sum() / scores.sum().clamp(min=1)
    return terms


# Small people give scores that sum to less than 1, where YOLO stops dividing by them.
@pytest.mark.parametrize("crowd", [CROWD, CROWD * torch.tensor([1, 0.2, 0.2, 0.2, 0.2])], ids=["near", "far"])
def test_the_terms_and_their_gradients_have_the_documented_scale(small, arguments, crowd):
    model = set_up(small, arguments, rep_gt=0.25, rep_box=2, box=4)
    images = [crowd, crowd[:0], crowd[:2]]
    batch, stock = batch_of(*images), model.init_criterion()
    outputs = model(batch["img"])
    losses, items = model.loss(batch, outputs)

    gains = torch.tensor([0.25, 2]) * 4 / 8
    if "one2one" in outputs:
        logged = gains * expected_terms(stock.one2one, outputs["one2one"], batch, images)
        wanted = 0.2 * logged + 0.8 * gains * expected_terms(
            stock.one2many, outputs["one2many"], batch, images
        )
    else:
        wanted = logged = gains * expected_terms(stock, outputs, batch, images)
    assert (logged > 1e-3).all()
    torch.testing.assert_close(torch.stack([items[name] for name in TERMS]), logged)
    torch.testing.assert_close(losses[3:], wanted * len(images))
    assert torch.equal(losses[:3], stock(outputs, batch)[0])
    first = next(model.parameters())
    found, expected = (
        torch.autograd.grad(loss.sum(), first, retain_graph=True)[0] for loss in (losses[3:] / 3, wanted)
    )
    assert expected.any()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-6)
    deepcopy(model)  # Recovery from a NaN does this in mid-run.


def test_the_scale_keeps_the_papers_balance():
    (batch,) = make_batches(Case("yolo", 4, 2100, 200, scattered=True), generated_scenes(), 1, "cpu")
    positive = batch.target >= 0
    truth, anchors = batch.truth[positive.nonzero()[:, 0], batch.target[positive]], batch.proposals[positive]
    pred, encode = batch.pred[positive].requires_grad_(), BoxCoder((10, 10, 5, 5)).encode_single
    smooth_l1 = F.smooth_l1_loss(encode(pred, anchors), encode(truth, anchors), beta=0.25, reduction="sum")
    ciou, paper = (
        torch.autograd.grad(loss, pred)[0].norm(dim=1).mean()
        for loss in (complete_box_iou_loss(pred, truth, reduction="sum"), smooth_l1)
    )
    assert 0.8 < ciou / paper / integration.CIOU_PULL < 1.25


@pytest.mark.parametrize(
    "images",
    [[CROWD[:0], CROWD[:0]], [CROWD[:1], CROWD[1:3]], LINES.split(1)],
    ids=["no labels", "neighbours of another class", "labels without area"],
)
def test_nothing_to_repel_gives_zero(small, arguments, images):
    model = set_up(small, arguments)
    losses, _ = model(batch_of(*images))
    losses.sum().backward()
    assert losses[3:].tolist() == [0, 0] and next(model.parameters()).grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_gives_nearly_the_same_terms(small, arguments, dtype):
    model, batch = set_up(small, arguments), batch_of(CROWD, CROWD[:2])
    wanted = model(batch)[0][3:]
    with torch.autocast("cpu", dtype):
        found = model(batch)[0][3:]
    found.sum().backward()
    torch.testing.assert_close(found, wanted, rtol=0.15, atol=0)
    gradient = next(model.parameters()).grad
    assert gradient.isfinite().all() and gradient.any()


class Readbacks(TorchDispatchMode):
    """Counts the operations that would make a host wait for its GPU."""

    count = 0

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        name = op.overloadpacket.__name__
        by_mask = name in ("index", "index_put_", "index_put") and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        self.count += by_mask or name in ("_local_scalar_dense", "nonzero", "masked_select", "_unique2")
        return op(*arguments, **options or {})


def test_it_reads_nothing_back_that_the_stock_loss_does_not(small, arguments):
    counts = []
    for trainer in (DetectionTrainer, RepLossTrainer):
        model = set_up(small, arguments, trainer)
        with Readbacks() as readbacks:
            model(batch_of(CROWD, CROWD[:2]))[0].sum().backward()
        counts.append(readbacks.count)
    assert counts[0] == counts[1] > 0


def test_a_resumed_run_keeps_its_weights_and_the_heads_schedule(small, arguments):
    whole = train(small, arguments, epochs=3, save_period=1, rep_gt=np.float64(400), rep_box=0)
    schedule = getattr(whole.model.criterion, "updates", None)
    resumed = train(whole.wdir / "epoch1.pt", {}, resume=True)
    assert resumed.start_epoch == 2 and (resumed.args.rep_gt, resumed.args.rep_box) == (400, 0)
    assert getattr(resumed.model.criterion, "updates", None) == schedule
    last = log_of(resumed)[-1]
    assert last["train/rep_gt_loss"] > 0 and last["val/rep_gt_loss"] > 0
    assert last["train/rep_box_loss"] == last["val/rep_box_loss"] == 0


def test_a_run_cannot_be_resumed_by_the_other_trainer(folder, arguments):
    for first, second, error, message in [
        (RepLossTrainer, None, SyntaxError, "rep_gt"),
        (DetectionTrainer, RepLossTrainer, UserError, "not from an unfinished run of RepLossTrainer"),
    ]:
        run = train(folder / "plain.yaml", arguments, first, epochs=2, save_period=1)
        with pytest.raises(error, match=message):
            train(run.wdir / "epoch0.pt", {}, second, resume=True)


def test_checkpoints_load_where_our_packages_cannot_be_imported(folder, arguments, tmp_path):
    runs = [train(folder / name, arguments, save_period=1) for name in ("plain.yaml", "end2end.yaml")]
    # epoch0.pt is last.pt as it is in mid-run, before Ultralytics strips it.
    paths = [str(run.wdir / name) for run in runs for name in ("best.pt", "last.pt", "epoch0.pt")]
    program = f"""
import sys, numpy
sys.modules["reploss"] = sys.modules["reploss_kernels"] = None
from ultralytics import RTDETR, YOLO
for path in {paths}:
    assert len(YOLO(path)(numpy.zeros((64, 64, 3), "uint8"), imgsz=64, conf=1e-6)[0].boxes)
YOLO(path).train(**{arguments})
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_compile(folder, arguments, monkeypatch):
    """Inductor takes half a minute over even this model, so Dynamo's graphs run as they are."""
    graphs, compile_with = [], torch.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", lambda model, **_: compile_with(model, backend=backend))
    compiled, eager = (train(folder / "plain.yaml", arguments, compile=on) for on in (True, False))
    assert graphs
    for name in TERMS:
        assert 0 < float(compiled.tloss[name]) == pytest.approx(float(eager.tloss[name]), 1e-3)


def test_distillation_keeps_the_terms(folder, arguments, tmp_path):
    teacher = shutil.copy(train(folder / "end2end.yaml", arguments).best, tmp_path / "teacher.pt")
    student = train(folder / "end2end.yaml", arguments, distill_model=str(teacher))
    assert all(student.tloss[name] > 0 for name in (*TERMS, "dis_loss"))


def test_two_processes_get_the_weights_and_stay_in_step(folder, arguments, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    run = train(folder / "end2end.yaml", arguments, TwoCpuTrainer, rep_gt=0, rep_box=400)
    first, second = (torch.load(run.save_dir / f"rank{rank}.pt") for rank in range(2))
    assert same(first["parameters"], second["parameters"])
    for losses in (first["losses"], second["losses"]):
        assert losses["rep_gt_loss"] == 0 and losses["rep_box_loss"] > 0
    (row,) = log_of(run)
    assert row["val/rep_gt_loss"] == 0 and row["val/rep_box_loss"] > 0


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("yolo11n-seg.yaml", "segment"),
        ("yolo11n-pose.yaml", "pose"),
        ("yolo11n-obb.yaml", "obb"),
        ("yolo11n-cls.yaml", "classify"),
        ("yolov8n-rtdetr.yaml", "RTDETRDecoder"),
        ("yolov8n-worldv2.yaml", "WorldDetect"),
        ("yoloe-11n.yaml", "YOLOEDetect"),
    ],
)
def test_other_tasks_and_heads_are_refused_by_name(arguments, model, name):
    with pytest.raises(UserError, match=name):
        (RTDETR if "rtdetr" in model else YOLO)(model).train(trainer=RepLossTrainer, **arguments)


def test_another_loss_is_refused_by_name(folder, arguments):
    class FocalBoxes(v8DetectionLoss):
        pass

    class Custom(RepLossTrainer):
        def get_model(self, *inputs, **options):
            model = super().get_model(*inputs, **options)
            model.init_criterion = lambda: FocalBoxes(model)
            return model

    with pytest.raises(UserError, match="FocalBoxes"):
        train(folder / "plain.yaml", arguments, Custom)


@pytest.mark.parametrize("weight", [-1, math.nan, math.inf, "0.5", None, True])
def test_a_bad_weight_is_refused_before_anything_is_written(folder, arguments, tmp_path, weight):
    with pytest.raises(UserError, match="rep_box must be a finite number"):
        train(folder / "plain.yaml", arguments, rep_box=weight)
    assert not list(tmp_path.iterdir())
