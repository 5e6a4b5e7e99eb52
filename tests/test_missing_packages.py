import subprocess
import sys

import pytest


@pytest.mark.parametrize("words", ["train", "predict a.pth a.png --out b", "nms-sweep a.pth --out b"])
def test_detectron2_commands_say_what_is_missing(words, tmp_path):
    for name in ("a.pth", "a.png"):
        (tmp_path / name).touch()
    code = "import sys; sys.modules['detectron2'] = None; from reploss.cli import main; sys.exit(main())"
    done = subprocess.run(
        [sys.executable, "-c", code, *words.split()], capture_output=True, text=True, cwd=tmp_path
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "conda install -c conda-forge detectron2" in line
