import json
import shutil
import signal

import pytest
import torch
from torch.testing import assert_close

import bench_training
from reploss.datasets import read_citypersons
from reploss.engine import Trainer
from reploss.engine.training.checkpoints import claim_folder
from tests.engine.commands import (
    TRAIN_NET,
    finish,
    refusal,
    reploss,
    result,
    start_python,
    train,
    train_words,
)

NO_TEST = {"DATASETS.TEST": ()}


def checkpoint(folder, name="model_final.pth"):
    return torch.load(folder / name, weights_only=True)


def logged(folder):
    return [json.loads(line) for line in (folder / "metrics.json").read_text().splitlines()]


def test_train_net_overfits_three_real_images(real_data, tmp_path, use_data):
    source, root = real_data / "citypersons", tmp_path / "data/citypersons"
    names = [path.name for path in source.glob("leftImg8bit/val/*/*.png")]
    truth = json.loads((source / "val_gt.json").read_text())
    truth["images"] = [image for image in truth["images"] if image["im_name"] in names]
    ids = {image["id"] for image in truth["images"]}
    truth["annotations"] = [row for row in truth["annotations"] if row["image_id"] in ids]
    shutil.copytree(source / "leftImg8bit", root / "leftImg8bit", copy_function=shutil.copyfile)
    (root / "val_gt.json").write_text(json.dumps(truth))
    assert read_citypersons(root / "val_gt.json").num_images == 3
    use_data(root.parent)

    options = {
        "DATASETS.TRAIN": ("citypersons_val",),
        "DATASETS.TRAIN_SUBSET": "reasonable",
        "INPUT.MIN_SIZE_TRAIN": (384,),
        "INPUT.MIN_SIZE_TEST": 384,
        "INPUT.RANDOM_FLIP": "none",
        "MODEL.ANCHOR_GENERATOR.SIZES": [[18, 25, 35], [35, 50, 70]],
        "MODEL.REPLOSS.ALPHA": 0.5,  # As in the configs for real data.
        "MODEL.REPLOSS.BETA": 0.5,
        "SOLVER.IMS_PER_BATCH": 1,
        "SOLVER.MAX_ITER": 150,
        "SOLVER.BASE_LR": 0.02,
        "SOLVER.WARMUP_ITERS": 20,
    }
    run, frozen, scored = (tmp_path / name for name in ("run", "frozen", "scored"))
    words = train_words(run, options | NO_TEST | {"DATALOADER.NUM_WORKERS": 1})
    output, errors = finish(start_python(TRAIN_NET, *words))
    assert errors == "" and "WARNING" not in output and "Traceback" not in output
    for name in ("loss_box_reg", "loss_rep_gt", "loss_rep_box"):
        # Each line holds medians, which are 0 until the RPN finds people.
        assert max(line[name] for line in logged(run)) > 0, name

    # Batch norm has seen one image at a time, so the heads must get used to the statistics of all three.
    options |= {"MODEL.BACKBONE.FREEZE_AT": 4, "SOLVER.MAX_ITER": 130, "SOLVER.BASE_LR": 0.01}
    train(frozen, options | NO_TEST | {"MODEL.WEIGHTS": run / "model_final.pth"})
    train(scored, options | {"MODEL.WEIGHTS": frozen / "model_final.pth"}, ["--eval-only"])
    reasonable = result(scored, label="frozen-model_final")["subsets"]["reasonable"]
    assert reasonable["targets"] == 11 and reasonable["mr"] < 10


def test_a_short_run_finds_unseen_people_and_saves_what_a_user_needs(trained, many_scenes, capsys):
    scores = result(trained)["subsets"]
    assert len(scores) == 9 and scores["reasonable"]["mr"] < 60
    assert logged(trained)[-1]["citypersons_val/reasonable/mr"] == scores["reasonable"]["mr"]
    assert list(trained.glob("events.out.tfevents.*"))
    folder = trained / "inference/model_final/citypersons_val"
    assert (folder / "miss_rate.png").read_bytes().startswith(b"\x89PNG")

    capsys.readouterr()
    truth = many_scenes / "citypersons/gtBboxCityPersons/val"
    reploss("eval", "--protocol", "citypersons", "--gt", truth, "--dt", folder / "detections.json", "--json")
    assert json.loads(capsys.readouterr().out)["subsets"] == scores


def test_the_occlusion_unit_tells_hidden_parts_from_visible_ones(trained_parts, many_scenes, use_data):
    use_data(many_scenes)
    (row,) = bench_training.main(["occlusion", "--checkpoint", str(trained_parts / "model_final.pth")])
    assert row["hidden parts"] > 50 and row["AUC"] > 0.8


def test_two_runs_with_one_seed_agree_and_another_seed_differs(tmp_path):
    options = NO_TEST | {"SOLVER.MAX_ITER": 4, "MODEL.ORCNN.PART_POOLING": True}
    for name, seed in (("a", 3), ("b", 3), ("c", 4)):
        train(tmp_path / name, options | {"SEED": seed})
    first, second, other = (checkpoint(tmp_path / name)["model"] for name in "abc")
    assert_close(first, second, rtol=0, atol=0)
    assert not first["roi_heads.box_head.fc1.weight"].equal(other["roi_heads.box_head.fc1.weight"])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_mixed_precision_trains(dtype, tmp_path):
    options = NO_TEST | {"SOLVER.AMP.ENABLED": True, "SOLVER.AMP.DTYPE": dtype, "INPUT.MIN_SIZE_TRAIN": (96,)}
    steps = 40 if dtype == "bfloat16" else 2
    train(tmp_path, options | {"SOLVER.MAX_ITER": steps})
    assert bool(checkpoint(tmp_path)["grad_scaler"]) == (dtype == "float16")
    if dtype == "bfloat16":
        assert logged(tmp_path)[-1]["loss_rpn_cls"] < logged(tmp_path)[0]["loss_rpn_cls"]


def test_clipping_bounds_the_whole_models_step(tmp_path):
    options = NO_TEST | {
        "SOLVER.MAX_ITER": 1,
        "SOLVER.WEIGHT_DECAY": 0,
        "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": 0.01,
    }
    train(tmp_path, options)
    momenta = [
        state["momentum_buffer"].flatten() for state in checkpoint(tmp_path)["optimizer"]["state"].values()
    ]
    assert torch.cat(momenta).double().norm().item() == pytest.approx(0.01, rel=1e-3)


KILLS = {
    "step": """
step = Trainer.run_step
Trainer.run_step = lambda self: die() if self.iter == 3 else step(self)
""",
    "save": """
sync, saves = os.fsync, []
def sync_half(file):
    saves.append(sync(file))
    if len(saves) == 2:
        os.ftruncate(file, 1000)
        die()
os.fsync = sync_half
""",
}


@pytest.mark.parametrize("moment", KILLS)
def test_a_killed_run_resumes_from_a_whole_checkpoint(moment, tmp_path, monkeypatch):
    options = NO_TEST | {"SOLVER.MAX_ITER": 6, "SOLVER.CHECKPOINT_PERIOD": 2}
    script = f"""
import os, sys, torch
from reploss.cli import main
from reploss.engine import Trainer
die = lambda: os.kill(os.getpid(), 9)
{KILLS[moment]}
main(["train", *sys.argv[1:]])
"""
    _, errors = finish(start_python("-c", script, *train_words(tmp_path, options)), -signal.SIGKILL)
    assert errors == ""
    assert [path.name for path in tmp_path.glob("model_*")] == ["model_0000001.pth"]
    saved, steps, step = checkpoint(tmp_path, "model_0000001.pth"), [], Trainer.run_step

    def watched_step(self):
        if not steps:
            assert_close(self.model.state_dict(), saved["model"], rtol=0, atol=0)
            assert_close(self.optimizer.state_dict()["state"], saved["optimizer"]["state"], rtol=0, atol=0)
        steps.append((self.iter, self.optimizer.param_groups[0]["lr"]))
        step(self)

    monkeypatch.setattr(Trainer, "run_step", watched_step)
    train(tmp_path, options, ["--resume"])
    cosine = [0.0075, 0.005, 0.0025, 0.00067]
    assert steps == [(number, pytest.approx(rate, rel=1e-3)) for number, rate in enumerate(cosine, 2)]
    assert checkpoint(tmp_path)["iteration"] == 5 and not list(tmp_path.glob(".*.part*"))


def test_a_new_run_leaves_an_earlier_one_alone(tmp_path, capsys):
    train(tmp_path)
    before = {name: (tmp_path / name).read_bytes() for name in ("model_final.pth", "config.yaml")}
    assert "pass --resume" in refusal(capsys, "train", *train_words(tmp_path, {"SEED": 1}))
    train(tmp_path, {"SEED": 1}, ["--resume"])
    train(tmp_path, {"SEED": 1}, ["--resume", "--eval-only"])
    assert before == {name: (tmp_path / name).read_bytes() for name in before}

    train(tmp_path, {"SOLVER.MAX_ITER": 3}, ["--resume"])
    assert checkpoint(tmp_path)["iteration"] == 2
    assert (tmp_path / "config_until_2.yaml").read_bytes() == before["config.yaml"]
    assert (tmp_path / "model_0000001.pth").read_bytes() == before["model_final.pth"]


def test_a_resumed_run_follows_its_config_or_says_why_it_cannot(tmp_path, capsys):
    train(tmp_path, NO_TEST)
    options = NO_TEST | {"SOLVER.MAX_ITER": 3, "SOLVER.WEIGHT_DECAY": 0.01, "SOLVER.MOMENTUM": 0.5}
    frozen = train_words(tmp_path, options | {"MODEL.BACKBONE.FREEZE_AT": 2}, ["--resume"])
    assert "other layers frozen" in refusal(capsys, "train", *frozen)
    train(tmp_path, options, ["--resume"])
    group = checkpoint(tmp_path)["optimizer"]["param_groups"][0]
    assert (group["weight_decay"], group["momentum"]) == (0.01, 0.5)


def test_two_runs_cannot_train_in_one_folder(tmp_path, capsys):
    with claim_folder(tmp_path, resume=False):
        assert "another run is training" in refusal(capsys, "train", *train_words(tmp_path))


def test_the_best_checkpoint_survives_a_resume(tmp_path, monkeypatch):
    rates = iter([40.0, 20.0, 30.0, 25.0, 10.0])
    scores = lambda *_: {"citypersons_val": {"reasonable": {"mr": next(rates)}}}  # noqa: E731
    monkeypatch.setattr(Trainer, "score", scores)
    for steps, best in ((3, 1), (4, 1), (5, 4)):
        train(tmp_path, {"SOLVER.MAX_ITER": steps, "TEST.EVAL_PERIOD": 1}, ["--resume"])
        assert checkpoint(tmp_path, "model_best.pth")["iteration"] == best
        assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"


@pytest.mark.parametrize("split", ["val", "test"])
def test_only_a_validation_split_chooses_the_best_checkpoint(split, scenes, tmp_path):
    options = {
        "TEST.EVAL_PERIOD": 1,
        "DATASETS.TEST": (f"custom_{split}",),
        "DATASETS.CUSTOM.PROTOCOL": "citypersons",
        f"DATASETS.CUSTOM.{split.upper()}.ANNOTATIONS": scenes / "citypersons/gtBboxCityPersons/test",
        f"DATASETS.CUSTOM.{split.upper()}.IMAGES": scenes / "citypersons/leftImg8bit/test",
    }
    train(tmp_path, options)
    assert result(tmp_path, dataset=f"custom_{split}", label="model_0000000")["images"] == 2
    assert (tmp_path / "model_best.pth").exists() == (split == "val")


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({}, ["--eval-only"], "MODEL.WEIGHTS is empty, not a trained detector"),
        ({}, ["--eval-only", "--resume"], "MODEL.WEIGHTS is empty, not a trained detector"),
        ({"MODEL.WEIGHTS": "hf://timm/resnet18.tv_in1k"}, ["--eval-only"], "not a trained detector"),
        ({"MODEL.WEIGHTS": "gone.pth"}, ["--eval-only"], "gone.pth: no such checkpoint"),
        ({"MODEL.WEIGHTS": "gone.pth"}, [], "gone.pth: no such checkpoint"),
        ({"DATASETS.TRAIN": ("crowdhuman_train",)}, [], "or set DETECTRON2_DATASETS"),
        ({"DATASETS.TEST": ("citypersons",)}, [], "unknown data set 'citypersons'; choose from"),
        ({"DATASETS.TEST": ("custom_val",)}, [], "DATASETS.CUSTOM.VAL.ANNOTATIONS is empty"),
        ({"DATASETS.TRAIN_SUBSET": "height=900:"}, [], "no box to train on"),
        ({"TEST.SUBSETS": ("tiny",)}, [], "no subset 'tiny'"),
        ({"MODEL.ROI_HEADS.NUM_CLASSES": 80}, [], "set it to 1"),
        ({"MODEL.BACKBONE.NAME": "resnet"}, [], "No object named 'resnet'"),
        ({"SOLVER.LR_SCHEDULER_NAME": "Cos"}, [], "SOLVER cannot be built (Unknown LR scheduler: Cos)"),
        ({"DATALOADER.SAMPLER_TRAIN": "Any"}, [], "DATALOADER cannot be built (Unknown training sampler"),
        ({"SOLVER.BASE_LR": 1e30, "SOLVER.MAX_ITER": 9}, [], "training diverged"),
    ],
)
def test_a_mistake_gives_one_line_and_no_checkpoint(options, flags, message, tmp_path, capsys):
    assert message in refusal(capsys, "train", *train_words(tmp_path, options, flags))
    assert not list(tmp_path.glob("*.pth"))
