import pytest

from reploss import cli


@pytest.mark.parametrize("command", ["train", "predict", "nms-sweep"])
def test_detectron2_commands_say_what_is_missing(monkeypatch, capsys, command):
    monkeypatch.setattr(cli, "find_spec", lambda name: None)
    assert cli.main([command]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "conda install -c conda-forge detectron2" in line
