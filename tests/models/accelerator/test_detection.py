"""Detection and the choice of precision, on made-up machines."""

import os
import platform
from types import SimpleNamespace

import pytest
import torch

from portavox_models.accelerator import detection
from portavox_models.errors import DeviceError
from portavox_models.runtime.selftest import validation

GB = 1 << 30


def amd(name, architecture, gigabytes, integrated=0):
    major = int(architecture.partition(":")[0][3:-2])  # 9 or more, which on NVIDIA would imply BF16
    return SimpleNamespace(
        name=name,
        gcnArchName=architecture,
        major=major,
        total_memory=gigabytes * GB,
        is_integrated=integrated,
    )


def nvidia(name, major, minor, gigabytes):
    return SimpleNamespace(name=name, major=major, minor=minor, total_memory=gigabytes * GB, is_integrated=0)


def intel(name, version, gigabytes, bf16):
    return SimpleNamespace(
        name=name,
        version=version,
        total_memory=gigabytes * GB,
        driver_version="1.6.33578",
        has_bfloat16_conversions=bf16,
    )


MI300X = amd("AMD Instinct MI300X", "gfx942:sramecc+:xnack-", 192)
RX_7900 = amd("Radeon RX 7900 XTX", "gfx1100", 24)
A100, T4 = nvidia("NVIDIA A100", 8, 0, 40), nvidia("Tesla T4", 7, 5, 16)
AMD_CARD = {
    "sys/bus/pci/devices/0000:05:00.0/vendor": "0x1002",
    "sys/bus/pci/devices/0000:05:00.0/class": "0x120000",
}
AMD_DRIVER = {**AMD_CARD, "sys/module/amdgpu/version": "6.16.6"}
AMD_READY = {**AMD_DRIVER, "dev/kfd": "", "dev/dri/renderD128": ""}


def pci(vendor, kind, address="0000:01:00.0"):
    return {f"sys/bus/pci/devices/{address}/vendor": vendor, f"sys/bus/pci/devices/{address}/class": kind}


@pytest.fixture
def machine(monkeypatch, files):
    """Makes PyTorch report a build, its cards and the CPU's features."""
    for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
        monkeypatch.delenv(name)

    def become(build, *cards, cpu=("avx512_bf16",)):
        versions = {
            "cuda": {"cuda": "13.0"},
            "rocm": {"hip": "7.2.26015", "rocm": "7.2.0"},
            "xpu": {"xpu": "20250302"},
        }
        for name in ("cuda", "hip", "rocm", "xpu"):
            monkeypatch.setattr(torch.version, name, versions.get(build, {}).get(name))
        for module, builds in ((torch.cuda, ("cuda", "rocm")), (torch.xpu, ("xpu",))):
            own = cards if build in builds else ()
            monkeypatch.setattr(module, "is_available", own.__len__)
            monkeypatch.setattr(module, "device_count", own.__len__)
            monkeypatch.setattr(module, "get_device_properties", own.__getitem__)
            # PyTorch says so even where BF16 is emulated.
            monkeypatch.setattr(module, "is_bf16_supported", lambda **_: True)
        monkeypatch.setattr(torch.backends.mps, "is_built", lambda: build == "mps")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: build == "mps")
        monkeypatch.setattr(torch.backends.mps, "get_name", lambda: cards[0])
        monkeypatch.setattr(torch.mps, "recommended_max_memory", lambda: 12 * GB)
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: build != "mps")
        monkeypatch.setattr(platform, "system", lambda: "Darwin" if build == "mps" else "Linux")
        features = {"architecture": "x86_64", "cpu_name": "A CPU", **dict.fromkeys(cpu, True)}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)

    return become


def auto_precision(device):
    return validation.requested_placement(device, "auto", "auto").precision


@pytest.mark.parametrize(
    ("build", "card", "torch_type", "architecture", "gigabytes", "runtime", "precision"),
    [
        ("rocm", MI300X, "cuda", "gfx942", 192, "ROCm 7.2.0", "bf16"),
        (
            "rocm",
            amd("AMD Instinct MI250", "gfx90a:sramecc+:xnack-", 64),
            "cuda",
            "gfx90a",
            64,
            "ROCm",
            "bf16",
        ),
        (
            "rocm",
            amd("AMD Instinct MI50", "gfx906:sramecc+:xnack-", 32),
            "cuda",
            "gfx906",
            32,
            "ROCm",
            "fp32",
        ),
        ("rocm", RX_7900, "cuda", "gfx1100", 24, "ROCm", "bf16"),
        ("rocm", amd("Radeon RX 9070", "gfx1201", 16), "cuda", "gfx1201", 16, "ROCm", "bf16"),
        ("rocm", amd("Radeon RX 6800", "gfx1030", 16), "cuda", "gfx1030", 16, "ROCm", "fp32"),
        ("cuda", nvidia("NVIDIA H100", 9, 0, 80), "cuda", "sm_90", 80, "CUDA 13.0", "bf16"),
        ("cuda", A100, "cuda", "sm_80", 40, "CUDA 13.0", "bf16"),
        ("cuda", T4, "cuda", "sm_75", 16, "CUDA 13.0", "fp32"),
        ("xpu", intel("Intel Arc A770", "12.55.8", 16, True), "xpu", "Xe 12.55.8", 16, "1.6.33578", "bf16"),
        ("xpu", intel("Intel Iris Xe MAX", "12.10.0", 4, False), "xpu", "Xe 12.10.0", 4, "oneAPI", "fp32"),
        ("mps", "Apple M3 Pro", "mps", "M3 Pro", 12, "macOS", "bf16"),
        ("mps", "Apple M1 Max", "mps", "M1 Max", 12, "macOS", "fp32"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_gpu(machine, build, card, torch_type, architecture, gigabytes, runtime, precision):
    machine(build, card)
    choice = detection.choose("auto")
    device = choice.device
    assert (device.backend, device.label, device.torch_device.type) == (build, f"{build}:0", torch_type)
    assert (device.architecture, device.memory_bytes) == (architecture, gigabytes * GB)
    assert runtime in device.runtime
    assert auto_precision(device) == precision
    assert validation.requested_placement(device, "fp16", "auto").dtype == torch.float16
    assert choice == detection.Choice(device) == detection.choose(build) == detection.choose("gpu")


@pytest.mark.parametrize(
    ("build", "features", "precision"),
    [
        ("cpu", ["avx2", "avx512_f"], "fp32"),
        ("cpu", ["avx512_bf16"], "bf16"),
        ("cpu", ["amx_bf16"], "bf16"),
        ("cpu", ["neon", "bf16"], "bf16"),
        ("cuda", ["avx2"], "fp32"),
        ("cuda", ["avx512_bf16"], "bf16"),
        ("rocm", ["avx2"], "fp32"),
    ],
)
def test_machine_without_a_gpu_runs_on_its_cpu_quietly(machine, files, build, features, precision):
    machine(build, cpu=features)
    files(
        pci("0x8086", "0x030000", "0000:00:02.0") | pci("0x1a03", "0x030000") | pci("0x10de", "0x068000", "b")
    )
    choice = detection.choose("auto")
    assert (choice.device.label, choice.warnings) == ("cpu", ())
    assert auto_precision(choice.device) == precision


def test_apple_cpu_has_no_fast_bf16(machine):
    machine("mps", "Apple M3", cpu=["bf16"])
    assert auto_precision(detection.choose("cpu").device) == "fp32"


@pytest.mark.parametrize(
    ("hip", "is_faulty"),
    [("7.1.52802", False), ("7.2.26015", True), ("7.2.53211-e1a6bc5663", True), ("7.14.60850", False)],
)
def test_only_hip_7_2_has_untrusted_graphs(machine, monkeypatch, hip, is_faulty):
    machine("rocm", MI300X)
    monkeypatch.setattr(torch.version, "hip", hip)
    fault = detection.choose("rocm").device.graph_fault
    if is_faulty:
        assert f"HIP {hip} " in fault and "rocm7.1" in fault
    else:
        assert fault is None


@pytest.mark.parametrize("name", ["rocm", "hip", "dcu", "gpu", "DCU", "hip:0", "auto:0"])
def test_names_for_an_amd_card(machine, name):
    machine("rocm", MI300X)
    assert detection.choose(name).device.label == "rocm:0"


@pytest.mark.parametrize(
    ("build", "cards", "best"),
    [
        ("cuda", [T4, A100], 1),
        ("cuda", [A100, A100], 0),
        ("cuda", [nvidia("Tesla V100", 7, 0, 32), nvidia("NVIDIA L4", 8, 9, 24)], 1),
        ("rocm", [amd("Radeon 890M", "gfx1150", 64, integrated=1), RX_7900], 1),
    ],
)
def test_auto_takes_the_best_and_lists_the_rest(machine, build, cards, best):
    machine(build, *cards)
    choice = detection.choose("auto")
    assert choice.device.torch_device.index == best
    assert detection.choose(choice.others[0].label).device.torch_device.index == 1 - best


@pytest.mark.parametrize(
    ("build", "present", "name", "cause"),
    [
        ("cuda", AMD_READY, "rocm", "built for CUDA, not ROCm: run `make install BACKEND=rocm`"),
        ("rocm", AMD_CARD, "rocm", "No AMD GPU driver"),
        ("rocm", AMD_DRIVER, "dcu", "/dev/kfd is missing: in a container, pass `--device /dev/kfd"),
        ("rocm", {**AMD_DRIVER, "dev/kfd": ""}, "rocm", "/dev/dri/renderD* is missing"),
        ("rocm", AMD_READY, "gpu", "too old for this build"),
        ("cpu", {"dev/nvidiactl": ""}, "cuda", "built for CPU, not CUDA"),
        ("cuda", pci("0x10de", "0x030200"), "cuda", "No NVIDIA GPU driver"),
        ("cuda", {**pci("0x10de", "0x030200"), "sys/module/nvidia/version": "580"}, "cuda", "--gpus all"),
        ("xpu", {**pci("0x8086", "0x030000"), "sys/module/xe/refcnt": 1}, "xpu", "--device /dev/dri"),
    ],
)
def test_unusable_gpu_is_an_error_if_named_and_else_a_warning(machine, files, build, present, name, cause):
    machine(build)
    files(present)
    with pytest.raises(DeviceError) as error:
        detection.choose(name)
    assert cause in str(error.value)
    choice = detection.choose("auto")
    assert choice.device.backend == "cpu"
    assert [cause in warning for warning in choice.warnings] == [True]
    assert not detection.choose("cpu").warnings


def test_unreadable_kfd_names_its_group(machine, files, monkeypatch):
    machine("rocm")
    files(AMD_READY)
    monkeypatch.setattr(os, "access", lambda *_: False)  # file permissions would not stop root
    with pytest.raises(DeviceError, match=r"may not read and write /dev/kfd.*--group-add \d+"):
        detection.choose("rocm")


def test_mask_is_named(machine, files, monkeypatch):
    machine("rocm")
    files(AMD_READY)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    with pytest.raises(DeviceError, match="HIP_VISIBLE_DEVICES='3'"):
        detection.choose("rocm")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("rocm:1", r"Visible: rocm:0 \(AMD Instinct MI300X\)"),
        ("cuda", "built for ROCm, not CUDA.*Visible: rocm:0"),
        ("mps", "Apple silicon"),
        ("cpu:1", "all cores together"),
        *((name, "Unknown device") for name in ("tpu", "", "cuda:", "cuda:-1", "cuda:0,1")),
        ("all", "only one is taken here"),
    ],
)
def test_wrong_name(machine, name, message):
    machine("rocm", MI300X)
    with pytest.raises(DeviceError, match=message):
        detection.choose(name)


@pytest.mark.parametrize(
    ("info", "name", "has_bf16"),
    [
        ("model name\t: A Xeon\nflags\t\t: avx512f amx_bf16\nvmx flags\t: ept\n", "A Xeon", True),
        ("model name\t: A Xeon\nflags\t\t: avx512f avx512_vnni\n", "A Xeon", False),
        ("processor\t: 0\nFeatures\t: fp asimd bf16\n", platform.machine(), True),
        ("", platform.machine(), False),
    ],
)
def test_the_cpu_under_pytorch_2_10(monkeypatch, info, name, has_bf16):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(detection.host, "read", lambda path: info * (path.name == "cpuinfo"))
    cpu = detection.cpu()
    assert (cpu.name, cpu.native_bf16) == (name, has_bf16)


GRAPHICS = amd("Radeon Graphics", "gfx1036", 2, integrated=1)


@pytest.mark.parametrize(
    ("present", "labels"),
    [
        ((GRAPHICS, MI300X, RX_7900), ["rocm:1", "rocm:2"]),
        ((GRAPHICS, GRAPHICS), ["rocm:0", "rocm:1"]),
        ((), []),
    ],
)
def test_all_cards_are_the_discrete_ones_if_there_are_any(machine, present, labels):
    machine("rocm", *present)
    assert [card.label for card in detection.cards()] == labels
