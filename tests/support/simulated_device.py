"""A simulated GPU: the CPU's arithmetic under a GPU's rules.

It refuses CPU tensors mixed into its operations, counts host syncs and shapes, has its own autocast,
replays graphs as recorded, and takes injected faults. Importing this registers the device for the whole
process and makes it the GPU that Portavox finds, so import it only in a process of its own.
"""

import contextlib
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import torch
from torch.utils import backend_registration

from portavox_models.accelerator import detection

aten = torch.ops.aten
COPIES = {aten.copy_.default, aten._to_copy.default}
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
FACTORIES = "empty.memory_format empty_strided _copy_from arange arange.start arange.start_step"
AUTOCAST = "conv1d conv2d linear matmul mm bmm addmm baddbmm scaled_dot_product_attention"


@dataclass
class Watch:
    """What the device did. `fault(name, args, result)` may raise, or return another result."""

    fault: object = None
    syncs: int = 0
    replays: int = 0
    shapes: set = field(default_factory=set)  # (name, shape of each operand) of all that launches a kernel
    recording: list | None = None


current = Watch()


@contextlib.contextmanager
def watch(fault=None):
    global current
    before, current = current, Watch(fault)
    try:
        yield current
    finally:
        current = before


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        with torch.inference_mode(host.is_inference()):  # a view of a weight must stay a normal tensor
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
            )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return dispatch(op, *args, **(kwargs or {}))

    def __repr__(self):
        return f"Simulated({self.host})"

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError("can't convert a tensor on the simulated device to numpy")


def dispatch(op, *args, **kwargs):
    if op is aten._copy_from.default:
        op, args = aten.copy_.default, (args[1], args[0])
    if op is aten.convolution_overrideable.default:
        op = aten.convolution.default
    with torch._C._DisableAutocast():
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            with torch.overrides.enable_reentrant_dispatch():  # inference mode hands composites over whole
                return op.decompose(*args, **kwargs)
        return compute(op, args, kwargs)


def compute(op, args, kwargs):
    to_host = kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cpu"
    enforce_rules(op, args, kwargs, to_host)
    operands = {id(on_host(tensor)): tensor for tensor in tensors((args, kwargs))}
    args, kwargs = tree_map(on_host, (args, kwargs))
    name = op.overloadpacket.__name__
    if not op.is_view:
        current.shapes.add((name, *(tuple(tensor.shape) for tensor in tensors(args))))
    result = op(*args, **kwargs)
    if current.fault:
        result = current.fault(name, args, result)
    if current.recording is not None:
        current.recording.append((op, args, kwargs, result))

    def on_device(value):
        if not isinstance(value, torch.Tensor) or to_host:
            return value
        if not (op._schema.is_mutable and id(value) in operands):
            return Simulated(value)
        tensor = operands[id(value)]
        if (tensor.shape, tensor.stride()) != (value.shape, value.stride()):  # as after transpose_
            tensor.data = Simulated(value)
        return tensor

    return tree_map(on_device, result)


def enforce_rules(op, args, kwargs, to_host):
    def any_on_host(values):
        return any(not isinstance(tensor, Simulated) and tensor.dim() for tensor in tensors(values))

    if op not in COPIES and any_on_host((args[0], args[2:]) if op in INDEXING else (args, kwargs)):
        raise RuntimeError(f"{op}: expected all tensors on the same device, found sim and cpu")
    if op in INDEXING:
        waits = any(index.dtype == torch.bool for index in tensors(args[1]))
    elif op in COPIES:
        waits = to_host or (op is aten.copy_.default and not isinstance(args[0], Simulated))
    else:
        waits = bool(NEEDS_VALUES & set(op.tags))
    current.syncs += waits
    if current.recording is not None and (waits or any_on_host(args)):
        raise torch.AcceleratorError(f"{op}: operation not permitted when stream is capturing")


def on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.host if isinstance(value, Simulated) else value


def tensors(values):
    found = []
    tree_map(lambda value: isinstance(value, torch.Tensor) and found.append(value), values)
    return found


def tree_map(function, value):
    """PyTorch's own would take most of the simulator's time."""
    if isinstance(value, tuple | list):
        return type(value)([tree_map(function, item) for item in value])
    if isinstance(value, dict):
        return {key: tree_map(function, item) for key, item in value.items()}
    return function(value)


def autocast(op, *args, **kwargs):
    def cast(value):
        narrows = isinstance(value, Simulated) and value.is_floating_point()
        return value.to(torch.get_autocast_dtype("sim")) if narrows else value

    with torch.autocast("sim", enabled=False):
        args, kwargs = tree_map(cast, (args, kwargs))
        return op(*args, **kwargs)


class Graph:
    """Replays the recorded operations on the recorded memory. As on a GPU, no Python runs again."""

    def __init__(self):
        self.operations = []

    @contextlib.contextmanager
    def record(self, **_):
        current.recording = self.operations
        try:
            yield
        finally:
            current.recording = None

    def replay(self):
        current.replays += 1
        with torch._C._DisableAutocast():
            for op, args, kwargs, result in self.operations:
                if not op.is_view:
                    for old, new in zip(tensors(result), tensors(op(*args, **kwargs)), strict=True):
                        old.copy_(new)


class DeviceModule(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def memory_reserved(self, device):
        return 0

    def empty_cache(self):
        pass


def register():
    backend_registration._setup_privateuseone_for_python_backend("sim", backend_module=DeviceModule())
    everything, library = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    for name in FACTORIES.split():
        packet, _, overload = name.partition(".")
        op = getattr(getattr(aten, packet), overload or "default")
        library.impl(name, partial(dispatch, op), "PrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for name in AUTOCAST.split():
        library.impl(name, partial(autocast, getattr(aten, name).default), "AutocastPrivateUse1")

    stream = SimpleNamespace(wait_stream=lambda other: None)
    torch.cuda.CUDAGraph, torch.cuda.graph = Graph, Graph.record
    torch.cuda.Stream = torch.cuda.current_stream = lambda: stream
    torch.cuda.stream = contextlib.nullcontext
    return everything, library


LIBRARIES = register()  # a registration lasts as long as its library object
DEVICE = torch.device("sim", 0)
GPU = detection.Device("rocm", DEVICE, "Simulated GPU", "simulated", 16 << 30, "simulator", native_bf16=True)
detection.gpus = lambda: [GPU]
