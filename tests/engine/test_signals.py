"""A signal harms nothing, whenever it comes."""

import signal
import sys

import pytest
import torch

from reploss.engine.signals import on_stop_signals
from tests.engine.commands import finish, start_python, train_words
from tests.engine.test_training import NO_TEST, checkpoint

TRAIN_UNDER_ALARMS = """
import signal, sys
from reploss.cli import run_command
from reploss.engine import Trainer
step = Trainer.run_step
def under_alarms(self):
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, {period}, {period})
    step(self)
    signal.setitimer(signal.ITIMER_REAL, 0)
Trainer.run_step = under_alarms
run_command(["train", *sys.argv[1:]])
"""


def test_signals_in_the_middle_of_steps_change_no_weight(tmp_path):
    options = NO_TEST | {"SOLVER.MAX_ITER": 10, "INPUT.MIN_SIZE_TRAIN": (64,)}
    for name, period in (("quiet", 0), ("signalled", 0.0005)):
        script = TRAIN_UNDER_ALARMS.format(period=period)
        finish(start_python("-c", script, *train_words(tmp_path / name, options)))
    quiet, signalled = (checkpoint(tmp_path / name) for name in ("quiet", "signalled"))
    torch.testing.assert_close(signalled["model"], quiet["model"], rtol=0, atol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's stack_t")
def test_every_command_takes_signals_on_a_stack_of_their_own():
    script = """
import ctypes
from reploss.cli import main
main([])
stack = (ctypes.c_size_t * 3)()
ctypes.CDLL(None).sigaltstack(None, stack)
print(stack[2])
"""
    assert int(finish(start_python("-c", script))[0].split()[-1]) > 0


def test_the_end_of_a_worker_that_got_the_same_signal_goes_unremarked(monkeypatch):
    received, complaints = [], []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)
    together = {signal.SIGTERM, signal.SIGCHLD}
    earlier = signal.signal(signal.SIGCHLD, lambda *_: pytest.fail("PyTorch's handler would raise here"))
    try:
        with on_stop_signals(received.append):
            signal.pthread_sigmask(signal.SIG_BLOCK, together)
            for number in together:
                signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, together)
    finally:
        signal.signal(signal.SIGCHLD, earlier)
    assert received == [signal.SIGTERM] and not complaints
