"""What a command prints: logs, without Detectron2's noise, and one line for a user's mistake."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from reploss.errors import UserError

_EXPECTED = (UserError, FloatingPointError)


@contextmanager
def clean_output() -> Iterator[None]:
    """Hides warnings that a user cannot act on, and leaves a `UserError` as one line."""
    logging.getLogger("detectron2.engine.train_loop").addFilter(_is_not_expected_error)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")
        warnings.filterwarnings("ignore", "TypedStorage is deprecated")
        warnings.filterwarnings("ignore", "This DataLoader will create")
        try:
            yield
        except FloatingPointError as error:
            raise UserError(
                f"training diverged ({error}); lower SOLVER.BASE_LR, or start from pretrained MODEL.WEIGHTS"
            ) from None
        except UserError as error:
            # A loader's worker puts its traceback before the message.
            raise UserError(str(error).rpartition("UserError: ")[2].strip()) from None


def _is_not_expected_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], _EXPECTED))


def start_logging(folder: Path) -> None:
    """Logs to the terminal and to `log.txt` in the folder."""
    for name in ("detectron2", "fvcore", "reploss"):
        logging.getLogger(name).handlers.clear()
        # Detectron2 caches this call, and would skip it for a folder that it has seen before.
        setup_logger.__wrapped__(str(folder), comm.get_rank(), name=name)
