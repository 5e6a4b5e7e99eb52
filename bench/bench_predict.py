"""Times a checkpoint through each way of using it, on a folder of one video's frames, and prints a table.

The rival runs the same model as Detectron2's demo does: OpenCV reads and writes, and `VideoVisualizer` draws.
"""

import argparse
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch
from detectron2.data import Metadata
from detectron2.utils.video_visualizer import VideoVisualizer
from PIL import Image
from tabulate import tabulate

from reploss.datasets.images import IMAGE_SUFFIXES, read_picture
from reploss.files import files_in
from reploss.inference import Predictor, predict_files
from reploss.inference.export import export_onnx
from reploss.integrations.onnx import open_graph
from speed import measuring

RATE = 25


def write_video(path: Path, frames: list[np.ndarray]) -> None:
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), RATE, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()


@torch.no_grad()
def as_detectron2s_demo(predictor: Predictor, video: Path, out: Path) -> None:
    capture, drawn = cv2.VideoCapture(str(video)), []
    visualizer = VideoVisualizer(Metadata(thing_classes=predictor.class_names))
    while (frame := capture.read()[1]) is not None:
        pixels = cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        found = predictor.model([predictor.checkpoint.prepare(Image.fromarray(pixels))])[0]["instances"]
        drawn.append(visualizer.draw_instance_predictions(pixels, found[found.scores > 0.5]).get_image())
    write_video(out, drawn)


def measure(checkpoint: Path, files: list[Path], scratch: Path, seconds: float) -> dict[str, float]:
    """Milliseconds a frame."""
    frames, video = [np.asarray(read_picture(file)) for file in files], scratch / "in.mp4"
    write_video(video, frames)
    opened = partial(Predictor, checkpoint, overrides=["MODEL.DEVICE", "cpu"])
    predictor, batching = opened(), opened(batch_size=8)
    export_onnx(checkpoint, scratch / "model.onnx")
    graph = open_graph((scratch / "model.onnx").read_bytes())
    calls: dict[str, measuring.Call] = {
        "`Predictor` on arrays": lambda: predictor(frames),
        "the same, `batch_size=8`": lambda: batching(frames),
        "ONNX Runtime": lambda: list(map(graph, frames)),
        "`predict` on images": lambda: predict_files(predictor, files, scratch / "out", overwrite=True),
        "`predict` on the video": lambda: predict_files(predictor, [video], scratch / "out", overwrite=True),
        "Detectron2's demo on the video": lambda: as_detectron2s_demo(predictor, video, scratch / "demo.mp4"),
    }
    times = measuring.wall_times({name: [call] for name, call in calls.items()}, seconds, "cpu")
    return {name: 1e3 * time / len(frames) for name, time in times.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("frames", type=Path, help="a folder of pictures of one size")
    parser.add_argument("--count", type=int, default=32, help="how many of them to use")
    parser.add_argument("--seconds", type=float, default=3, help="for each row")
    arguments = parser.parse_args(argv)
    files = files_in(arguments.frames, IMAGE_SUFFIXES)[: arguments.count]
    print(", ".join(f"{key}: {value}" for key, value in measuring.provenance("cpu").items()))
    with TemporaryDirectory() as scratch:
        times = measure(arguments.checkpoint, files, Path(scratch), arguments.seconds)
    print(tabulate(times.items(), ["Way", "ms a frame"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
