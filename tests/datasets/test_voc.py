import pytest

from reploss.datasets import read_annotations, read_detections, read_voc
from reploss.errors import UserError
from reploss.metrics import PROTOCOLS, evaluate, select_targets
from reploss.metrics.targets import in_crowd
from tests.datasets.samples import result, unpacked, voc_xml, write

PERSON, DOG = ("Person", (11, 21, 50, 120), 0), ("dog", (201, 21, 300, 70), 0)


def dataset(tmp_path, folder="VOC2007", stem="000007", objects=(PERSON, DOG)):
    write(tmp_path / f"data/Annotations/{stem}.xml", voc_xml(objects, folder))
    write(tmp_path / "data/Annotations/unlisted.xml", "not XML")
    write(tmp_path / "data/ImageSets/Main/test.txt", f"\ufeff{stem}  1\r\n\r\n")
    return read_voc(tmp_path / "data")


def test_the_crowd_subset_of_voc07(real_data):
    annotations = read_voc(unpacked(real_data / "voc/test_annotations.tar.xz") / "VOC2007")
    crowd = in_crowd(annotations, PROTOCOLS["voc"])
    assert (annotations.num_images, annotations.year) == (4952, 2007)
    assert (crowd.sum(), len(set(annotations.image_index[crowd]))) == (3421, 1051)
    assert select_targets(annotations, "voc", "crowd").sum() == 2820


def test_a_split_may_be_named_or_given_as_its_list(real_data):
    root = real_data / "voc/VOC2007"
    assert read_voc(root, "trainval").num_images == 90
    assert read_annotations(root / "ImageSets/Main/test.txt", "voc").num_images == 45
    assert read_voc(root / "Annotations").num_images == 135


def test_only_an_objects_own_box_is_read(tmp_path):
    annotations = dataset(tmp_path)
    assert annotations.boxes.tolist() == [[10, 20, 40, 100], [200, 20, 100, 50]]
    assert [annotations.category_ids[index] for index in annotations.classes] == [15, 12]


@pytest.mark.parametrize(("stem", "number"), [("000007", 7), ("2008_000007", 2008000007)])
def test_comp4_and_coco_results_mean_the_same_pixels(tmp_path, stem, number):
    annotations = dataset(tmp_path, stem=stem)
    write(tmp_path / "dt/comp4_det_test_person.txt", f"{stem} 0.9 11 21 50 120\n")
    write(tmp_path / "dt/comp4_det_test_dog.TXT", "")
    listed = write(tmp_path / "dt.json", [result((10, 20, 40, 100), image_id=number, category_id=15)])
    for path in (tmp_path / "dt", listed):
        scores = evaluate(annotations, read_detections(path, annotations), "voc", iou=1).subsets["all"]
        assert (scores.ap, scores.class_ap["person"], scores.class_ap["cat"]) == (50, 100, None)


def test_a_missing_class_is_refused_unless_classes_are_chosen(tmp_path):
    annotations = dataset(tmp_path)
    file = write(tmp_path / "dt/comp4_det_test_person.txt", "000007 0.9 11 21 50 120\n")
    with pytest.raises(UserError, match=r"no comp4_det_test_dog\.txt.*`classes`"):
        evaluate(annotations, read_detections(file.parent, annotations))
    detections = read_detections(file, annotations, ["person"])
    assert evaluate(annotations, detections, "voc", classes=["person"]).subsets["all"].ap == 100


def test_a_one_class_detectors_category_is_not_taken_for_aeroplanes(tmp_path):
    annotations = dataset(tmp_path, objects=[PERSON])
    detections = read_detections(write(tmp_path / "dt.json", [result(image_id=7)]), annotations)
    with pytest.raises(UserError, match=r"no category id that is scored.*15 \(person\)"):
        evaluate(annotations, detections, "voc")


@pytest.mark.parametrize(("folder", "ap"), [("VOC2007", 600 / 11), ("VOC2012", 50)])
def test_the_year_decides_how_ap_is_computed(tmp_path, folder, ap):
    annotations = dataset(tmp_path, folder, objects=[PERSON, ("person", *DOG[1:])])
    file = write(tmp_path / "comp4_det_val_person.txt", "000007 0.9 11 21 50 120\n")
    assert evaluate(annotations, read_detections(file, annotations), "voc").subsets[
        "all"
    ].ap == pytest.approx(ap)


ENTITY = '<!DOCTYPE a [<!ENTITY x "person">]>' + voc_xml([("&x;", (1, 1, 9, 9), 0)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ENTITY, "declares XML entities"),
        (ENTITY.encode("utf-16"), "declares XML entities"),
        (voc_xml([PERSON])[:-20], "malformed or cut short: .*line 1"),
        ("<annotation>" + "<a>" * 50_000 + "</a>" * 50_000 + "</annotation>", "the XML is nested too deeply"),
        ("<html/>", "the root element"),
        (voc_xml([PERSON, ("dog", (9, 1, 3, 9), 0)]), "object 2: .*negative"),
        (voc_xml([("dog", (1, "nan", 3, 9), 0)]), "object 1: the ymin 'nan'"),
        (b" " * (2**24 + 1), "larger than the limit"),
    ],
    ids=["entity", "utf16-entity", "cut", "deep", "root", "negative", "nan", "large"],
)
def test_bad_xml_is_refused(tmp_path, content, message):
    write(tmp_path / "a.xml", content)
    with pytest.raises(UserError, match=rf"a\.xml: {message}"):
        read_voc(tmp_path)
