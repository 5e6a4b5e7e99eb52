import numpy as np
import pytest
import torch
from PIL import Image

from reploss.errors import UserError
from reploss.inference.pictures import as_picture
from tests.engine.predicting import assert_same, on_cpu, with_head


@pytest.fixture
def streets(many_scenes):
    return sorted(many_scenes.glob("*/leftImg8bit/val/*/*.png"))[:3]


@pytest.mark.parametrize("head", ["reploss", "cascade", "retinanet"])
def test_a_pictures_boxes_do_not_depend_on_its_batch(trained, streets, head):
    pictures = [Image.open(street) for street in streets]
    pictures.insert(1, pictures[0].crop((0, 0, 230, 192)))
    checkpoint = with_head(trained, head)
    predictor = on_cpu(checkpoint)
    alone = [predictor(picture) for picture in pictures]
    for found, expected in zip(predictor(pictures), alone, strict=True):
        assert_same(found, expected)

    batching, passes = on_cpu(checkpoint, batch_size=8), []
    batching.model.register_forward_pre_hook(lambda _, inputs: passes.append(len(inputs[0])))
    for found, expected in zip(batching(pictures), alone, strict=True):
        np.testing.assert_allclose(found.boxes[:5], expected.boxes[:5], atol=0.01)
        np.testing.assert_allclose(found.scores[:5], expected.scores[:5], atol=1e-4)
    assert passes == [3, 1] and predictor([]) == []


def test_a_path_an_image_and_an_array_give_the_same_boxes(trained, streets):
    predictor, pixels = on_cpu(trained / "model_final.pth"), np.asarray(Image.open(streets[0]))
    expected = predictor(streets[0])
    bgr = pixels[..., ::-1].copy()
    for given in (str(streets[0]), Image.open(streets[0]), pixels, bgr[..., ::-1]):
        assert_same(predictor(given), expected)
    assert (np.diff(expected.scores) <= 0).all() and 3 < len(expected[expected.scores > 0.5]) < len(expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_opened_image_is_turned_as_its_file_is_and_left_alone(streets, tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"turned.{suffix}"
    exif[0x0112] = orientation
    Image.open(streets[0]).save(path, exif=exif)
    opened, expected = Image.open(path), as_picture(path)
    assert expected.size == ((192, 384) if orientation > 4 else (384, 192))
    for given in (opened, opened, opened.convert("RGB"), as_picture(opened)):
        assert np.array_equal(as_picture(given), expected)


def test_channels_and_depth_do_not_matter(streets, tmp_path):
    colour = Image.open(streets[0])
    grey, palette = np.asarray(colour.convert("L")), colour.quantize()
    deep = grey.astype(np.uint16) * 257
    for suffix in ("png", "pgm", "tif"):
        Image.fromarray(deep).save(tmp_path / f"deep.{suffix}")
    greys = [grey, grey[..., None], deep, deep.astype(">u2"), Image.fromarray(deep), colour.convert("LA")]
    for given in (*greys, *map(Image.open, tmp_path.iterdir())):
        assert np.array_equal(as_picture(given), np.dstack([grey] * 3))
    rgba = colour.convert("RGBA")
    for given in (rgba, np.asarray(rgba), np.asarray(colour).astype(np.uint16) * 257, colour.convert("CMYK")):
        assert np.array_equal(as_picture(given), colour)
    assert np.array_equal(as_picture(palette), palette.convert("RGB"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.ones((50, 60, 3), np.float32), "float32 does not say which value is white"),
        (np.ones((50, 60, 3), np.int64), "int64"),
        (np.full((50, 60, 3), 255, np.uint16), "uses only 8"),
        (np.ones((3, 50, 60), np.uint8), r"shape is \[3, 50, 60\]"),
        (np.ones((3, 50, 3), np.uint8), r"shape is \[3, 50, 3\]"),
        (np.ones((8, 50, 60, 3), np.uint8), "a list for several"),
        (np.ones((50, 0, 3), np.uint8), "no pixels"),
        (Image.new("F", (50, 60)), "no fixed range"),
        (torch.ones(3, 50, 60), "Tensor"),
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_what_is_ambiguous_is_refused(given, cause):
    with pytest.raises(UserError, match=cause):
        as_picture(given)
