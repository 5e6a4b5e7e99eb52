"""Sends the log of Detectron2 and RepLoss to a stream or a run's file."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm

_LOGGERS = ("detectron2", "fvcore", "reploss")
LOG = "log.txt"


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname} " if record.levelno > logging.INFO else ""
        return f"{level}[{self.formatTime(record, '%m/%d %H:%M:%S')}] {record.message}"


class _LogFile(logging.FileHandler):
    """On a full disk it loses lines quietly. The next checkpoint or scores say so, once."""

    def handleError(self, record: logging.LogRecord) -> None:
        pass

    def close(self) -> None:
        with suppress(OSError):
            super().close()


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    handler.setFormatter(_Formatter())
    levels = {logger: logger.level for logger in map(logging.getLogger, _LOGGERS)}
    for logger in levels:
        logger.addHandler(handler)
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.removeHandler(handler)
            logger.setLevel(level)
        handler.close()


def log_file(folder: Path) -> AbstractContextManager[None]:
    """Adds to `log.txt` in the folder, or for a further process to `log.txt.rankN`."""
    folder.mkdir(parents=True, exist_ok=True)
    name = LOG if comm.is_main_process() else f"{LOG}.rank{comm.get_rank()}"
    return logging_to(_LogFile(folder / name, encoding="utf-8", errors="backslashreplace"))
