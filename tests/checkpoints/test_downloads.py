"""Getting a model, against a local server."""

import gzip
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants, hf_hub_download

from portavox_models import CheckpointError, checkpoints
from portavox_models.checkpoints import PARAKEET, STARTER_ENCODER, download, find, sources
from support import NEMO
from support.archives import TRANSFORMERS
from support.hub import local_hub

ARCHIVE, ARCHIVE_NAME = (NEMO / "fastconformer_tdt.nemo").read_bytes(), "parakeet-tdt-0.6b-v3.nemo"
JASPER = gzip.compress((NEMO / "jasper.nemo").read_bytes(), 1)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with local_hub() as hub:
        hub.repositories = {
            PARAKEET: {ARCHIVE_NAME: ARCHIVE, "other.nemo": b"x", **contents(NEMO / "fastconformer_tdt_hf")},
            STARTER_ENCODER: contents(TRANSFORMERS / "wav2vec2_large_sharded") | {"pytorch_model.bin": b"x"},
            "ngc/nemo": {"jasper": JASPER},
        }
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(sources, "JASPER_URL", hub.file_url("ngc/nemo", "jasper"))
        monkeypatch.setattr(download, "RETRY_SECONDS", (0, 0))
        monkeypatch.setattr(checkpoints, "DEFAULT_PATIENCE", 60.0)  # a loaded machine must not fall back
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        yield hub


@pytest.mark.parametrize("name", [None, "parakeet", PARAKEET])
def test_parakeet_is_fetched_once_and_then_needs_no_network(name, hub, caplog):
    caplog.set_level(logging.INFO)
    checkpoint = find(name)
    assert (checkpoint.name, checkpoint.build().head.loss_type) == (PARAKEET, "tdt")
    assert hub.downloads() == [ARCHIVE_NAME]
    assert f"Downloading {ARCHIVE_NAME}: 1.1 of 1.1 MB" in caplog.messages
    assert not warnings(caplog)
    hub.requests.clear()
    assert find(name) == checkpoint
    assert not hub.requests


def test_a_terminal_gets_a_progress_bar(hub, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    find("parakeet")
    out, err = capsys.readouterr()
    assert "100%" in err and not out


def test_only_one_format_of_a_transformers_model_is_fetched(hub):
    assert find(STARTER_ENCODER).build().head.loss_type == "ctc"
    assert "pytorch_model.bin" not in hub.downloads()
    assert len(hub.downloads()) == len(set(hub.downloads()))


def test_the_cache_is_shared_with_the_hubs_own_client(hub):
    path = find("parakeet").path
    assert hf_hub_download(PARAKEET, ARCHIVE_NAME, local_files_only=True) == str(path)


def test_a_cached_model_that_lacks_a_shard_is_completed(hub):
    shard = next(find(STARTER_ENCODER).path.glob("model-00002*"))
    shard.resolve().unlink()
    hub.requests.clear()
    find(STARTER_ENCODER).build()
    assert hub.downloads() == [shard.name]


def test_jasper_comes_from_ngc_and_is_kept_once(hub, cache):
    assert find("jasper").build().languages == ("en",)
    assert find("jasper").name == "stt_en_jasper10x5dr"
    assert hub.downloads() == ["jasper"]
    assert len([path for path in cache.rglob("*") if path.is_file() and path.stat().st_size]) == 1


@pytest.mark.parametrize(("name", "size"), [("parakeet", len(ARCHIVE)), ("jasper", len(JASPER))])
def test_a_broken_download_goes_on_where_it_stopped(name, size, hub):
    hub.cuts = [100_000, 0, 200_000, 50_000, 0, 0, 0]
    with pytest.raises(CheckpointError, match="Cannot download"):
        find(name)
    assert hub.sent == 350_000
    hub.cuts = []
    find(name).build()
    assert hub.sent == size


def test_a_server_that_ignores_ranges(hub):
    hub.cuts, hub.ranges = [100_000], False
    assert find("parakeet").path.read_bytes() == ARCHIVE


def test_a_partial_file_that_is_too_long_is_started_again(hub, cache):
    (cache / "ngc-v1").mkdir(parents=True)
    (cache / "ngc-v1/stt_en_jasper10x5dr.download.partial").write_bytes(JASPER * 2)
    find("jasper").build()


@pytest.mark.parametrize("name", ["parakeet", "jasper"])
def test_a_damaged_download_is_not_kept(name, hub):
    hub.corrupt = True
    with pytest.raises(CheckpointError, match="arrived damaged"):
        find(name)
    hub.corrupt = False
    find(name).build()


def test_starts_at_the_same_time_share_one_download(hub):
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(find, ["parakeet"] * 3))) == 1
    assert hub.sent == len(ARCHIVE)


def test_the_token_goes_to_the_hub_alone(hub):
    find("parakeet"), find("jasper")
    for _, path, headers in hub.requests:
        assert headers["Authorization"] == (None if path.startswith("/storage") else "Bearer hf_test")


@pytest.mark.parametrize("status", [403, 503, 200, "hang"])
@pytest.mark.parametrize("where", ["/api/models/nvidia", "/nvidia.*resolve", "/storage/nvidia"])
def test_with_no_name_one_warning_and_the_starter(where, status, hub, monkeypatch, caplog):
    hub.status = {where: status}
    if status == "hang":
        monkeypatch.setattr(checkpoints, "DEFAULT_PATIENCE", 0.5)
    assert find(None).name == "starter"
    [warning] = warnings(caplog)
    assert "starter" in warning and "parakeet-tdt-0.6b-v3" in warning and "\n" not in warning


def test_the_fallback_does_not_wait_for_the_hubs_own_timeouts(hub, tmp_path):
    hub.status = {"nvidia": "hang"}
    huge = {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DOWNLOAD_TIMEOUT": "100000", "HF_HUB_OFFLINE": "0"}
    variables = os.environ | huge | {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(tmp_path / "hub")}
    program = "from portavox_models.checkpoints import find; print(find().name)"
    result = subprocess.run(
        [sys.executable, "-c", program], env=variables, capture_output=True, text=True, timeout=240
    )
    assert result.stdout == "starter\n"
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("name", "status", "advice"),
    [
        ("parakeet", 403, "403.*HF_TOKEN"),
        ("parakeet", 503, "503.*later"),
        ("parakeet", 200, "proxy"),
        ("jasper", 404, "404.*give its path"),
        ("nobody/nothing", None, "401.*Check the name"),
    ],
)
def test_a_named_model_never_falls_back(name, status, advice, hub):
    hub.status = {"nvidia|ngc": status}
    with pytest.raises(CheckpointError, match=advice):
        find(name)


def test_offline(hub, monkeypatch, caplog):
    find("starter")
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for name in ("parakeet", "jasper"):
        with pytest.raises(CheckpointError, match="HF_HUB_OFFLINE"):
            find(name)
    assert find(None).name == "starter"
    assert not hub.requests


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(hub):
    hub.repositories[STARTER_ENCODER]["config.json"] = b'{"model_type": "whisper"}'
    with pytest.raises(CheckpointError, match="whisper"):
        find(STARTER_ENCODER)
    assert hub.downloads() == ["config.json"]


def test_a_server_cannot_choose_where_files_go(hub, tmp_path):
    hub.repositories["odd/names"] = {"../../../../escaped.nemo": ARCHIVE}
    with pytest.raises(CheckpointError, match="no single"):
        find("odd/names")
    hub.commit = "../../../escaped"
    with pytest.raises(CheckpointError, match="not a hash"):
        find("parakeet")
    assert not list(tmp_path.rglob("escaped*"))


def test_a_cache_that_cannot_be_written_is_named(hub, tmp_path):
    (tmp_path / "hub").write_text("a file")
    with pytest.raises(CheckpointError, match="HF_HOME"):
        find("parakeet")
