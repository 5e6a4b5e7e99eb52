"""Keeps a signal from writing over a tensor."""

import faulthandler

STANDARD_ERROR = 2  # `sys.stderr` may have no descriptor, as in a notebook.


def take_signals_on_own_stack() -> None:
    """Python's handlers use the alternate stack that `faulthandler` gives this thread.

    oneDNN's matrix product, which PyTorch calls on a CPU, points the stack at a buffer on the heap. A signal
    taken there would write its frame over whatever lies below that buffer.
    """
    if not faulthandler.is_enabled():
        faulthandler.enable(STANDARD_ERROR)
