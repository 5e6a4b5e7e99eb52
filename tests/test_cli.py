import json
import subprocess
import sys

import pytest

from reploss import cli
from reploss.metrics import PROTOCOLS
from tests.datasets.samples import A, B, coco, jpeg, result, seq, write


@pytest.fixture
def files(tmp_path, monkeypatch):
    folder = tmp_path / "mes données"
    write(folder / "gt.JSON", coco())
    write(folder / "one/dt.json", [result(A)])
    write(folder / "two/dt.json", [result(A), result(B)])
    write(folder / "dt.CSV", "1,100,100,40,100,0.9\n")
    write(folder / "zero.json", [result(image_id=0)])
    write(folder / "corners.json", [result((100, 100, 140, 200)), result((1, 1, 5, 5), category_id=3)])
    monkeypatch.chdir(folder)
    return folder


def run(capsys, line):
    status = cli.main(line.split())
    return status, *capsys.readouterr()


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_own_data_is_scored_under_every_protocol(files, capsys, protocol):
    status, out, err = run(capsys, f"eval --protocol {protocol} --gt gt.JSON --dt dt.CSV --json")
    scores = json.loads(out)
    assert (status, err, scores["protocol"], scores["images"]) == (0, "", protocol, 10)
    assert list(scores["subsets"]) == list(PROTOCOLS[protocol].subsets)
    assert scores["subsets"]["all"]["ap" if protocol == "voc" else "mr"] == pytest.approx(50)


def test_every_result_says_what_was_read(files, capsys):
    line = "eval --gt gt.JSON --dt corners.json --box-format xyxy"
    scores = json.loads(run(capsys, f"{line} --json")[1])
    assert (scores["protocol"], scores["subsets"]["all"]["ap_coco"]) == ("generic", pytest.approx(5100 / 101))
    assert (
        scores["read"].items()
        >= {"gt_format": "coco", "classes": ["person"], "images_with_detections": 1}.items()
    )
    assert run(capsys, line)[1].splitlines()[-2:] == [
        "Annotations: coco, class person",
        "Detections: coco (xyxy), 1 of class 1 in 1 images, tied by image id; left out 1 of other classes",
    ]


def test_help_lists_every_protocol(capsys):
    with pytest.raises(SystemExit):
        cli.main(["eval", "--help"])
    assert ",".join(PROTOCOLS) in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "title", "last"),
    [
        ("voc --ap 11-point --subsets all", "voc protocol, 11-point AP, IoU 0.5, 10 images", "54.55"),
        (
            "caltech --no-edge-rule --subsets all",
            "caltech protocol, no edge rule, IoU 0.5, 10 images",
            "50.00",
        ),
        (
            "citypersons --height-scale 0.7 --iou 0.75 --subsets all",
            "heights scaled by 0.7, IoU 0.75",
            "100.00",
        ),
    ],
)
def test_options_change_the_score_and_are_named(files, capsys, options, title, last):
    _, out, _ = run(capsys, f"eval --gt gt.JSON --dt dt.CSV --protocol {options}")
    assert title in out.splitlines()[0]
    assert last in out.splitlines()[3].split()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval --gt one/dt.json --dt gt.JSON", "swapped"),
        ("eval --gt dt.CSV --dt gt.JSON", "swapped"),
        ("eval --gt gt.JSON --dt zero.json", "zero.json: detection 1: the image id 0"),
        ("eval --gt gt.JSON --dt nowhere.json", "nowhere.json: no such file"),
        ("eval --gt gt.JSON --dt dt.CSV --split val", "--split does not apply"),
        ("eval --gt gt.JSON --dt dt.CSV --dt dt.CSV", "one --dt"),
        ("eval --gt gt.JSON --dt corners.json", "say so with --box-format xyxy"),
        ("eval --gt dt.CSV --dt dt.CSV", "looks like detections as rows of text, not annotations\n"),
        ("eval --gt gt.JSON", "required: --dt"),
        ("compare --gt gt.JSON --dt dt.CSV", "exactly two"),
        ("compare --gt gt.JSON --dt dt.CSV dt.CSV --resamples 0", "resamples must be"),
        ("report --gt gt.JSON --dt dt.CSV --out dt.CSV", "not a folder"),
        ("report --gt gt.JSON --dt dt.CSV --out out --subsets heavy", "nothing to report on"),
    ],
)
def test_a_mistake_is_one_line(files, capsys, line, message):
    status, out, err = run(capsys, f"{line} --protocol citypersons")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_compare(files, capsys):
    line = "compare --protocol citypersons --gt gt.JSON --dt one/dt.json --dt two/dt.json --subsets all heavy"
    subsets = json.loads(run(capsys, f"{line} --json")[1])["subsets"]
    assert subsets["all"]["mr"]["difference"] == pytest.approx(-50)
    assert subsets["all"]["mr"]["interval"] == [None, None]  # One image holds every target.
    assert (subsets["all"]["mr"]["better"], subsets["heavy"]["mr"]) == ("unclear", None)
    assert "-50.00 [?, ?]" in run(capsys, line)[1]


def test_report_tells_files_of_one_name_apart(files, capsys):
    line = (
        "report --protocol citypersons --gt gt.JSON --dt one/dt.json --dt two/dt.json --subsets all --out out"
    )
    assert run(capsys, line)[0] == 0
    assert list(json.loads((files / "out/report.json").read_text())["detectors"]) == ["one", "two"]


def test_prepare_finds_the_data_sets_folder(tmp_path, monkeypatch, capsys):
    write(tmp_path / "caltech/set06/V000.seq", seq([jpeg(b"")] * 30))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    status, _, err = run(capsys, "prepare")
    assert (status, (tmp_path / "caltech/images/set06/V000/I00029.jpg").read_bytes()) == (0, jpeg(b""))
    assert "Extracting" in err


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("", "numpy"),
        (
            "eval --protocol citypersons --gt gt.JSON --dt dt.CSV",
            "torch detectron2 numba scipy matplotlib PIL",
        ),
    ],
)
def test_commands_import_only_what_they_need(files, arguments, unwanted):
    code = (
        "import sys; from reploss.cli import main; assert main() == 0; print(*sys.modules, file=sys.stderr)"
    )
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments.split()], capture_output=True, check=True
    )
    assert not set(unwanted.split()) & set(process.stderr.decode().split())
