import json
import signal
import sys
import weakref
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from reploss.inference import predict_files
from reploss.integrations.pyav import TICK, reading_video, writing_video
from tests.engine.commands import refusal, reploss
from tests.engine.predicting import on_cpu, signalled


@pytest.fixture
def checkpoint(trained):
    return trained / "model_final.pth"


@pytest.fixture
def streets(many_scenes):
    return sorted(many_scenes.glob("*/leftImg8bit/val/*/*.png"))[:6]


@pytest.fixture
def frames(streets):
    return [np.asarray(Image.open(street)) for street in streets]


def film(path, frames, milliseconds=None, turn=None, lossy=False, sound=0, pixel_shape=1, **options):
    """Without loss unless asked, so that its frames give the pictures' boxes."""
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(*(("libx264", 5) if lossy else ("libx264rgb", 5, {"qp": "0"})))
        codec = stream.codec_context
        codec.height, codec.width = frames[0].shape[:2]
        codec.pix_fmt, codec.time_base = "yuv420p" if lossy else "rgb24", Fraction(1, 1000)
        codec.sample_aspect_ratio = Fraction(pixel_shape)
        if turn:
            stream.set_display_rotation(*turn)
        if sound:
            audio = file.add_stream("aac", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux(audio.encode(silence) + audio.encode())
        for pixels, time in zip(frames, milliseconds or range(0, 10**6, 200), strict=False):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def watch(path):
    with reading_video(path) as reader:
        showings, pictures = zip(*reader, strict=True)
    return showings, np.array(pictures), reader.damage


def rows_of(path):
    return np.loadtxt(path, delimiter=",", ndmin=2)


def test_a_videos_rows_score_as_its_frames_do(checkpoint, streets, frames, tmp_path, capsys):
    truth = tmp_path / "truth/walk"
    (truth / "gt").mkdir(parents=True)
    (truth / "img1").mkdir()
    rows = []
    for number, street in enumerate(streets, 1):
        (truth / f"img1/{number:06d}.png").symlink_to(street)
        labels = str(street).replace("leftImg8bit", "gtBboxCityPersons").replace(".png", ".json")
        with open(labels) as file:  # noqa: PTH123
            people = [each["bbox"] for each in json.load(file)["objects"] if each["label"] == "pedestrian"]
        rows += [f"{number},{at},{x + 1},{y + 1},{w},{h},1,1,1\n" for at, (x, y, w, h) in enumerate(people)]
    (truth / "gt/gt.txt").write_text("".join(rows))
    film(truth / "walk.mp4", frames)

    out = tmp_path / "out"
    assert reploss("predict", checkpoint, truth, "--out", out) == 0
    scores = []
    for detections in ("mot/walk.txt", "mot", "detections.json"):
        capsys.readouterr()
        assert reploss("eval", "--gt", truth, "--dt", out / detections, "--json") == 0
        scores.append(json.loads(capsys.readouterr().out)["subsets"]["all"])
    assert scores[0] == scores[1] == scores[2] and scores[0]["ap"] > 50

    with av.open(out / "videos/walk.mp4") as file:
        codec = file.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
    drawn = np.array([Image.open(path) for path in sorted(out.glob("pictures/img1/*"))], int)
    shown = watch(out / "videos/walk.mp4")[1]
    on_boxes = (drawn != frames).any(axis=-1)
    assert (
        np.abs(shown - drawn)[on_boxes].mean() < 0.7 * np.abs(shown - np.array(frames, int))[on_boxes].mean()
    )


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_is_turned_upright(frames, tmp_path, degrees, mirrored):
    stored = [np.rot90(each[:, ::-1] if mirrored else each, -degrees // 90) for each in frames[:2]]
    path = film(tmp_path / "phone.mov", stored, turn=(degrees, mirrored), pixel_shape=2)
    showings, pictures, damage = watch(path)
    assert np.array_equal(pictures, frames[:2]) and damage is None
    assert showings[0].pixel_shape == (0.5 if degrees % 180 else 2)


def test_odd_sizes_uneven_times_colours_and_pixel_shape_survive(tmp_path):
    times = [0, 33, 50, 700, 733, 2000]
    plain = [np.full((47, 65, 3), (200, 30 * at, 40), np.uint8) for at in range(len(times))]
    source = film(tmp_path / "odd.mkv", plain, [time + 5000 for time in times], pixel_shape=2)
    with reading_video(source) as reader, writing_video(tmp_path / "copy.mp4", reader.rate) as writer:
        for frame in reader:
            writer.add(*frame)
    showings, pictures, damage = watch(tmp_path / "copy.mp4")
    assert [showing.start * TICK * 1000 for showing in showings] == times
    assert pictures.shape == (6, 48, 66, 3) and showings[0].pixel_shape == 2
    assert np.abs(pictures[:, :47, :65] - np.array(plain, int)).max() <= 4
    assert damage is None and reader.damage is None


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "flv", "h264"])
def test_a_whole_file_is_not_taken_for_a_cut_one(frames, tmp_path, suffix):
    sound = 0 if suffix == "h264" else 4  # It outlasts the pictures.
    showings, _, damage = watch(film(tmp_path / f"whole.{suffix}", frames, lossy=True, sound=sound))
    assert len(showings) == len(frames) and damage is None
    assert all(np.diff([showing.start for showing in showings]) > 0)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_cut_off_file_gives_its_frames_and_is_named(checkpoint, frames, tmp_path, capsys, caplog, suffix):
    whole = film(
        tmp_path / f"whole.{suffix}", frames, **{"movflags": "+faststart"} if suffix == "mp4" else {}
    )
    (tmp_path / f"cut.{suffix}").write_bytes(whole.read_bytes()[: whole.stat().st_size * 6 // 10])
    (tmp_path / "empty.mp4").touch()
    out = tmp_path / "out"
    assert reploss("predict", checkpoint, tmp_path, "--out", out) == 2
    cut, empty, summary = capsys.readouterr().err.splitlines()
    assert "cut off" in cut and "empty.mp4" in empty and "2 of 3 files" in summary
    assert "libav" not in caplog.text
    kept, expected = rows_of(out / "mot/cut.txt"), rows_of(out / "mot/whole.txt")
    assert np.array_equal(kept[kept[:, 0] <= 3], expected[expected[:, 0] <= 3])
    assert len(watch(out / "videos/cut.mp4")[0]) == kept[-1, 0] < 6
    assert sorted(path.name for path in out.iterdir()) == [".reploss-outputs", "mot", "videos"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_frames(checkpoint, frames, tmp_path, capsys, number):
    videos, out = [film(tmp_path / name, frames[:4]) for name in ("a.mp4", "a.mov")], tmp_path / "out"
    with signalled(number, after=7):
        assert reploss("predict", checkpoint, *videos, "--out", out) == 130
    assert "kept 3 frames of a.mov" in capsys.readouterr().err
    whole, kept = rows_of(out / "mot/a.mp4.txt"), rows_of(out / "unfinished/mot/a.mov.txt")
    assert np.array_equal(kept, whole[whole[:, 0] <= 3]) and not (out / "mot/a.mov.txt").exists()
    assert len(watch(out / "unfinished/videos/a.mov.mp4")[0]) == 3


def test_frames_are_not_held(checkpoint, frames, tmp_path):
    predictor, seen, most = on_cpu(checkpoint), [], []
    detect = predictor.checkpoint.detect

    def counting(pictures):
        found = detect(pictures)
        seen.extend(map(weakref.ref, pictures + found))
        most.append(sum(each() is not None for each in seen))
        return found

    predictor.checkpoint.detect = counting
    assert predict_files(predictor, [film(tmp_path / "a.mp4", frames * 2)], tmp_path / "out").frames == 12
    assert max(most) <= 4


def test_a_video_does_not_change_the_images_names(checkpoint, streets, frames, tmp_path):
    video, out = film(tmp_path / "a.mp4", frames[:1]), tmp_path / "out"
    assert reploss("predict", checkpoint, video, streets[0], "--out", out) == 0
    assert (out / "mot/a.txt").is_file() and (out / "pictures" / streets[0].name).is_file()


def test_a_video_is_never_drawn_over(checkpoint, frames, tmp_path, capsys):
    (tmp_path / "videos").mkdir()
    own = film(tmp_path / "videos/a.mp4", frames[:1])
    content = own.read_bytes()
    assert "no record" in refusal(capsys, "predict", checkpoint, own, "--out", tmp_path, "--overwrite")
    assert own.read_bytes() == content


def test_without_pyav_the_error_says_what_to_install(checkpoint, frames, tmp_path, capsys, monkeypatch):
    video = film(tmp_path / "a.mp4", frames[:1])
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "reploss.integrations.pyav")
    assert ".[video]" in refusal(capsys, "predict", checkpoint, video, "--out", tmp_path / "out")
