import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from reploss.datasets import Annotations, with_image_sizes
from reploss.datasets.images import read_picture
from reploss.errors import UserError

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
RGB = np.dstack([GREY] * 3)


def size_of(path):
    annotations = Annotations.from_arrays([1], [], [], file_names=[path.name])
    return tuple(with_image_sizes(annotations, path.parent).image_sizes[0])


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_16_bits_become_8(name, tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / name)
    assert np.array_equal(read_picture(tmp_path / name), RGB)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_without_a_fixed_range_are_refused(dtype, tmp_path):
    Image.fromarray(GREY.astype(dtype)).save(tmp_path / "a.tif")
    with pytest.raises(UserError, match=r"a\.tif: .*no fixed range"):
        read_picture(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_every_rotation_is_undone_once(name, orientation, tmp_path):
    picture = Image.fromarray(RGB)
    picture.getexif()[0x0112] = orientation
    picture.save(tmp_path / name, exif=picture.getexif())
    upright = ImageOps.exif_transpose(picture)
    assert np.array_equal(read_picture(tmp_path / name), upright)
    assert size_of(tmp_path / name) == upright.size


def test_damaged_exif_data_does_not_lose_the_picture(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png", exif=b"Exif\0\0not a TIFF header")
    assert np.array_equal(read_picture(tmp_path / "a.png"), RGB)
    assert size_of(tmp_path / "a.png") == (6, 4)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("name", ["a.png", "a.tif", "colour.png"])
def test_fewer_bits_in_16_are_refused_by_name(bits, name, tmp_path):
    assert cv2.imwrite(tmp_path / name, (RGB if "colour" in name else GREY).astype(np.uint16) << (bits - 8))
    with pytest.raises(UserError, match=f"{name}: .*uses only {bits}"):
        read_picture(tmp_path / name)


def test_a_stated_depth_is_scaled_by(tmp_path):
    pixels = GREY.astype(np.uint16) << 4
    Image.fromarray(pixels).save(tmp_path / "a.tif", tiffinfo={281: 4095})
    (tmp_path / "a.pgm").write_bytes(b"P5 6 4 4095\n" + pixels.astype(">u2").tobytes())
    for name in ("a.tif", "a.pgm"):
        assert np.array_equal(read_picture(tmp_path / name), RGB)
