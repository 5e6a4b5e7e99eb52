from contextlib import nullcontext

import pytest
import torch
import yaml
from detectron2.config import CfgNode, get_cfg

from reploss.engine import add_reploss_config, load_config
from reploss.engine.config import load_saved_config, save_config
from reploss.engine.precision import half_type
from reploss.errors import UserError
from tests.engine.commands import DEMO


def test_the_defaults_are_the_papers_weights_with_a_safe_sigma():
    cfg = get_cfg()
    add_reploss_config(cfg)
    assert [cfg.MODEL.REPLOSS[key] for key in ("ALPHA", "BETA", "SIGMA_GT", "SIGMA_BOX")] == [
        0.5,
        0.5,
        0.9,
        0,
    ]


def test_whole_numbers_serve_as_floats_and_numbers_as_folder_names():
    cfg = load_config(DEMO, ["MODEL.REPLOSS.SIGMA_GT", "1", "SOLVER.BASE_LR", "1e-3", "OUTPUT_DIR", "2024"])
    assert (cfg.MODEL.REPLOSS.SIGMA_GT, cfg.SOLVER.BASE_LR, cfg.OUTPUT_DIR) == (1.0, 0.001, "2024")


def test_a_saved_config_opens_as_it_was_on_any_device(tmp_path):
    cfg = load_config("CityPersons/orcnn_VGG16_x1.3.yaml")
    expected = yaml.safe_load(cfg.dump())  # YAML has lists, but no tuples.
    cfg.MODEL.DEVICE = "cuda:7"
    save_config(cfg, tmp_path)
    assert yaml.safe_load(load_config(tmp_path / "config.yaml").dump()) == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["MODEL.REPLOSS.SIGMA_GT", "1.5"], "SIGMA_GT must be from 0 to 1, not 1.5"),
        (["MODEL.REPLOSS.ALPHA", "nan"], "ALPHA must be 0 or more"),
        (["MODEL.REPLOSS.ALPHA", "big"], "ALPHA cannot be 'big'; give a value such as 2.0"),
        (["MODEL.REPLOS.BETA", "1"], "did you mean MODEL.REPLOSS.BETA"),
        (["MODEL.REPLOSS.BACKEND", "cuda"], "one of auto, triton, cpu, reference"),
        (["MODEL.DEVICE", "gpu"], "such as cuda or cpu"),
        (["MODEL.DEVICE", "xla"], "finds no such device"),
        (["INPUT.FORMAT", "rgb"], "one of RGB, BGR"),
        (["INPUT.MIN_SIZE_TRAIN", "()"], "is empty"),
        (["MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", "0"], "must be 1 or more"),
        (["MODEL.LOAD_PROPOSALS", "True"], "not supported"),
        (["DATASETS.TEST", "citypersons_val"], r"such as \('citypersons_val',\)"),
        (["DATASETS.CLASSES", "(15,)"], r"CLASSES must list names, not \(15,\)"),
        (["TEST.IOU_THRESHOLDS", "('0.75',)"], "must list numbers"),
        (["INPUT.MAX_SIZE_TEST", "0"], "must be 1 or more"),
        (["MODEL.DEVICE", "cuda:99"], "finds no such device"),
        (["MODEL.DEVICE", "cpu:1"], "finds no such device"),
        (["DATASETS.TEST", "()", "TEST.EXPECTED_RESULTS", "[['all', 'mr', 9, 1]]"], "needs a data set"),
        (["SEED", "1", "--resume"], "put the flags first"),
    ],
)
def test_a_wrong_override_names_the_cause_and_the_fix(overrides, message):
    with pytest.raises(UserError, match=message):
        load_config(DEMO, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_BASE_: gone.yaml", "check _BASE_"),
        ("_BASE_: own.yaml", "leads back"),
        ("A: [", "plain YAML"),
        ("", "plain YAML"),
        ("SOLVER:\n  MAX_ITER:", "SOLVER.MAX_ITER has no value"),
    ],
)
def test_a_wrong_file_is_named(text, message, tmp_path):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError, match=f"own.yaml: .*{message}"):
        load_config(tmp_path / "own.yaml")


def test_a_config_runs_no_code_even_through_its_base(tmp_path):
    code = f"SEED: !!python/object/apply:os.mkdir ['{tmp_path / 'ran'}']"
    (tmp_path / "base.yaml").write_text(code)
    (tmp_path / "own.yaml").write_text("_BASE_: base.yaml")
    with pytest.raises(UserError, match="plain YAML"):
        load_config(tmp_path / "own.yaml")
    assert not (tmp_path / "ran").exists()
    yaml.unsafe_load(code)
    assert (tmp_path / "ran").exists()


def test_a_users_own_keys_are_loaded_and_the_saved_config_opens_without_them(tmp_path):
    def add_keys(cfg):
        cfg.MODEL.MINE = CfgNode({"WIDTH": 1})

    (tmp_path / "own.yaml").write_text("MODEL: {MINE: {WIDTH: 3}}")
    with pytest.raises(UserError, match="WIDTH is not a config key"):
        load_config(tmp_path / "own.yaml")
    cfg = load_config(tmp_path / "own.yaml", ["SEED", 4], add_keys)
    assert (cfg.MODEL.MINE.WIDTH, cfg.SEED) == (3, 4)
    save_config(cfg, tmp_path)
    assert yaml.safe_load(load_saved_config(tmp_path / "config.yaml").dump()) == yaml.safe_load(cfg.dump())


@pytest.mark.parametrize(("is_native", "expected"), [(True, torch.bfloat16), (False, torch.float16)])
def test_mixed_precision_is_float16_on_a_gpu_that_only_emulates_bfloat16(is_native, expected, monkeypatch):
    cfg = load_config(DEMO)
    cfg.MODEL.DEVICE = "cuda"
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation or is_native
    )
    assert half_type(cfg) == expected
    cfg.SOLVER.AMP.DTYPE = "bfloat16"
    assert half_type(cfg) == torch.bfloat16
