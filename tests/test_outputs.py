import os
import shutil

import pytest

from reploss.errors import UserError
from reploss.outputs import RECORD, OutputFolder

NAMES = ["a.json", "pictures/人\n.png", os.fsdecode(b"\xff.txt")]


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_its_own_files_are_replaced_even_after_the_folder_is_moved(tmp_path, name):
    OutputFolder(tmp_path / "one", [name]).write(name, "first")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    assert OutputFolder(tmp_path / "two", [name]).write(name, b"second").read_text() == "second"


def test_checking_writes_nothing(tmp_path):
    OutputFolder(tmp_path / "new/folder", NAMES)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ours_at_first", [False, True])
def test_a_users_file_or_edit_is_kept_unless_they_say_otherwise(tmp_path, ours_at_first):
    opened_earlier = OutputFolder(tmp_path, ["a"])
    if ours_at_first:
        opened_earlier.write("a", "ours")
    (tmp_path / "a").write_text("mine")
    with pytest.raises(UserError, match="a would be replaced"):
        OutputFolder(tmp_path, ["b", "a"])
    with pytest.raises(UserError, match="a would be replaced"):
        opened_earlier.write("a", "ours")
    opened_earlier.discard("a")
    assert (tmp_path / "a").read_text() == "mine"
    assert {path.name for path in tmp_path.iterdir()} <= {"a", RECORD}
    assert OutputFolder(tmp_path, ["a"], overwrite=True).write("a", "ours").read_text() == "ours"


def test_a_copy_that_the_user_kept_under_another_name_is_theirs(tmp_path):
    shutil.copy(OutputFolder(tmp_path).write("a", "ours"), tmp_path / "b")
    with pytest.raises(UserError, match="b would be replaced"):
        OutputFolder(tmp_path, ["b"])


@pytest.mark.parametrize(
    ("folder", "name", "message"),
    [
        ("file", "a", "not a folder"),
        ("file/below", "a", "not a folder"),
        (".", "file/a", "not a folder"),
        (".", "folder", "a folder is in the way"),
        (".", "link", "would be replaced"),
    ],
)
def test_what_is_in_the_way_is_named_beforehand(tmp_path, folder, name, message):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(UserError, match=message):
        OutputFolder(tmp_path / folder, [name])


def test_an_interrupted_run_leaves_the_folder_usable(tmp_path):
    out = OutputFolder(tmp_path)
    out.write("a", "whole")
    with pytest.raises(KeyboardInterrupt), out.writing("a") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    with (tmp_path / RECORD).open("ab") as record:
        record.write(b"\n12ab")
    assert (tmp_path / "a").read_text() == "whole"
    OutputFolder(tmp_path, ["a"]).write("b", "more")
    for name in "ab":
        OutputFolder(tmp_path).discard(name)
    assert [path.name for path in tmp_path.iterdir()] == [RECORD]
