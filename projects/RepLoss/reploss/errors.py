"""The one exception that RepLoss raises for a user's mistake."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """A mistake in a user's files or options. Commands show it as one line, with no traceback."""

    @property
    def exit_status(self) -> int:
        return 2


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put around the import of an optional package, it says how to install one that is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if extra == "detectron2":
            fix = "`conda install -c conda-forge detectron2`, or `make env` in a checkout of RepLoss"
        else:
            fix = f'`pip install ".[{extra}]"` in a checkout of RepLoss'
        raise UserError(f"this needs the package {error.name}; install it with {fix}") from None
