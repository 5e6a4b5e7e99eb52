"""Lets a run finish its step and save before SIGTERM, a hang-up or Ctrl-C ends it."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from reploss.errors import UserError
from reploss.signal_stack import take_signals_on_own_stack

_STOPPING = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGINT", "SIGHUP")]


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
    take_signals_on_own_stack()

    def handle(number: int, frame: Any) -> None:
        # A scheduler signals the loader's workers too, and PyTorch raises wherever it hears of their end.
        # With SIG_DFL, Python would complain of a SIGCHLD that is already waiting.
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, lambda *_: None)
        if os.getpid() == owner:  # A forked worker inherits this function.
            handler(number)

    numbers = [each for each in _STOPPING if signal.getsignal(each) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, handle) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


class _Interrupt(BaseException):
    """It passes code that catches errors, such as an image's reader."""


@contextmanager
def stopping_at_once() -> Iterator[None]:
    """A signal raises `StoppedError`."""

    def interrupt(number: int) -> None:
        raise _Interrupt(number)

    try:
        with on_stop_signals(interrupt):
            yield
    except _Interrupt as stop:
        raise StoppedError(*stop.args) from None
