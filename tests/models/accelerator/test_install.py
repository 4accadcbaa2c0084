"""`make install`, on made-up machines and against an index on loopback."""

import importlib.util
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from support import ROOT


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Load the install script, on a Linux machine with no GPU and an empty path."""
    spec = importlib.util.spec_from_file_location("install", ROOT / "scripts/install.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.SYSTEM = module.PROJECT = tmp_path
    module.TORCH_INDEX = "file:///nowhere"
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TORCH_INDEX", raising=False)
    monkeypatch.delenv("BACKEND", raising=False)
    monkeypatch.setattr(module.platform, "system", lambda: "Linux")
    return module


@pytest.fixture
def index(tmp_path, monkeypatch):
    for build in ("cpu", "cu126", "rocm7.2"):
        (tmp_path / "index" / build / "torch").mkdir(parents=True)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "index"))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("TORCH_INDEX", url := f"http://127.0.0.1:{server.server_port}")
    yield url
    server.shutdown()
    server.server_close()


@pytest.fixture(params=["refuses", "never answers"])
def dead_index(request, install, monkeypatch):
    install.INDEX_TIMEOUT_SECONDS = 0.1
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if request.param == "never answers":
            port.listen()
        monkeypatch.setenv("TORCH_INDEX", f"http://127.0.0.1:{port.getsockname()[1]}")
        yield


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def nvidia(listing, status=0):
    return lambda root: write(root / "bin/nvidia-smi", f"#!/bin/sh\necho '{listing}'\nexit {status}").chmod(
        0o755
    )


def amd(target):
    def build(root):
        write(root / "dev/kfd")
        write(root / "sys/class/kfd/kfd/topology/nodes/0/properties", "gfx_target_version 0\n")
        write(root / "sys/class/kfd/kfd/topology/nodes/1/properties", f"gfx_target_version {target}\nx 1\n")

    return build


def intel(address):
    def build(root):
        write(root / "dev/dri/renderD128")
        card = write(root / "sys/devices" / address / "vendor", "0x8086\n").parent
        (node := root / "sys/class/drm/renderD128").mkdir(parents=True)
        (node / "device").symlink_to(card)

    return build


@pytest.mark.parametrize(
    ("machine", "backend", "build"),
    [
        pytest.param(None, "", "cpu", id="no GPU"),
        pytest.param(nvidia("580.65.06, 9.0"), "", "cu130", id="H100"),
        pytest.param(nvidia("535.104.05, 8.0"), "", "cu126", id="A100, CUDA 12 driver"),
        pytest.param(nvidia("595.45, 7.5"), "", "cu130", id="T4"),
        pytest.param(nvidia("580.65.06, 7.0"), "cuda", "cu126", id="V100, which CUDA 13 dropped"),
        pytest.param(nvidia("580.65.06, 6.1\n580.65.06, 8.6"), "", "cu130", id="the better of two"),
        pytest.param(nvidia("NVIDIA-SMI has failed", status=9), "", "cpu", id="tools but no driver"),
        pytest.param(amd(90402), "", "rocm7.1", id="MI300X"),
        pytest.param(amd(90010), "auto", "rocm7.1", id="MI250"),
        pytest.param(amd(110000), "", "rocm7.1", id="RX 7900"),
        pytest.param(amd(100300), "", "rocm7.1", id="RX 6800"),
        pytest.param(amd(90012), "", "cpu", id="Ryzen graphics"),
        pytest.param(intel("0000:03:00.0"), "", "xpu", id="Arc"),
        pytest.param(intel("0000:00:02.0"), "", "cpu", id="Intel integrated graphics"),
        (nvidia("580.65.06, 9.0"), "cpu", "cpu"),
        (None, "cuda", "cu130"),
        (None, "ROCm", "rocm7.1"),
        (None, "rocm7.2", "rocm7.2"),
        (None, "xpu", "xpu"),
    ],
)
def test_build_suits_the_machine(install, tmp_path, capsys, machine, backend, build):
    if machine:
        machine(tmp_path)
    assert install.choose_build(backend) == build
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("card", "build", "needed"), [((515, 8.6), "cu126", "525"), ((570, 12.0), "cu130", "580")]
)
def test_old_driver_is_named(install, capsys, card, build, needed):
    assert install.cuda_build([card]) == build
    assert f"{needed} or later" in capsys.readouterr().err


def test_unknown_backend_lists_the_known_ones(install):
    with pytest.raises(install.InstallError, match="BACKEND=tpu: use cpu, cuda, rocm"):
        install.choose_build("tpu")


@pytest.mark.parametrize("build", ["cpu", "cu126", "rocm7.2"])
def test_exact_build_comes_from_its_own_index(install, index, build):
    command = install.torch_commands(build, installed="2.13.0+xpu")[-1]
    assert command == ["install", "--index-url", f"{index}/{build}", f"torch==2.13.0+{build}"]


@pytest.mark.parametrize("build", ["cpu", "cu130", "cu126"])
def test_cpu_and_cuda_go_on_with_the_default_index(install, dead_index, capsys, build):
    assert install.torch_commands(build, installed="") == [["install", "torch==2.13.0"]]
    said = capsys.readouterr().err
    assert "out of reach" in said
    assert ("will run on the CPU" in said) == (build == "cu126")


@pytest.mark.parametrize("build", ["rocm7.2", "xpu"])
def test_rocm_and_xpu_fail_without_their_index(install, dead_index, build):
    with pytest.raises(install.InstallError, match=f"only it has the {build} build"):
        install.torch_commands(build, installed="")


def test_cpu_build_makes_way_for_cuda(install, dead_index):
    assert install.torch_commands("cu130", installed="2.13.0+cpu")[0] == ["uninstall", "--yes", "torch"]


def test_right_build_needs_no_index(install):
    assert install.torch_commands("rocm7.2", installed="2.13.0+rocm7.2") == []


def test_macos_has_one_build(install, monkeypatch):
    monkeypatch.setattr(install.platform, "system", lambda: "Darwin")
    assert install.torch_commands(install.choose_build("mps"), "") == [["install", "torch==2.13.0"]]
    with pytest.raises(install.InstallError, match="macOS"):
        install.torch_commands("rocm7.2", "")


@pytest.mark.parametrize("status", [0, 1])
def test_project_is_installed_with_torch_still_pinned(install, tmp_path, status):
    write(tmp_path / ".venv/lib/python3.11/site-packages/torch-2.13.0+cpu.dist-info/METADATA")
    write(tmp_path / ".venv/bin/pip")
    write(tmp_path / ".venv/bin/python", f'#!/bin/sh\necho "$@" >> calls\nexit {status}').chmod(0o755)
    if status:
        with pytest.raises(install.InstallError, match="failed"):
            install.install()
    else:
        install.install()
    assert (tmp_path / "calls").read_text() == "-m pip install --editable .[dev] torch==2.13.0\n"
