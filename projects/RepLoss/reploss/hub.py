"""What every download shares."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants

from reploss.errors import UserError

# A socket cannot wait for over 2^31 ms, and users of a mirror often ask for more.
LONGEST_WAIT = 2_000_000


@contextmanager
def downloading(source: str, advice: str = "") -> Iterator[None]:
    asked = constants.HF_HUB_ETAG_TIMEOUT
    constants.HF_HUB_ETAG_TIMEOUT = min(asked, LONGEST_WAIT)
    try:
        yield
    except Exception as error:  # Each HTTP client has its own errors.
        raise UserError(
            f"cannot download {source} ({type(error).__name__}); check the name and the connection{advice}"
        ) from None
    finally:
        constants.HF_HUB_ETAG_TIMEOUT = asked
