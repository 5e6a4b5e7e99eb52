import pytest
from PIL import Image

from reploss.datasets import extract_frames
from reploss.errors import UserError
from tests.datasets.samples import jpeg, seq, write

FRAMES = [jpeg(b"frame %d" % number * (number + 1)) for number in range(61)]


def test_a_real_video_gives_its_own_jpegs(real_data, tmp_path):
    video = write(tmp_path / "set00/V000.seq", (real_data / "caltech/peds30.seq").read_bytes())
    assert extract_frames(tmp_path) == (10, 0)
    for path in (tmp_path / "images/set00/V000").iterdir():
        assert path.read_bytes() in video.read_bytes()
        with Image.open(path) as image:
            assert image.convert("RGB").size == (640, 480)


@pytest.mark.parametrize("padded", [False, True])
def test_each_split_gets_its_frames_byte_for_byte(tmp_path, padded):
    for name in ("set00/V000.seq", "set06/V003.SEQ"):
        write(tmp_path / "videos" / name, seq(FRAMES, padded=padded))
    assert extract_frames(tmp_path) == (22, 0)
    assert (tmp_path / "images/set00/V000/I00005.jpg").read_bytes() == FRAMES[5]
    assert (tmp_path / "images/set06/V003/I00059.jpg").read_bytes() == FRAMES[59]


def test_png_videos_give_every_frame(tmp_path):
    Image.new("L", (2, 2)).save(tmp_path / "frame.png")
    frame = (tmp_path / "frame.png").read_bytes()
    write(tmp_path / "set02/V000.seq", seq([frame] * 61, image_format=1))
    assert extract_frames(tmp_path, ["eth"], tmp_path / "out") == (61, 0)
    assert (tmp_path / "out/set02/V000/I00000.png").read_bytes() == frame
    with pytest.raises(UserError, match=r"format 1 is not \.jpg"):
        extract_frames(tmp_path)


def test_a_run_that_stopped_is_picked_up(tmp_path):
    whole = seq(FRAMES)
    write(tmp_path / "set06/V000.seq", whole[: whole.index(FRAMES[40]) + 5])
    with pytest.raises(UserError, match=r"V000\.seq: frame 40 is cut short"):
        extract_frames(tmp_path)
    assert [path.name for path in (tmp_path / "images/set06/V000").iterdir()] == ["I00029.jpg"]
    write(tmp_path / "set06/V000.seq", whole)
    assert extract_frames(tmp_path) == (1, 1)
    assert extract_frames(tmp_path) == (0, 2)


def test_other_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="no setNN"):
        extract_frames(tmp_path)
    write(tmp_path / "set06/V000.seq", b"<html>" * 500)
    with pytest.raises(UserError, match="not a Norpix"):
        extract_frames(tmp_path)
    write(tmp_path / "set06/V000.seq", seq([]))
    with pytest.raises(UserError, match="declares no frames"):
        extract_frames(tmp_path)
