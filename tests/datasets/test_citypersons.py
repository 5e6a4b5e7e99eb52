import numpy as np
import pytest
import scipy.io

from reploss.datasets import list_citypersons_images, matfile, read_citypersons
from reploss.errors import UserError
from tests.datasets.samples import write


@pytest.mark.parametrize(
    ("split", "counts"), [("val", (500, 13, 5795, 3157)), ("train", (2975, 197, 27770, 16526))]
)
def test_mat_files_have_the_published_counts_and_scipys_boxes(real_data, split, counts):
    path = real_data / f"citypersons/annotations/anno_{split}.mat"
    annotations = read_citypersons(path)
    empty = sum(rows.start == rows.stop for rows in annotations.box_slices())
    assert (annotations.num_images, empty, len(annotations.boxes), (~annotations.ignore).sum()) == counts
    cells = scipy.io.loadmat(path)[f"anno_{split}_aligned"][0]
    rows = np.concatenate([cell[0, 0]["bbs"].reshape(-1, 10).astype(float) for cell in cells])
    np.testing.assert_array_equal(annotations.boxes, rows[:, 1:5])
    np.testing.assert_array_equal(annotations.visible_boxes, rows[:, 6:])
    np.testing.assert_array_equal(annotations.is_region, np.isin(rows[:, 0], (0, 5)))


def test_areas_that_overflow_the_stored_integers_are_right(real_data):
    overflowing = 0
    for split in ("train", "val"):
        path = real_data / f"citypersons/annotations/anno_{split}.mat"
        tables = [
            cell[0, 0]["bbs"].reshape(-1, 10) for cell in scipy.io.loadmat(path)[f"anno_{split}_aligned"][0]
        ]
        wrapped = np.concatenate([table[:, 3] * table[:, 4] for table in tables])
        overflowing += np.count_nonzero(read_citypersons(path).boxes[:, 2:].prod(axis=1) != wrapped)
    assert overflowing == 627


def test_all_three_forms_agree(real_data):
    folder = real_data / "citypersons"
    from_mat = read_citypersons(folder / "annotations/anno_val.mat")
    lindau = from_mat.take_images([i for i, name in enumerate(from_mat.file_names) if "lindau" in name])
    assert lindau.num_images == 59
    for expected, path in ((from_mat, "val_gt.json"), (lindau, "gtBboxCityPersons/val")):
        other = read_citypersons(folder / path)
        assert other.file_names == expected.file_names
        for field in ("image_index", "image_sizes", "boxes", "visible_boxes", "ignore", "heights"):
            np.testing.assert_array_equal(getattr(other, field), getattr(expected, field))
        np.testing.assert_allclose(other.visibility, expected.visibility, atol=1e-10)


def test_the_test_split_is_numbered_in_sorted_order(tmp_path):
    for name in ("bonn/bonn_2.png", "berlin/berlin_1.PNG", "bonn/bonn_1.png", "bonn/._bonn_1.png"):
        write(tmp_path / name, b"")
    images = list_citypersons_images(tmp_path)
    assert images.file_names == ["berlin/berlin_1.PNG", "bonn/bonn_1.png", "bonn/bonn_2.png"]
    assert images.image_ids == [1, 2, 3]


def per_image(label):
    return {"objects": [{"label": label, "bbox": [1, 2, 3, 4], "bboxVis": [1, 2, 3, 2]}]}


def test_labels_may_be_in_either_case_but_must_be_known(tmp_path):
    write(tmp_path / "ulm/ulm_0_0_gtBboxCityPersons.JSON", per_image("Pedestrian"))
    annotations = read_citypersons(tmp_path)
    assert annotations.file_names == ["ulm/ulm_0_0_leftImg8bit.png"]
    assert (annotations.ignore.tolist(), annotations.visibility.tolist()) == ([False], [0.5])
    write(tmp_path / "ulm/ulm_0_1_gtBboxCityPersons.json", per_image("walker"))
    with pytest.raises(UserError, match=r"ulm_0_1.*object 1.*'walker'"):
        read_citypersons(tmp_path)


def test_splits_are_not_merged(tmp_path):
    for split in ("train", "val"):
        write(tmp_path / split / "ulm/a.json", per_image("rider"))
    with pytest.raises(UserError, match="several splits"):
        read_citypersons(tmp_path)


def test_a_damaged_mat_file_is_refused(real_data, tmp_path, monkeypatch):
    data = (real_data / "citypersons/annotations/anno_val.mat").read_bytes()
    flipped = data[:5000] + bytes([data[5000] ^ 255]) + data[5001:]
    for damaged in (b"", data[:100], data[:128], data[:131], data[:-1], data[:40_000], flipped):
        with pytest.raises(UserError, match=r"anno\.mat: "):
            read_citypersons(write(tmp_path / "anno.mat", damaged))
    monkeypatch.setattr(matfile, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(UserError, match="unpacks past the limit"):
        read_citypersons(write(tmp_path / "anno.mat", data))
