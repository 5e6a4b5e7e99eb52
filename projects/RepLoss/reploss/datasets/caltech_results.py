"""Detections as Caltech's toolbox stores them: a text file for each video."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from reploss.datasets.arrays import runs_of
from reploss.datasets.caltech_layout import Video, find_videos, parse_frame, video_name
from reploss.datasets.fields import detections_from
from reploss.datasets.source import Source
from reploss.datasets.structures import Annotations, Detections
from reploss.datasets.text import XYWH_COLUMNS, read_fields
from reploss.datasets.textrows import TextTable
from reploss.errors import UserError
from reploss.files import PathLike


def read_caltech_results(folder: PathLike, annotations: Annotations | None = None) -> Detections:
    """`setNN/VNNN.txt` files of frame (from 1), x, y, w, h, score, for the videos of the annotations.

    Rows of frames that are not scored are left out.
    """
    return read_results(Source(Path(folder), truth=annotations)).noting(source=str(folder), format="caltech")


def holds_results(source: Source) -> object:
    if source.path.is_dir():
        return find_videos(source.path, ".txt")
    return re.fullmatch(r"v\d{3}\.txt", source.path.name.lower())


def read_results(source: Source) -> Detections:
    if not source.path.is_dir():
        raise UserError(f"{source.path}: holds one video's results; name the folder of the setNN folders")
    files = find_videos(source.path, ".txt")
    if source.truth:
        return _of_scored_frames(source, source.truth, files)
    parts = []
    for video, file in files.items():
        rows = _read_video(file, source)
        names = [f"{video_name(video)}/I{frame - 1:05d}" for frame in rows.image_ids.tolist()]
        parts.append(rows.changed(image_ids=np.array(names, dtype=object)))
    return Detections.joined(parts)


def _read_video(file: Path, source: Source) -> Detections:
    fields, place = read_fields(TextTable.of(file), XYWH_COLUMNS, numbered=True)
    return detections_from(fields, source, place)


def _of_scored_frames(source: Source, annotations: Annotations, files: dict[Video, Path]) -> Detections:
    folder = source.path
    scored: dict[Video, dict[int, int]] = defaultdict(dict)
    for position, name in enumerate(annotations.file_names):
        if not (at := parse_frame(name)):
            raise UserError(
                f"{folder}: results by video need Caltech's frames, but an image is named {name!r}"
            )
        scored[at[0]][at[1] + 1] = position
    for video in sorted(files.keys() - scored.keys()):
        if min(scored)[0] <= video[0] <= max(scored)[0]:
            raise UserError(f"{files[video]}: {annotations.source} has no annotations for this video")

    step = min(min(positions) for positions in scored.values())
    ids = np.array(
        annotations.image_ids, dtype=object if isinstance(annotations.image_ids[-1], str) else None
    )
    parts, lacks, all_frames, unscored = [], {}, set(), 0
    for video, positions in scored.items():
        if video not in files:
            lacks[f"{video_name(video)}.txt"] = list(positions.values())
            continue
        rows = _read_video(files[video], source)
        frames = rows.image_ids.astype(np.int64)
        for row in np.flatnonzero((frames < 1) | (frames > max(positions) + step)).tolist():
            raise UserError(f"{rows.place(row)}: the video has no frame {frames[row]}; frames count from 1")
        starts, lengths = runs_of(frames)
        found = np.repeat([positions.get(frame, -1) for frame in frames[starts].tolist()], lengths).astype(
            int
        )
        parts.append(rows.changed(image_ids=ids[found]).take(found >= 0))
        unscored += len(rows) - len(parts[-1])
        all_frames.update(frames[starts].tolist())
    if all_frames and not any(map(len, parts)):
        shifted = {frame % step for frame in all_frames} in ({1}, {step - 1})
        raise UserError(
            f"{folder}: no row is of a scored frame ({step}, {2 * step}, ..., counting from 1); the first is "
            f"{min(all_frames)}" + (", so the frames look off by one" if shifted else "")
        )
    left_out = {"of frames that are not scored": unscored} if unscored else {}
    return Detections.joined(parts).noting(tied_by="video and frame", lacks=lacks, left_out=left_out)
