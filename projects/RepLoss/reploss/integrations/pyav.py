"""Reads and writes videos through PyAV, a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from reploss.errors import UserError, needs_extra

with needs_extra("video"):
    import av
    from av.video.reformatter import ColorRange, Colorspace

TICK = Fraction(1, 90_000)
USUAL_RATE = 25
SHORT_BY_SECONDS = 0.2  # Headers state a length only roughly.

# By the signs of a, b, c and d in the display matrix, which takes x, y to ax + cy, bx + dy.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
}


class Showing(NamedTuple):
    """When a frame is shown and for how long, in ticks from the first, and its pixels' width over height."""

    start: int
    duration: int
    pixel_shape: Fraction


@contextmanager
def reading_video(path: Path) -> Iterator["VideoReader"]:
    level = av.logging.get_level()
    av.logging.set_level(None)  # torchvision turns it on, and a damaged file then fills the screen.
    try:
        try:
            # A playlist under a video's name must not reach the network.
            file = av.open(str(path.absolute()), options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise UserError(f"{path}: not a readable video, or cut off: {error.strerror}") from None
        with file:
            yield VideoReader(file, path)
    finally:
        av.logging.set_level(level)


class VideoReader:
    """Gives each frame that can be decoded, upright and in RGB, as a player would.

    Attributes:
        stated_frames: how many the header promises, if it says.
        damage: after the last frame, what was wrong with the file, if anything.
    """

    def __init__(self, file: Any, path: Path) -> None:
        self.path, self._file, self._stream = path, file, file.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            raise UserError(f"{path}: holds no video that can be decoded")
        self.rate = _fraction(self._stream.guessed_rate, USUAL_RATE)
        self.stated_frames: int | None = self._stream.frames or None
        self.damage: str | None = None

    def __iter__(self) -> Iterator[tuple[Showing, Image.Image]]:
        shape, usual = _fraction(self._stream.sample_aspect_ratio, 1), max(round(1 / self.rate / TICK), 1)
        colours, turn = av.video.reformatter.VideoReformatter(), None
        last, offset = Showing(-usual, usual, shape), None
        for frame in self._decoded():
            start = last.start + last.duration
            if frame.time is not None:
                stated = round(frame.time / TICK)
                if offset is None or stated + offset <= last.start:  # Joined recordings start anew.
                    offset = start - stated
                start = stated + offset
            if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
                turn = _turn(np.frombuffer(matrix, np.int32))
            picture = Image.fromarray(colours.reformat(frame, format="rgb24").to_ndarray())
            upright = picture if turn is None else picture.transpose(turn)
            duration = round(frame.duration * frame.time_base / TICK) if frame.time_base else 0
            is_on_side = upright.size != picture.size
            last = Showing(start, duration or usual, 1 / shape if is_on_side else shape)
            yield last, upright

    def _decoded(self) -> Iterator[Any]:
        count, end = 0, 0.0
        for packet in self._packets():
            if packet is not None:
                if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                    end = max(end, float((time + (packet.duration or 0)) * packet.time_base))
                if packet.stream.index != self._stream.index:
                    continue
            try:
                frames, is_whole = self._stream.decode(packet), packet is None or not packet.is_corrupt
            except av.FFmpegError:
                frames, is_whole = [], False
            if count and not is_whole:  # A stream may well be joined between two key frames.
                self.damage = self.damage or f"damaged or cut off near frame {count + 1:,}"
            for frame in frames:
                count += 1
                frame.time_base = self._stream.time_base
                yield frame
        if not count:
            raise UserError(f"{self.path}: none of its frames can be decoded")
        # The length is that of the longest stream, which may be the sound.
        stated = (self._file.duration or 0) / av.time_base
        if end and end < stated - max(SHORT_BY_SECONDS, 2 / float(self.rate)):
            self.damage = self.damage or f"cut off after {end:.1f} of {stated:.1f} seconds"

    def _packets(self) -> Iterator[Any]:
        """Those of every stream, and then None, at which the decoder gives up the frames that it holds."""
        try:
            yield from (packet for packet in self._file.demux() if packet.size)
        except av.FFmpegError as error:
            self.damage = self.damage or f"cannot be read to its end ({error.strerror})"
        yield None


def _fraction(rational: Any, otherwise: int) -> Fraction:
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(otherwise)


def _turn(matrix: np.ndarray) -> Image.Transpose | None:
    """The nearest quarter turn or mirroring."""
    a, b, c, d = matrix[[0, 1, 3, 4]].tolist()
    nearest = (a, 0, 0, d) if abs(a) >= abs(b) else (0, b, c, 0)
    return _TURNS.get(tuple(np.sign(nearest).tolist()))


class VideoWriter:
    """H.264 with 4:2:0 colour in MP4, which browsers and phones play. Frames keep their own times."""

    def __init__(self, file: Any, rate: Fraction) -> None:
        self._file, self._rate = file, rate
        self._stream: Any = None
        self._colours = av.video.reformatter.VideoReformatter()
        self._durations: dict[int, int] = {}

    def add(self, showing: Showing, picture: Image.Image) -> None:
        """The first frame sets the size, and any other is scaled to it."""
        pixels = np.asarray(picture)
        if picture.height % 2 or picture.width % 2:  # 4:2:0 needs even sides.
            pixels = np.pad(pixels, [(0, picture.height % 2), (0, picture.width % 2), (0, 0)], "edge")
        if self._stream is None:
            self._start(pixels.shape[1], pixels.shape[0], showing.pixel_shape)
        codec = self._stream.codec_context
        frame = self._colours.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "rgb24"),
            codec.width,
            codec.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts, frame.time_base = showing.start, TICK
        self._durations[showing.start] = showing.duration
        self._encode(frame)

    def _start(self, width: int, height: int, pixel_shape: Fraction) -> None:
        # Without B-frames, packets come in the order shown, so each lasts until the next at any frame rate.
        options = {"preset": "superfast", "crf": "23", "bf": "0", "colorspace": "bt709", "color_range": "tv"}
        options |= {"color_primaries": "bt709", "color_trc": "bt709"}
        self._stream = self._file.add_stream("libx264", self._rate, options)
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = self._stream.time_base = TICK
        codec.sample_aspect_ratio = pixel_shape
        codec.thread_type = "AUTO"

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._durations.pop(packet.pts)
            self._file.mux(packet)

    def finish(self) -> None:
        if self._stream is not None:
            self._encode(None)


@contextmanager
def writing_video(path: Path, rate: Fraction) -> Iterator[VideoWriter]:
    """However the block ends, the file plays up to the last frame that was added."""
    try:
        with av.open(str(path.absolute()), "w", "mp4", options={"movflags": "+faststart"}) as file:
            writer = VideoWriter(file, rate)
            try:
                yield writer
            finally:
                writer.finish()
    except av.FFmpegError as error:
        raise OSError(error.errno, f"cannot write the video: {error.strerror}") from None
