import pytest

from reploss.engine.failures import explained_failures


@pytest.fixture(autouse=True)
def _as_quiet_as_the_commands():
    with explained_failures():
        yield
