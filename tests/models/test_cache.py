import os

import pytest

from portavox_models.cache import write_atomically


@pytest.fixture(params=["unnamed files", "named files"], autouse=True)
def file_system(request, monkeypatch):
    if request.param == "named files":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)


def test_a_file_is_replaced_only_once_it_is_complete(tmp_path):
    target = tmp_path / "new folder" / "file"
    with write_atomically(target) as file:
        file.write(b"old")
        assert not target.exists()
    with write_atomically(target) as file:
        file.write(b"new")
        assert target.read_bytes() == b"old"
    assert target.read_bytes() == b"new"
    assert list(target.parent.iterdir()) == [target]


def test_an_interrupted_write_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    target = tmp_path / "file"
    target.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert target.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [target]
