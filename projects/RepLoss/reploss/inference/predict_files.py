"""A detector on files gives drawn pictures with a COCO results list, and drawn videos with MOT rows."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image
from tqdm import tqdm

from reploss.datasets import Detections, write_coco_results
from reploss.datasets.images import IMAGE_SUFFIXES, read_picture
from reploss.errors import UserError
from reploss.files import PathLike
from reploss.inference.drawing import draw_candidates, draw_detections
from reploss.inference.inputs import BEFORE_NMS, PICTURES, VIDEOS, find_inputs
from reploss.inference.prediction import Prediction
from reploss.inference.predictor import Predictor
from reploss.outputs import RECORD, OutputFolder

DEFAULT_OUT, ROWS = "predictions", "mot"
DETECTIONS, CANDIDATES, PART_SCORES = LISTS = ("detections.json", "before_nms.json", "part_scores.json")
UNFINISHED = "unfinished"
"""The folder for the results of a run that stopped early, where nobody takes them for whole."""


@dataclass
class Outcome:
    """What a run saved in `out`.

    Attributes:
        images, videos, frames: how many were done.
        drawn: the number of boxes above `draw_above`.
        problems: a line for each input that was skipped or is damaged.
    """

    out: Path
    given_images: int
    given_videos: int
    images: int = 0
    videos: int = 0
    frames: int = 0
    drawn: int = 0
    problems: list[str] = field(default_factory=list)


def predict_files(
    predictor: Predictor,
    inputs: Sequence[PathLike],
    out: PathLike | None = None,
    *,
    draw_above: float = 0.5,
    before_nms: bool = False,
    part_scores: bool = False,
    overwrite: bool = False,
    on_problem: Callable[[str], None] | None = None,
) -> Outcome:
    """Runs on images, videos and folders of them. An exception's notes say what was kept.

    Args:
        out: by default the first of predictions, predictions-2 ... that does not exist.
        overwrite: replace the results of earlier runs, but nothing else.
        on_problem: told of each unreadable or damaged input, after which the run goes on. Without it, that
            is a `UserError`.
    """
    if out is None:
        names = (DEFAULT_OUT if number == 1 else f"{DEFAULT_OUT}-{number}" for number in count(1))
        out = next(name for name in names if overwrite or not Path(name).exists())
    images, videos = find_inputs([inputs] if isinstance(inputs, str | Path) else inputs, Path(out))
    if not 0 <= draw_above <= 1:
        raise UserError(f"--draw-above is a score from 0 to 1, not {draw_above}")
    if (before_nms or part_scores) and not images:
        raise UserError("--before-nms and --part-scores apply to images, not to videos")
    if part_scores and not predictor.checkpoint.part_names:
        raise UserError("--part-scores needs a checkpoint trained with MODEL.ORCNN.PART_POOLING")
    if videos and len(predictor.classes) > 1 and not set(predictor.people) & set(predictor.classes):
        raise UserError("a video's rows are of one class, and none here is people; name one with --classes")

    if not images:  # Beside images, videos that lack PyAV are only skipped.
        import reploss.integrations.pyav  # noqa: F401

    lists = [name for name, is_on in zip(LISTS, (True, before_nms, part_scores), strict=True) if is_on]
    names_to_write = [
        *(lists if images else ()),
        *(_picture_name(kind, name) for kind in (PICTURES, BEFORE_NMS)[: 1 + before_nms] for name in images),
        *(each for name in videos for each in _video_names(name)),
    ]
    folder = _open_folder(Path(out), names_to_write, overwrite)
    run = _Run(predictor, folder, draw_above, on_problem, Outcome(Path(out), len(images), len(videos)))
    if images:
        run.on_images(images, lists)
    for name, path in videos.items():
        run.on_video(name, path)
    return run.outcome


def _picture_name(kind: str, name: str) -> str:
    return f"{kind}/{name}" if name.lower().endswith(IMAGE_SUFFIXES) else f"{kind}/{name}.png"


def _video_names(name: str) -> tuple[str, str]:
    return f"{ROWS}/{name}.txt", f"{VIDEOS}/{name}.mp4"


def _open_folder(out: Path, names: list[str], overwrite: bool) -> OutputFolder:
    earlier = [name for name in names if (out / name).is_file()]
    # Version 0.1 kept no record of its files, so its folders are known by their layout.
    is_unrecorded = not (out / RECORD).exists() and (out / DETECTIONS).is_file() and (out / PICTURES).is_dir()
    if overwrite and is_unrecorded:
        adopting = OutputFolder(out, overwrite=True)
        for name in {*LISTS, *earlier}:
            if (out / name).is_file() and not name.startswith((ROWS, VIDEOS)):
                adopting.write(name, (out / name).read_bytes())
    folder = OutputFolder(out, () if earlier and is_unrecorded and not overwrite else names)
    if earlier and not overwrite:
        raise UserError(f"{out} holds earlier results; choose another --out, or pass --overwrite")
    return folder


@dataclass
class _Run:
    predictor: Predictor
    folder: OutputFolder
    draw_above: float
    on_problem: Callable[[str], None] | None
    outcome: Outcome

    def on_images(self, images: dict[str, Path], lists: list[str]) -> None:
        done: list[tuple[str, Prediction, Prediction | None]] = []
        try:
            for name, picture, found, before in self._predictions(images, CANDIDATES in lists):
                done.append((name, found, before))
                if before is not None:
                    drawn = picture.copy()
                    draw_candidates(drawn, before[before.scores > self.draw_above])
                    self._save_picture(_picture_name(BEFORE_NMS, name), drawn)
                self._draw(picture, found)
                self._save_picture(_picture_name(PICTURES, name), picture)
        except BaseException as error:
            if done:
                self._save_lists(done, lists, f"{UNFINISHED}/")
                error.add_note(f"kept the detections of {len(done):,} images in {self._unfinished}")
            raise
        if done:
            self._save_lists(done, lists, "")
        self.outcome.images = len(done)

    def _predictions(
        self, images: dict[str, Path], before_nms: bool
    ) -> Iterator[tuple[str, Image.Image, Prediction, Prediction | None]]:
        if before_nms:
            for name, picture in self._readable(images):
                before, found = self.predictor.around_nms(picture)
                yield name, picture, found, before
        else:
            yield from ((*each, None) for each in self.predictor.stream(self._readable(images)))

    def _readable(self, images: dict[str, Path]) -> Iterator[tuple[str, Image.Image]]:
        for name, path in tqdm(images.items(), desc="predicting", unit="image", disable=None):
            try:
                yield name, read_picture(path)
            except UserError as error:
                self._report(f"skipped {error}")

    def _save_picture(self, name: str, picture: Image.Image) -> None:
        with self.folder.writing(name) as temporary:
            picture.save(temporary, quality=92, compress_level=1)

    def _save_lists(
        self, done: list[tuple[str, Prediction, Prediction | None]], lists: list[str], prefix: str
    ) -> None:
        for list_name in lists:
            found = [(name, each[list_name == CANDIDATES]) for name, *each in done]
            with self.folder.writing(prefix + list_name) as temporary:
                if list_name == PART_SCORES:
                    temporary.write_text(json.dumps(self._part_scores(found)))
                else:
                    write_coco_results(temporary, self._as_detections(found))
        # An earlier run's rows would not match these detections.
        for stale in {place + name for name in LISTS for place in (prefix, f"{UNFINISHED}/")}:
            if stale not in [prefix + name for name in lists]:
                self.folder.discard(stale)

    def _part_scores(self, found: list) -> list[dict[str, float]]:
        parts = self.predictor.checkpoint.part_names
        return [dict(zip(parts, row, strict=True)) for _, each in found for row in each.part_scores.tolist()]

    def _as_detections(self, found: list) -> Detections:
        names, predictions = zip(*found, strict=True)
        classes = np.concatenate([each.classes for each in predictions])
        class_names = np.array(self.predictor.class_names, dtype=object)[classes]
        return Detections(
            np.repeat(np.array(names, dtype=object), [len(each) for each in predictions]),
            np.concatenate([each.xywh for each in predictions]),
            np.concatenate([each.scores for each in predictions]),
            np.array(self.predictor.category_ids)[classes],
            # A hub model's numbers mean nothing to the user's annotations.
            class_names=None if self.predictor.is_checkpoint else class_names,
        )

    def on_video(self, name: str, path: Path) -> None:
        frames_before = self.outcome.frames
        self.folder.folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=self.folder.folder) as scratch:
            rows, video = Path(scratch, "rows.txt"), Path(scratch, "video.mp4")
            try:
                damage = self._run_video(path, rows, video)
            except BaseException as error:
                if frames := self.outcome.frames - frames_before:
                    self._keep([rows, video], [f"{UNFINISHED}/{each}" for each in _video_names(name)])
                    error.add_note(f"kept {frames:,} frames of {path.name} in {self._unfinished}")
                elif isinstance(error, UserError):
                    return self._report(f"skipped {path}: {str(error).removeprefix(f'{path}: ')}")
                raise
            self._keep([rows, video], _video_names(name))
        for stale in _video_names(name):
            self.folder.discard(f"{UNFINISHED}/{stale}")
        self.outcome.videos += 1
        if damage:
            frames = self.outcome.frames - frames_before
            self._report(f"{path}: {damage}; saved the {frames:,} frames that could be read")

    def _run_video(self, path: Path, rows: Path, video: Path) -> str | None:
        from reploss.integrations.pyav import reading_video, writing_video

        classes = self.predictor.classes
        listed = classes if len(classes) == 1 else self.predictor.people
        with (
            reading_video(path) as reader,
            rows.open("w") as text,
            writing_video(video, reader.rate) as writer,
        ):
            frames = tqdm(reader, desc=path.name, total=reader.stated_frames, unit="frame", disable=None)
            for number, (showing, picture, found) in enumerate(self.predictor.stream(frames), 1):
                self._draw(picture, found)
                writer.add(showing, picture)
                text.write(_mot_rows(number, found[np.isin(found.classes, listed)]))
                self.outcome.frames += 1
        return reader.damage

    def _keep(self, files: list[Path], names: Sequence[str]) -> None:
        for file, name in zip(files, names, strict=True):
            with self.folder.writing(name) as temporary:
                shutil.move(file, temporary)

    def _draw(self, picture: Image.Image, found: Prediction) -> None:
        sure, names = found[found.scores > self.draw_above], self.predictor.class_names
        draw_detections(picture, sure, names if len(self.predictor.classes) > 1 else None)
        self.outcome.drawn += len(sure)

    def _report(self, problem: str) -> None:
        if self.on_problem is None:
            raise UserError(problem.removeprefix("skipped "))
        self.outcome.problems.append(problem)
        self.on_problem(problem)

    @property
    def _unfinished(self) -> Path:
        return self.folder.folder / UNFINISHED


def _mot_rows(frame: int, found: Prediction) -> str:
    """MOTChallenge counts frames and pixels from 1. Nine digits keep every float32 score apart."""
    rows = zip((found.xywh + np.array([1, 1, 0, 0])).tolist(), found.scores.tolist(), strict=True)
    return "".join(
        f"{frame},-1,{x:.3f},{y:.3f},{w:.3f},{h:.3f},{score:.9g},-1,-1,-1\n" for (x, y, w, h), score in rows
    )
