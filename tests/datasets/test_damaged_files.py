"""Seeded property tests of the parsers: the right result or a `UserError`, and never anything else."""

import random
import struct
from contextlib import suppress

import numpy as np
import pytest

from reploss.datasets import extract_frames, read_caltech, read_caltech_new, read_text_detections
from reploss.errors import UserError
from tests.datasets.samples import jpeg, seq, write, write_vbb

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

EDGE_WORDS = (0, 1, 3, 5, 8, 14, 15, 0xFFFF, 0x7FF00000, 2**31, 2**32 - 1)
SEPARATORS = (" ", "   ", "\t", ",", ", ", ";")


def damaged(data, rng, start=0):
    """The bytes, cut short, or with a piece removed, a bit flipped or a 32-bit word replaced."""
    at = rng.randrange(start, len(data))
    word = at - at % 4
    return rng.choice(
        [
            data[:at],
            data[:at] + data[at + rng.randint(1, 16) :],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
            data[:word] + struct.pack("<I", rng.choice(EDGE_WORDS)) + data[word + 4 :],
        ]
    )


def extracted(folder, video):
    """The frames that were written, by number, and whether the video was accepted."""
    write(folder / "set00/V000.seq", video)
    accepted = False
    with suppress(UserError):
        accepted = bool(extract_frames(folder, ["train10x"]))
    return {int(path.stem[1:]): path.read_bytes() for path in folder.glob("images/*/*/*")}, accepted


def test_a_video_gives_its_own_frames_or_an_error(tmp_path):
    rng = random.Random(0)
    for case in range(200):
        frames = [jpeg(rng.randbytes(rng.randrange(40))) for _ in range(rng.randint(3, 9))]
        video = seq(frames, padded=rng.random() < 0.5)
        expected = dict(list(enumerate(frames))[2::3])
        if case % 10 == 0:
            assert extracted(tmp_path / f"whole{case}", video) == (expected, True)
        # Nothing in the format guards a picture's own bytes or the count, so the damage is to the framing.
        at = video.index(rng.choice(frames), 1024) - 4
        size = rng.choice([*EDGE_WORDS, rng.randrange(200), rng.randrange(60)])
        cut = rng.randrange(len(video) - 200, len(video))
        broken = rng.choice([video[:at] + struct.pack("<I", size) + video[at + 4 :], video[:cut]])
        written, accepted = extracted(tmp_path / str(case), broken)
        assert written == expected if accepted else written.items() <= expected.items()


def random_vbb(path, rng, compress):
    """Write a video's annotations, and return the number of frames and the boxes."""
    frames = [
        [
            (rng.randint(1, 2), [rng.uniform(0, 400) for _ in range(4)], [0] * 4)
            for _ in range(rng.randrange(3))
        ]
        for _ in range(rng.randint(1, 4))
    ]
    write_vbb(path, frames, ["person", "people"], compress)
    return len(frames), [box for objects in frames for _, box, _ in objects]


@pytest.mark.parametrize("compress", [True, False])
def test_a_vbb_file_gives_its_own_boxes_or_an_error(tmp_path, compress):
    rng, path = random.Random(0), tmp_path / "set00/V000.vbb"
    for _ in range(20):
        frames, boxes = random_vbb(path, rng, compress)
        annotations = read_caltech(tmp_path, "eth")
        assert (annotations.num_images, annotations.boxes.tolist()) == (frames, boxes)
        whole = path.read_bytes()
        for _ in range(15 if compress else 60):
            path.write_bytes(damaged(whole, rng, start=120))
            with suppress(UserError):
                annotations = read_caltech(tmp_path, "eth")
                assert annotations.num_images == frames
                # Only compressed files, such as the official ones, carry a checksum of their values.
                assert annotations.boxes.tolist() == boxes or not compress


def random_rows(rng):
    return [
        [rng.randint(1, 99), *(rng.randint(0, 8000) / 8 for _ in range(4)), rng.randint(-800, 800) / 8]
        for _ in range(rng.randint(1, 5))
    ]


def as_text(rows, rng):
    separator, form = rng.choice(SEPARATORS), rng.choice(["{}", "{:f}", "{:.8e}"])
    lines = [separator.join(map(form.format, row)) for row in rows]
    if separator in ";\t" and rng.random() < 0.5:
        lines = [line.replace(".", ",") for line in lines]
    if rng.random() < 0.5:
        lines.insert(0, separator.join(["image_id", "x", "y", "w", "h", "score"]))
    lines.insert(rng.randint(0, len(lines)), rng.choice(["", "  ", "# a note"]))
    return rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines) + rng.choice(["", "\n"])


def rows_in(path, text):
    found = read_text_detections(write(path, text))
    ids = [float(image_id.replace(",", ".")) for image_id in found.image_ids]
    return np.column_stack([ids, found.boxes, found.scores]).tolist()


def test_text_rows_are_read_however_they_are_written(tmp_path):
    rng = random.Random(0)
    for _ in range(300):
        rows = random_rows(rng)
        assert rows_in(tmp_path / "dt.txt", as_text(rows, rng)) == rows


def test_a_row_with_a_lost_extra_or_wrong_value_is_refused(tmp_path):
    rng = random.Random(0)
    for _ in range(400):
        rows = [list(map(str, row)) for row in random_rows(rng)]
        row, column = rng.choice(rows), rng.randint(1, 5)
        row[column : column + 1] = rng.choice([[], [""], ["7", "7"], ["nan"], ["-inf"], ["1e999"], ["1.2.3"]])
        with pytest.raises(UserError, match=rf"dt\.txt: line {rows.index(row) + 1}: "):
            rows_in(tmp_path / "dt.txt", "\n".join(map(rng.choice(SEPARATORS).join, rows)))


def test_damaged_text_never_raises_anything_else(tmp_path):
    rng, refused = random.Random(0), 0
    bbgt = b"% bbGt version=3\nperson 10 20 40 100 1 10 20 40 50 0 0\nignore 1 2 3 4 0 0 0 0 0 1 0\n"
    for _ in range(200):
        rows = write(tmp_path / "dt.txt", damaged(as_text(random_rows(rng), rng).encode(), rng))
        frame = write(tmp_path / "gt/set06_V000_I00029.txt", damaged(bbgt, rng))
        for read, path in ((read_text_detections, rows), (read_caltech_new, frame.parent)):
            try:
                assert np.isfinite(read(path).boxes).all()
            except UserError as error:
                assert str(path) in str(error)
                refused += 1
    assert 100 < refused < 400
