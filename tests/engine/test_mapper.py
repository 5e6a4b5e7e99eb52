import numpy as np
import pytest
from detectron2.data import transforms
from detectron2.structures import BoxMode
from PIL import Image

from reploss.engine import CrowdMapper
from reploss.engine.data.patches import ResizedPatch
from reploss.errors import UserError
from reploss.modeling.part_pooling import PartPooling
from reploss.modeling.targets import NOT_A_PERSON, ignore_regions


def annotation(box, **keys):
    return {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0, **keys}


@pytest.fixture
def mapped(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "image.png")

    def run(annotations, augmentations=(), **options):
        mapper = CrowdMapper(True, augmentations=list(augmentations), image_format="RGB", **options)
        return mapper({"file_name": str(tmp_path / "image.png"), "annotations": annotations})["instances"]

    return run


def test_all_boxes_follow_a_resize_and_a_flip_and_full_ones_stay_whole(mapped):
    annotations = [
        annotation([-10, 20, 40, 100], vis_bbox=[0, 20, 12, 60]),
        annotation([100, 10, 50, 30], iscrowd=1),
        annotation([60, 10, 10, 25], ignore=True),
        {"bbox": [150, 10, 170, 60], "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0},
    ]
    targets = mapped(annotations, [transforms.Resize((200, 400)), transforms.RandomFlip(prob=1)]).to("cpu")
    assert targets.gt_boxes.tensor.tolist() == [[340, 40, 420, 240], [60, 20, 100, 120]]
    assert targets.gt_visible_boxes[0].tolist() == [376, 40, 400, 160]
    assert targets.gt_visible_boxes[1].isnan().all()
    assert ignore_regions(targets).gt_boxes.tensor.tolist() == [[100, 20, 200, 80], [260, 20, 280, 70]]
    assert ignore_regions(targets).gt_classes.tolist() == [NOT_A_PERSON, 0]
    assert annotations[0]["bbox"] == [-10, 20, 40, 100]


@pytest.mark.parametrize(("flip", "expected"), [(0, [1, 1, 0, 0, 0]), (1, [1, 0, 1, 0, 0])])
def test_part_labels_after_a_resize_and_a_flip(mapped, flip, expected):
    person = annotation([20, 0, 40, 100], vis_bbox=[20, 0, 26, 60])
    targets = mapped([person], [transforms.Resize((130, 260)), transforms.RandomFlip(prob=flip)])
    assert PartPooling(1).labels(targets.gt_boxes.tensor, targets.gt_visible_boxes).tolist() == [expected]


def test_a_crop_keeps_ignores_or_drops_a_person_by_how_much_it_leaves(mapped):
    people = [annotation([x, 10, 20, 50], vis_bbox=[x, 10, 20, 50]) for x in (45, 35, 10)]
    targets = mapped(
        [*people, annotation([140, 0, 30, 30], iscrowd=1)], [transforms.CropTransform(50, 0, 100, 100)]
    )
    assert targets.gt_boxes.tensor.tolist() == [[-5, 10, 15, 60]]
    assert targets.gt_visible_boxes.tolist() == [[0, 10, 15, 60]]
    assert ignore_regions(targets).gt_boxes.tensor.tolist() == [[-15, 10, 5, 60], [90, 0, 120, 30]]


def test_a_person_mostly_outside_the_image_stays_a_target(mapped):
    person = [annotation([-30, 20, 40, 100])]
    assert mapped(person).gt_boxes.tensor.tolist() == [[-30, 20, 10, 120]]
    assert mapped(person, clip_boxes=True).gt_boxes.tensor.tolist() == [[0, 20, 10, 100]]


@pytest.mark.parametrize("annotations", [[], [annotation([10, 10, 0, 50])]])
def test_an_image_without_a_usable_box_gives_empty_targets(mapped, annotations):
    targets = mapped(annotations, [transforms.Resize((50, 100))])
    assert targets.gt_boxes.tensor.shape == ignore_regions(targets).gt_boxes.tensor.shape == (0, 4)
    assert np.shape(targets.gt_visible_boxes) == (0, 4)


@pytest.mark.parametrize("is_train", [True, False])
def test_a_16_bit_image_is_not_read_as_white_and_its_size_is_checked(is_train, tmp_path):
    Image.fromarray(np.full((4, 6), 100 * 257, np.uint16)).save(tmp_path / "thermal.png")
    mapper = CrowdMapper(is_train, augmentations=[], image_format="RGB")
    record = {"file_name": str(tmp_path / "thermal.png"), "annotations": []}
    assert mapper(record)["image"].tolist() == np.full((3, 4, 6), 100).tolist()
    assert set(record) == {"file_name", "annotations"}
    with pytest.raises(UserError, match="not the 4 x 6 pixels"):
        mapper(record | {"width": 4, "height": 6})


@pytest.mark.parametrize(("side", "shape"), [(300, (120, 160)), (50, (50, 100)), (0, (100, 160))])
def test_a_patchs_boxes_stay_on_their_pixels(side, shape):
    np.random.seed(0)
    image = np.zeros((100, 200, 3), np.uint8)
    image[30:70, 50:150] = 255
    for _ in range(10):
        cut = ResizedPatch(transforms.ResizeShortestEdge(side), (120, 160)).get_transform(image)
        patch, (box,) = cut.apply_image(image), cut.apply_box([[50, 30, 150, 70]])
        width, height = np.diff(box.reshape(2, 2).clip(0, shape[::-1]), axis=0)[0]
        assert patch.shape[:2] == shape
        assert patch[..., 0].sum() / 255 == pytest.approx(width * height, abs=0.5 * sum(shape))
        assert box[3] - box[1] == pytest.approx(40 * (side or 100) / 100, rel=0.02)
