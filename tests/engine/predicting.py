"""What the tests of `reploss.inference` share."""

import signal
from contextlib import contextmanager
from functools import cache
from itertools import count

import numpy as np
import pytest

from reploss.inference import Predictor
from reploss.inference.checkpoint import CheckpointDetector
from tests.engine.commands import train


def on_cpu(checkpoint, *overrides, **options):
    return Predictor(checkpoint, overrides=["MODEL.DEVICE", "cpu", *overrides], **options)


@cache
def with_head(trained, head):
    """A checkpoint of Demo/<head>_small.yaml, with as much of the trained run's weights as fits."""
    if head == "reploss":
        return trained / "model_final.pth"
    folder = trained.with_name(f"{trained.name}_{head}")
    options = {"MODEL.WEIGHTS": trained / "model_final.pth", "DATASETS.TEST": "[]"}
    train(folder, options, config=f"Demo/{head}_small.yaml")
    return folder / "model_final.pth"


def assert_same(found, expected):
    assert len(expected)
    for column in ("boxes", "scores", "classes"):
        np.testing.assert_array_equal(getattr(found, column), getattr(expected, column))


@contextmanager
def signalled(number, after):
    """The signal comes when so many pictures are done."""
    calls, detect = count(), CheckpointDetector.detect

    def interrupted(*args):
        if next(calls) == after:
            signal.raise_signal(number)
        return detect(*args)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CheckpointDetector, "detect", interrupted)
            yield
    finally:
        signal.signal(signal.SIGINT, earlier)
