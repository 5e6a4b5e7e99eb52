import pytest

import reploss
import reploss_kernels
from reploss.cli import main
from tests.conftest import ROOT


def test_the_command_both_packages_and_the_changelog_give_one_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"reploss {reploss.__version__}\n"
    assert reploss_kernels.__version__ == reploss.__version__
    assert (ROOT / "CHANGELOG.md").read_text().startswith(f"# Changelog\n\n## {reploss.__version__}\n")
