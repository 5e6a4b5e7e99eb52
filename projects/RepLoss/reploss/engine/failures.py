"""Turns the failures that a user can mend into one line each."""

import errno
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from reploss.errors import UserError

LESS_FOR_TRAINING = (
    "lower SOLVER.IMS_PER_BATCH (and SOLVER.BASE_LR with it) or INPUT.MIN_SIZE_TRAIN, "
    "or set SOLVER.AMP.ENABLED True"
)
LESS_FOR_DETECTING = "lower INPUT.MIN_SIZE_TEST and INPUT.MAX_SIZE_TEST, or MODEL.RPN.POST_NMS_TOPK_TEST"


def explain(error: BaseException, less_memory: str) -> UserError | None:
    """The line for a failure, or None for one that is a fault of the code."""
    if isinstance(error, UserError):
        # A loader's worker puts its traceback before the message.
        _, is_from_worker, message = str(error).rpartition("UserError: ")
        return UserError(message.strip()) if is_from_worker else error
    if isinstance(error, FloatingPointError):
        return UserError(
            f"training diverged ({error}); lower SOLVER.BASE_LR, or start from pretrained MODEL.WEIGHTS"
        )
    if isinstance(error, torch.OutOfMemoryError):
        return UserError(f"the GPU is out of memory; {less_memory}")
    # PyTorch has no class for a CPU's.
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    ):
        return UserError(f"out of memory; {less_memory}")
    if isinstance(error, RuntimeError) and "Expected to have finished reduction" in str(error):
        return UserError(
            "a layer of the model gets no gradient, which several processes cannot train with; "
            "look for a pyramid level that no IN_FEATURES names"
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return UserError(
            f"cannot write: {error.strerror}. Earlier checkpoints are whole; make room, then --resume"
        )
    return None


@contextmanager
def explained_failures(less_memory: str = LESS_FOR_TRAINING) -> Iterator[None]:
    """Raises what `explain` knows as a `UserError`, and hides warnings that a user cannot act on."""
    logging.getLogger("detectron2.engine.train_loop").addFilter(_has_no_traceback)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")
        warnings.filterwarnings("ignore", "This DataLoader will create")
        try:
            yield
        except Exception as error:
            if explained := explain(error, less_memory):
                raise explained from None
            raise


def _has_no_traceback(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[1] and explain(record.exc_info[1], ""))
