import pytest

from reploss.errors import UserError
from reploss.files import MAX_FILE_BYTES, atomic_path, read_text, write_atomically


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    write_atomically(tmp_path / "out.txt", "old é")
    with pytest.raises(KeyboardInterrupt), atomic_path(tmp_path / "out.txt") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, read_text(path)) for path in tmp_path.iterdir()] == [("out.txt", "old é")]


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match=r"huge\.json: larger than the limit"):
        read_text(tmp_path / "huge.json")
