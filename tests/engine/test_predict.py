import json
import os
import shutil
import signal
import sys

import numpy as np
import pytest
from PIL import Image

from reploss.outputs import RECORD
from tests.engine.commands import refusal, reploss, result
from tests.engine.predicting import signalled


@pytest.fixture
def checkpoint(trained):
    return trained / "model_final.pth"


@pytest.fixture
def street(many_scenes):
    return min(many_scenes.glob("*/leftImg8bit/val/*/*.png"))


def rows_of(out, name, file="detections.json"):
    rows = json.loads((out / file).read_text())
    return [[*row["bbox"], row["score"]] for row in rows if row["image_id"] == name]


def test_predictions_are_those_of_eval_only_with_boxes_before_nms_and_part_scores(
    trained_parts, street, tmp_path
):
    checkpoint = trained_parts / "model_final.pth"
    assert reploss("predict", checkpoint, street, "--out", tmp_path, "--before-nms", "--part-scores") == 0
    found, before = (rows_of(tmp_path, street.name, file) for file in ("detections.json", "before_nms.json"))
    assert found == rows_of(checkpoint.parent / "inference/model_final/citypersons_val", 1)
    assert set(map(tuple, found)) < set(map(tuple, before))
    parts = json.loads((tmp_path / "part_scores.json").read_text())
    assert len(parts) == len(found) and list(parts[0]) == [
        "head",
        "torso_left",
        "torso_right",
        "thighs",
        "calves",
    ]
    for folder in ("pictures", "before_nms"):
        changed = np.asarray(Image.open(tmp_path / folder / street.name)) != np.asarray(Image.open(street))
        assert 0 < changed.mean() < 0.5


def test_a_folders_predictions_can_be_scored(checkpoint, many_scenes, tmp_path, capsys):
    data = many_scenes / "citypersons"
    assert reploss("predict", checkpoint, data / "leftImg8bit/val", "--out", tmp_path) == 0
    capsys.readouterr()
    files = ["--gt", data / "gtBboxCityPersons/val", "--dt", tmp_path / "detections.json"]
    reploss("eval", "--protocol", "citypersons", *files, "--json")
    assert json.loads(capsys.readouterr().out)["subsets"] == result(checkpoint.parent)["subsets"]


def test_turned_grey_and_rgba_images_work_and_an_unreadable_one_is_named(
    checkpoint, street, tmp_path, capsys
):
    picture, exif = Image.open(street), Image.Exif()
    exif[0x0112] = 6
    picture.save(tmp_path / "plain.png")
    picture.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    picture.convert("RGBA").save(tmp_path / "é rgba.PNG")
    picture.convert("L").save(tmp_path / "grey.png")
    Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257).save(tmp_path / "grey16.png")
    picture.resize((768, 384)).save(tmp_path / "twice.jpg")
    Image.open(tmp_path / "twice.jpg").resize(picture.size, Image.Resampling.BILINEAR).save(
        tmp_path / "halved.png"
    )
    (tmp_path / "cut.png").write_bytes(street.read_bytes()[:2000])

    out = tmp_path / "out"
    assert reploss("predict", checkpoint, tmp_path, "--out", out) != 0
    skipped, summary = capsys.readouterr().err.splitlines()
    assert "cut.png" in skipped and "1 of 8 images" in summary
    assert rows_of(out, "plain.png") == rows_of(out, "turned.png") == rows_of(out, "é rgba.PNG") != []
    assert rows_of(out, "grey.png") == rows_of(out, "grey16.png") != []
    assert (
        rows_of(out, "twice.jpg") == (np.array(rows_of(out, "halved.png")) * [2, 2, 2, 2, 1]).tolist() != []
    )
    assert Image.open(out / "pictures/turned.png").size == picture.size

    assert "--overwrite" in refusal(capsys, "predict", checkpoint, tmp_path, "--out", out)
    (tmp_path / "cut.png").unlink()
    assert reploss("predict", checkpoint, tmp_path, "--out", out, "--overwrite") == 0
    assert len(list((out / "pictures").rglob("*"))) == 7


def test_overwrite_replaces_only_what_was_written_here(checkpoint, street, tmp_path, capsys):
    words = ["predict", checkpoint, street, "--out", tmp_path, "--overwrite"]
    assert reploss(*words, "--before-nms") == 0
    (tmp_path / "part_scores.json").write_text("mine")
    assert reploss(*words) == 0
    assert not (tmp_path / "before_nms.json").exists()
    assert (tmp_path / "part_scores.json").read_text() == "mine"
    (tmp_path / "pictures" / street.name).write_text("retouched")
    assert "no record of writing it" in refusal(capsys, *words)
    assert (tmp_path / "pictures" / street.name).read_text() == "retouched"


def test_overwrite_takes_a_folder_from_before_there_was_a_record(checkpoint, street, tmp_path, capsys):
    words = ["predict", checkpoint, street, "--out", tmp_path]
    assert reploss(*words, "--before-nms") == 0
    (tmp_path / RECORD).unlink()
    assert "--overwrite" in refusal(capsys, *words)
    assert reploss(*words, "--overwrite", "--set", "TEST.DETECTIONS_PER_IMAGE", 1) == 0
    assert len(rows_of(tmp_path, street.name)) == 1 and not (tmp_path / "before_nms.json").exists()


def test_each_run_gets_a_new_folder_and_passes_over_earlier_drawings(
    checkpoint, street, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(street, "a.png")
    assert reploss("predict", checkpoint, ".") == reploss("predict", checkpoint, ".") == 0
    first, second = (tmp_path / name / "detections.json" for name in ("predictions", "predictions-2"))
    assert first.read_text() == second.read_text() != "[]"


def test_ctrl_c_keeps_finished_images_apart_from_whole_results(checkpoint, many_scenes, tmp_path, capsys):
    streets = sorted(many_scenes.glob("*/leftImg8bit/val/*/*.png"))[:4]
    words = ["predict", checkpoint, *streets, "--out", tmp_path, "--overwrite"]
    with signalled(signal.SIGINT, after=2):
        assert reploss(*words) == 130
    assert "2 images" in capsys.readouterr().err and not (tmp_path / "detections.json").exists()
    kept = [rows_of(tmp_path / "unfinished", street.name) for street in streets]
    assert reploss(*words) == 0 and not (tmp_path / "unfinished/detections.json").exists()
    assert kept == [*(rows_of(tmp_path, street.name) for street in streets[:2]), [], []] and all(kept[:2])


def test_inputs_are_never_drawn_over(checkpoint, street, tmp_path, capsys):
    (tmp_path / "pictures").mkdir()
    own = shutil.copy(street, tmp_path / "pictures")
    line = refusal(capsys, "predict", checkpoint, own, "--out", tmp_path, "--overwrite")
    assert (
        "choose another --out" in line
        and (tmp_path / "pictures" / street.name).read_bytes() == street.read_bytes()
    )


def test_a_checkpoint_away_from_its_config_needs_it_named(checkpoint, street, tmp_path, capsys):
    words = ["predict", shutil.copy(checkpoint, tmp_path), street, "--out", tmp_path / "out"]
    assert "--config-file" in refusal(capsys, *words)
    words += ["--config-file", checkpoint.with_name("config.yaml")]
    assert reploss(*words, "--set", "TEST.DETECTIONS_PER_IMAGE", 2) == 0
    assert len(rows_of(tmp_path / "out", street.name)) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse a name that is not UTF-8")
def test_a_search_follows_links_skips_hidden_folders_and_takes_any_name(checkpoint, street, tmp_path):
    photos = tmp_path / "photos"
    for path in (photos / os.fsdecode(b"caf\xe9.png"), photos / ".thumbnails/a.png", tmp_path / "far/b.png"):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(street, path)
    (photos / "linked").symlink_to(tmp_path / "far")
    assert reploss("predict", checkpoint, photos, "--out", tmp_path / "out") == 0
    rows = json.loads((tmp_path / "out/detections.json").read_text())
    assert {row["image_id"] for row in rows} == {"caf\\xe9.png", "linked/b.png"}
