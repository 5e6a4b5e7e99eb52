"""The losses and scores, in the log, `metrics.json` and TensorBoard's events."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase, default_writers, hooks
from detectron2.utils import comm


@contextmanager
def metric_writers(folder: Path, max_iter: int) -> Iterator[HookBase | None]:
    """The hook that writes them, in the first process."""
    report = threading.excepthook

    # On a full disk TensorBoard's thread prints a traceback, and then hands the same error to ours.
    def unless_disk_error(failure: Any) -> None:
        if not isinstance(failure.exc_value, OSError):
            report(failure)

    threading.excepthook = unless_disk_error
    try:
        yield hooks.PeriodicWriter(default_writers(str(folder), max_iter)) if comm.is_main_process() else None
    finally:
        threading.excepthook = report
