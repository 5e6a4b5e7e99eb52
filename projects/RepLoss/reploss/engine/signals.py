"""Lets a run finish its step and save before SIGTERM or Ctrl-C ends it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from reploss.errors import UserError


class StoppedError(UserError):
    """A signal, whose number is the argument, ended the run."""

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.args[0]).name}; go on from the last checkpoint with --resume"

    @property
    def exit_status(self) -> int:
        return 128 + self.args[0]


@contextmanager
def on_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Calls `handler` in place of stopping. Python lets only the main thread do so."""
    is_main = threading.current_thread() is threading.main_thread()
    owner = os.getpid()

    def handle(number: int, frame: Any) -> None:
        # A scheduler signals the loader's workers too, and PyTorch raises wherever it hears of their end.
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if os.getpid() == owner:  # A forked worker inherits this function.
            handler(number)

    numbers = [each for each in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(each) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handle) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


def stop_now(number: int) -> None:
    raise StoppedError(number)
