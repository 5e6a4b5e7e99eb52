import pytest

from reploss.engine.console import clean_output


@pytest.fixture(autouse=True)
def _as_quiet_as_the_commands():
    with clean_output():
        yield
