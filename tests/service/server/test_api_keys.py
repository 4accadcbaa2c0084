"""The key file, which may change without a restart. test_limits.py tests keys on a real server."""

from contextlib import suppress

from portavox.server.api_keys import Keys
from portavox.server.errors import ApiError
from portavox.settings import Settings


def opens(keys, key):
    with suppress(ApiError):
        return keys.check({"headers": [(b"authorization", f"Bearer {key}".encode())]})


def test_keys_follow_their_file(tmp_path, monkeypatch):
    monkeypatch.setattr("portavox.server.api_keys.RELOAD_INTERVAL_SECONDS", -1)
    (file := tmp_path / "keys").write_text("old\nkept\n")
    keys = Keys(Settings(api_key_file=file))
    name = opens(keys, "kept")
    assert opens(keys, "old") not in (None, name)
    file.write_text("kept\nnewer\n")
    assert (opens(keys, "old"), opens(keys, "kept")) == (None, name) and opens(keys, "newer")
    file.unlink()
    assert opens(keys, "kept")
    file.write_text("# kept\n")
    assert keys and not opens(keys, "kept") and not opens(keys, "")


def test_a_slip_in_the_key_file_is_named_and_its_key_is_not(tmp_path, caplog):
    (file := tmp_path / "keys").write_text('# a, "b"\nsecret1 # ops\nsecret2,secret3\n"secret4"\nse#cret5\n')
    Keys(Settings(api_key_file=file))
    slips = [message.split(": ")[1].partition(",")[0] for message in caplog.messages]
    assert slips == ["line 2 has a comment after its key", "line 3 has a comma", "line 4 has quotes"]
    assert "secret" not in caplog.text
