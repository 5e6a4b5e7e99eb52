import numpy as np
import pytest

from reploss.datasets import NoSuchSplitError, read_annotations, read_detections, write_coco_results
from reploss.errors import UserError
from reploss.metrics import evaluate_files
from tests.datasets.samples import write
from tests.datasets.street import PEOPLE, is_perfect, lines, picture, scored, truth

INFO = "[Sequence]\nimDir=img1\nseqLength={}\nimWidth=640\nimHeight=480\nimExt=.jpg\n"


def rows(tail, images=range(12)):
    """Each person in these images, counted from 1 as MOTChallenge does."""
    return lines(
        (image - images[0] + 1, at % 2 + 1, box[0] + 1, box[1] + 1, *box[2:], *tail(score))
        for at, (image, _, box, score) in enumerate(PEOPLE)
        if image in images
    )


def found(images=range(12)):
    return rows(lambda score: (score, -1, -1, -1), images)


def sequence(folder, text=None, images=range(12), length=None):
    write(folder / "gt/gt.txt", text or rows(lambda _: (1, 1, 0.9), images))
    write(folder / "seqinfo.ini", INFO.format(length or len(images)))
    return folder


@pytest.fixture
def two_videos(tmp_path):
    for name, images in (("a", range(6)), ("b", range(6, 12))):
        sequence(tmp_path / "data/val" / name, images=images)
        write(tmp_path / f"run/{name}.txt", found(images))
    sequence(tmp_path / "data/train/c")
    write(tmp_path / "data/test/d/seqinfo.ini", INFO.format(3))
    return tmp_path


def test_classes_are_targets_ignored_or_dropped(tmp_path):
    text = lines([(1, 1, 11, 21, 40, 100, 1, 1, 0.5), *((1, n, n, 1, 4, 9, 0, n, 1) for n in range(1, 14))])
    annotations = read_annotations(sequence(tmp_path, text, length=3))
    assert annotations.boxes[0].tolist() == [10, 20, 40, 100] and annotations.visibility[0] == 0.5
    assert (annotations.boxes[annotations.ignore, 0] + 1).tolist() == [1, 2, 6, 7, 8, 12]
    assert annotations.file_names == [f"img1/00000{frame}.jpg" for frame in (1, 2, 3)]


@pytest.mark.parametrize("world", [(-1, -1, -1), (7, 3, 0), (-4.2, 7.5, 0.1)])
def test_mot15s_world_coordinates_are_no_class(tmp_path, world):
    text = rows(lambda _: (1, *world)) + "1,9,5,5,20,50,0,-1,-1,-1\n"
    annotations = read_annotations(sequence(tmp_path, text))
    assert (len(annotations.boxes), annotations.ignore.sum()) == (25, 1) and np.isnan(
        annotations.visibility
    ).all()


@pytest.mark.parametrize(
    "text",
    [
        found(),
        found().replace(",", " "),
        found().replace(",", ", ").replace("\n", "\r\n"),
        rows(lambda score: (score,)),
        "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + found(),
    ],
)
@pytest.mark.parametrize("gt", ["street", "street/gt/gt.txt", "."])
def test_one_sequence_by_any_of_its_paths(tmp_path, text, gt):
    sequence(tmp_path / "data/street")
    (evaluation,) = evaluate_files(tmp_path / "data" / gt, write(tmp_path / "out.txt", text), iou=1)
    assert is_perfect(evaluation) and evaluation.protocol.name == "generic"


def test_a_folder_of_splits(two_videos):
    annotations = read_annotations(two_videos / "data")
    assert (annotations.split, annotations.image_folder) == ("val", two_videos / "data/val")
    assert (
        annotations.sequences.tolist() == [0] * 6 + [1] * 6
        and annotations.file_names[6] == "b/img1/000001.jpg"
    )
    assert annotations.take_images([0, 7]).sequences.tolist() == [0, 1]
    assert read_annotations(two_videos / "data", split="train").file_names[0] == "c/img1/000001.jpg"
    with pytest.raises(NoSuchSplitError, match="choose from train, val"):
        read_annotations(two_videos / "data", split="test")
    assert is_perfect(evaluate_files(two_videos / "data", two_videos / "run")[0])


def test_a_missing_sequence_is_a_partial_run(two_videos):
    for dt in ("run/b.txt", "run"):
        with pytest.raises(UserError, match=r"a\.txt is missing"):
            evaluate_files(two_videos / "data", two_videos / dt)
        (evaluation,) = evaluate_files(two_videos / "data", two_videos / dt, partial="skip")
        assert (evaluation.images, evaluation.subsets["all"].mr) == (6, 0)
        (two_videos / "run/a.txt").unlink(missing_ok=True)


def test_detections_read_without_truth_still_name_their_frames(two_videos):
    write_coco_results(two_videos / "dt.json", read_detections(two_videos / "run"))
    assert is_perfect(evaluate_files(two_videos / "data", two_videos / "dt.json")[0])


def test_detections_are_tied_to_a_conversion_and_a_table_to_sequences(two_videos):
    gt = write(two_videos / "gt.json", truth(lambda at: f"{'ab'[at // 6]}/img1/{at % 6 + 1:06d}.jpg"))
    assert read_annotations(gt).sequences.tolist() == [0] * 6 + [1] * 6
    assert is_perfect(evaluate_files(gt, two_videos / "run", iou=1)[0])
    table = [("video", "frame", "x", "y", "w", "h", "score")]
    table += [("ab"[at // 6], at % 6 + 1, *box, score) for at, _, box, score in PEOPLE]
    assert is_perfect(evaluate_files(two_videos / "data", write(two_videos / "dt.csv", lines(table)))[0])


def test_a_conversion_may_number_its_videos(tmp_path):
    gt = truth()
    for at, image in enumerate(gt["images"]):
        image["video_id"] = at // 4
    assert read_annotations(write(tmp_path / "gt.json", gt)).sequences.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert scored(tmp_path, truth(), []).subsets["all"].matches[0].annotations.sequences is None


def test_cvat_numbers_its_own_classes_and_writes_no_seqinfo(tmp_path):
    write(tmp_path / "gt/gt.txt", rows(lambda _: (1, 2, 1.0)) + "1,9,5,5,20,50,1,1,1.0\n")
    write(tmp_path / "gt/labels.txt", "car\nPerson\n")
    for frame in range(14):
        picture(tmp_path / f"img1/frame_{frame:06d}.PNG")
    (evaluation,) = evaluate_files(tmp_path, write(tmp_path / "out.txt", found()))
    assert is_perfect(evaluation) and evaluation.images == 14


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("out.txt", found() + "13,1,1,1,4,9,1,-1,-1,-1", "line 25: there is no frame 13"),
        ("out.txt", "0,1,1,1,4,9,1,-1,-1,-1", "line 1: .*frames count from 1"),
        ("out.txt", found()[:-12], "line 24: .*cut short"),
        ("gt/gt.txt", "1,1,1,1,4,9,1,0,1", "line 1: the class 0"),
        ("gt/gt.txt", "1,1,1,1,-4,9,1,1,1", "line 1: .*negative"),
        ("seqinfo.ini", "seqLength=12", "needs a .Sequence."),
        ("seqinfo.ini", INFO.format(10**12), "from 1 to 1,000,000 frames"),
    ],
)
def test_bad_files_are_refused(tmp_path, file, text, message):
    write(sequence(tmp_path) / "out.txt", found())
    write(tmp_path / file, text)
    with pytest.raises(UserError, match=message):
        evaluate_files(tmp_path, tmp_path / "out.txt")


def test_real_sequences_of_both_kinds_share_a_folder(real_data):
    annotations = read_annotations(real_data / "mot/scenes", split="train")
    assert (annotations.num_images, len(set(annotations.sequences))) == (419, 7)
    assert all((annotations.image_folder / name).is_file() for name in annotations.file_names)


def test_a_trackers_classes_are_not_passed_over(tmp_path):
    text = rows(lambda score: (score, 0, -1)) + "1,9,400,5,120,60,0.99,2,-1\n"
    assert is_perfect(evaluate_files(sequence(tmp_path), write(tmp_path / "out.txt", text))[0])


def test_another_sequences_file_is_refused(two_videos):
    assert evaluate_files(two_videos / "data/val/a", two_videos / "run/a.txt")[0].subsets["all"].mr == 0
    with pytest.raises(UserError, match=r"no file is named for a sequence .* like a\.txt"):
        evaluate_files(two_videos / "data/val/a", two_videos / "run/b.txt")


def test_motsynths_truth_has_a_class_and_then_a_place(tmp_path):
    gt = sequence(tmp_path / "a", rows(lambda _: (1, 1, 0.9, 3.2, 1.1, 7.5)))
    assert is_perfect(evaluate_files(gt, write(tmp_path / "a.txt", found()))[0])


@pytest.mark.parametrize("rest", [(0, 1), (-1, -1), (0.8, -1)])
def test_a_class_among_ten_columns_is_not_dropped(tmp_path, rest):
    text = rows(lambda _: (1, 1, *rest)) + rows(lambda _: (1, 4, *rest))
    with pytest.raises(UserError, match="the eighth of its ten columns looks like a class"):
        read_annotations(sequence(tmp_path, text))
