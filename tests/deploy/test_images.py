"""What can be checked of the images without building them. `make test-images` builds them."""

import runpy
import sys
import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from deploy.tools import free_port, run
from support import ROOT
from support.server import serve, wait_until

BACKENDS = ["cpu", "cuda", "rocm", "xpu"]
TORCH_BUILDS = {
    "cpu": "cuda=None, hip=None",
    "cuda": "cuda='13.0', hip=None, xpu=None",
    "rocm": "cuda=None, hip='7.2.0', xpu=None",
    "xpu": "cuda=None, hip=None, xpu='20250301'",
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_hadolint(backend):
    run("hadolint", "--failure-threshold", "style", ROOT / f"docker/Dockerfile.{backend}")


@pytest.mark.parametrize("built", BACKENDS)
def test_the_wrong_torch_fails_a_build(built, tmp_path):
    version = f"import types\n__version__ = '2.13.0'\nversion = types.SimpleNamespace({TORCH_BUILDS[built]})"
    (tmp_path / "torch.py").write_text(version)
    for wanted in BACKENDS:
        check = ROOT / "docker/check_torch.py"
        done = run(sys.executable, "-S", check, wanted, env={"PYTHONPATH": str(tmp_path)}, check=False)
        assert (done.returncode == 0) == (wanted == built)
        assert f"is a {built} build" in done.stdout + done.stderr


def test_every_dependency_is_pinned_to_a_version_that_the_project_allows():
    lines = (ROOT / "docker/requirements.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    pins["torch"] = (ROOT / "docker/Dockerfile.cpu").read_text().split("TORCH_VERSION=")[1].split()[0]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"]):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier


def test_the_images_and_the_chart_show_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for backend in BACKENDS:
        dockerfile = (ROOT / f"docker/Dockerfile.{backend}").read_text()
        assert f'org.opencontainers.image.version="{version}"' in dockerfile
    chart = yaml.safe_load((ROOT / "deploy/helm/portavox/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_image_has_the_torch_that_make_install_chooses(backend):
    install = runpy.run_path(ROOT / "scripts/install.py")
    build = install["DEFAULT_CUDA"] if backend == "cuda" else install["choose_build"](backend)
    lines = (ROOT / f"docker/Dockerfile.{backend}").read_text().splitlines()
    assert f"ARG TORCH_VERSION={install['TORCH']}" in lines
    assert f"ARG TORCH_WHEELS={install['TORCH_INDEX']}/{build}" in lines


def test_the_health_check_follows_readiness():
    def healthy():
        return run(sys.executable, ROOT / "docker/healthcheck.py", env=variables, check=False).returncode == 0

    variables = {"PORTAVOX_HOST": "127.0.0.1", "PORTAVOX_PORT": str(free_port())}
    assert not healthy()
    with serve("--shutdown-delay", 300, env=variables) as server:
        assert healthy()
        server.process.terminate()
        wait_until(lambda: server.client.get("/readyz").status_code == 503)
        assert not healthy()
