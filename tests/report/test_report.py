import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from reploss.cli import main
from reploss.datasets import Annotations, Detections, read_citypersons, read_coco_results
from reploss.errors import UserError
from reploss.metrics import diagnose, evaluate
from reploss.outputs import RECORD
from reploss.report import breakdown, gallery, plot_miss_rate, write_report
from reploss.report.miss_rate import miss_rate_figure
from tests.datasets.samples import A, B, F, write
from tests.metrics.oracle import random_scene

FIGURES = ("miss_rate", "misses_by_false_positives", "misses_by_score", "false_positives")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    @property
    def crops(self):
        return [each["alt"] for _, each in self.tags if each.get("src", "").startswith("data:image/jpeg")]


def test_the_report_on_citypersons(real_data, tmp_path):
    folder = real_data / "citypersons"
    annotations = read_citypersons(folder / "annotations/anno_val.mat")
    evaluations = {
        name: evaluate(
            annotations, read_coco_results(folder / f"detections/{name}.json"), subsets=["reasonable", "occ"]
        )
        for name in ("csp", "csp_snow")
    }
    page = Page(write_report(evaluations, tmp_path, images=folder / "leftImg8bit", resamples=100))
    for figure in (
        "48.8%",
        "26.4%",
        "1579",
        "810",
        "479",
        "11.02",
        "+10.08",
        "would be 7.78%",
        "csp: coco (xywh), 6,174",
    ):
        assert figure in page.text
    assert "0.81348288" not in page.text
    assert page.crops
    for name in FIGURES:
        assert (tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for _, attributes in page.tags:
        assert attributes.get("src", "data:").startswith("data:")
        assert (tmp_path / attributes.get("href", "index.html")).is_file()

    clear, snow = json.loads((tmp_path / "report.json").read_text())["detectors"].values()
    for detector, evaluation in zip((clear, snow), evaluations.values(), strict=True):
        errors, scores = detector["errors"], detector["subsets"]["reasonable"]
        assert list(errors["targets"].values()) == [1579, 479, 810 - 479, 1579 - 810]
        for split in ("misses", "false_positives"):
            total, *parts = errors[split].values()
            assert total == sum(parts) > 0
        assert errors["miss_rate"] == pytest.approx(evaluation.subsets["reasonable"].curve.miss_rate_at(0.1))
        assert scores["mr_interval"][0] < scores["mr"] < scores["mr_interval"][1]
    change = snow["errors"]["misses"]["total"] - clear["errors"]["misses"]["total"]
    assert snow["against_baseline"]["broken"] - snow["against_baseline"]["fixed"] == change


def test_names_stay_text_and_the_gallery_shows_each_change(tmp_path):
    name, file_name = '_<script>$\\frac{$ {{ 7 * 7 }} 人"', '"><b onclick=x>.png'
    Image.new("L", (1000, 300)).save(tmp_path / file_name)
    write(tmp_path / "damaged.png", b"not a picture")
    annotations = Annotations.from_arrays(
        [1, 2], [0, 0, 1], [A, B, A], class_names=["<i>"], file_names=[file_name, "damaged.png"]
    )
    evaluations = {
        label: evaluate(annotations, Detections([1, 1], [hit, F], [0.9, 0.8]), subsets=["height=0:"])
        for label, hit in (("old", A), (name, B))
    }
    page = Page(write_report(evaluations, tmp_path / "out", images=tmp_path, fppi=1, resamples=20))
    assert not {"script", "i"} & {tag for tag, _ in page.tags}
    assert not any("onclick" in attributes for _, attributes in page.tags)
    assert f"Fixed: {name} finds, old misses" in page.text
    assert "damaged.png: not a readable image" in page.text
    assert page.crops == [f"{kind} in {file_name}" for kind in ["alone", "background"] * 2 + ["alone"] * 2]


def test_the_gallery_of_a_video_is_not_one_error_in_successive_frames(tmp_path):
    Image.new("L", (1000, 300)).save(tmp_path / "frame.png")
    annotations = Annotations.from_arrays(range(240), range(240), [A] * 240, sequences=[0] * 240)
    evaluation = evaluate(annotations, Detections(range(240), [F] * 240, [1] * 240), check=False)
    diagnosis = diagnose(evaluation.subsets["all"].matches[0], evaluation.protocol)
    groups, _ = gallery.build_gallery({"a": diagnosis}, dict.fromkeys(range(240), tmp_path / "frame.png"))
    for group in groups:
        assert len(group.crops) == 12 and np.diff([crop.image for crop in group.crops]).min() >= 9


@pytest.mark.parametrize(("protocol", "classes"), [("voc", 3), ("crowdhuman", 1)])
def test_other_protocols_and_a_detector_that_finds_nothing(tmp_path, protocol, classes):
    annotations, detections = random_scene(1, images=20, classes=classes)
    files = {"some": detections, "none": Detections([], [], [])}
    evaluations = {name: evaluate(annotations, each, protocol) for name, each in files.items()}
    write_report(evaluations, tmp_path, resamples=20)
    numbers = json.loads((tmp_path / "report.json").read_text())
    assert numbers["analysis"]["class"] == "person"
    assert numbers["detectors"]["some"]["subsets"]["all"]["ap"] == evaluations["some"].subsets["all"].ap
    errors = numbers["detectors"]["none"]["errors"]
    assert (errors["score_threshold"], errors["miss_rate"]) == (None, 100)


def test_a_refused_report_writes_nothing(tmp_path):
    evaluation = evaluate(*random_scene(0))
    with pytest.raises(UserError, match="holds none of the annotated images"):
        write_report({"a": evaluation}, tmp_path / "out", images=tmp_path)
    assert not (tmp_path / "out").exists()


def test_figures_draw_the_curves_numbers(tmp_path):
    evaluation = evaluate(*random_scene(2, images=40), subsets=["all"])
    result = evaluation.subsets["all"]
    (axes,) = miss_rate_figure(evaluation).axes
    x, y = axes.lines[0].get_data()
    for fppi in (0.01, 0.1, 1):
        assert 100 * y[np.searchsorted(x, fppi, "right") - 1] == pytest.approx(
            result.curve.miss_rate_at(fppi)
        )
    assert axes.get_legend().get_texts()[0].get_text() == f"{result.mr:.2f}% all"

    diagnosis = diagnose(result.matches[0], evaluation.protocol)
    top_layer = breakdown.misses_by_false_positives({"a": diagnosis}).axes[0].collections[-1]
    missed_at_one = result.curve.miss_rate_at(1 / 40) / 100 * result.targets
    assert top_layer.get_paths()[0].vertices[:, 1].max() == pytest.approx(missed_at_one)
    plot_miss_rate(evaluation, tmp_path / "curve.svg")
    assert b"<svg" in (tmp_path / "curve.svg").read_bytes()


@pytest.fixture(scope="module")
def small():
    return {"a": evaluate(*random_scene(0), subsets=["all"])}


@pytest.fixture(scope="module")
def written(small, tmp_path_factory):
    return write_report(small, tmp_path_factory.mktemp("report"), resamples=20).parent


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", ["index.html", "report.json", "miss_rate.pdf"])
@pytest.mark.parametrize("in_a_report", [False, True])
def test_a_users_file_is_refused_before_anything_is_read(written, tmp_path, capsys, name, in_a_report):
    if in_a_report:
        shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    with (tmp_path / name).open("a") as file:
        file.write("mine")
    before = contents(tmp_path)
    assert main(["report", "--protocol", "voc", "--gt", "none", "--dt", "none", "--out", str(tmp_path)]) == 2
    assert f"{name} would be replaced" in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_a_report_is_replaced_and_one_without_a_record_is_kept_aside(small, written, tmp_path):
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    (tmp_path / RECORD).unlink()
    earlier = contents(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    for seed in (1, 2):
        write_report(small, tmp_path, resamples=20, seed=seed)
        assert json.loads((tmp_path / "report.json").read_text())["seed"] == seed
    assert [contents(path) for path in tmp_path.iterdir() if path.is_dir()] == [earlier]
    assert (tmp_path / "notes.txt").read_text() == "mine"
