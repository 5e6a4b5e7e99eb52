"""Detections as Caltech's toolbox stores them: a text file for each video."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from reploss.datasets.caltech_layout import Video, find_videos, parse_frame, video_name
from reploss.datasets.structures import Annotations, Detections, whole_numbers
from reploss.datasets.textrows import XYWH_COLUMNS, read_rows
from reploss.errors import UserError
from reploss.files import PathLike


def read_caltech_results(folder: PathLike, annotations: Annotations) -> Detections:
    """`setNN/VNNN.txt` files of frame (from 1), x, y, w, h, score, for every video of the annotations.

    Rows of frames that are not scored are passed over.
    """
    folder = Path(folder)
    scored: dict[Video, dict[int, int]] = defaultdict(dict)
    for position, name in enumerate(annotations.file_names):
        if not (at := parse_frame(name)):
            raise UserError(
                f"{folder}: results by video need Caltech's frames, but an image is named {name!r}"
            )
        scored[at[0]][at[1] + 1] = position
    files = find_videos(folder, ".txt")
    for video in sorted(scored.keys() - files.keys()):
        raise UserError(
            f"{folder}: {video_name(video)}.txt is missing; leave it empty if it has no detections"
        )
    for video in sorted(files.keys() - scored.keys()):
        if min(scored)[0] <= video[0] <= max(scored)[0]:
            raise UserError(f"{files[video]}: {annotations.source} has no annotations for this video")

    step = min(min(positions) for positions in scored.values())
    parts, all_frames = [], set()
    for video, positions in scored.items():
        rows = read_rows(files[video], XYWH_COLUMNS)
        frames = whole_numbers(rows.columns["id"], "frame", rows.place)
        checked = Detections(frames, rows.boxes, rows.columns["score"], place=rows.place)
        for row in np.flatnonzero((frames < 1) | (frames > max(positions) + step)).tolist():
            raise UserError(f"{rows.place(row)}: the video has no frame {frames[row]}; frames count from 1")
        kept = np.flatnonzero(np.isin(frames, list(positions)))
        image_ids = [annotations.image_ids[positions[frame]] for frame in frames[kept].tolist()]
        parts.append(Detections(image_ids, checked.boxes[kept], checked.scores[kept]))
        all_frames.update(frames.tolist())
    if all_frames and not any(map(len, parts)):
        shifted = {frame % step for frame in all_frames} in ({1}, {step - 1})
        raise UserError(
            f"{folder}: no row is of a scored frame ({step}, {2 * step}, ..., counting from 1); the first is "
            f"{min(all_frames)}" + (", so the frames look off by one" if shifted else "")
        )
    return Detections.joined(parts, str(folder))
