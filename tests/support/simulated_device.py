"""A simulated GPU: the CPU's arithmetic under a GPU's rules.

It refuses CPU tensors mixed into its operations, counts launches, copies, host syncs and shapes, has its
own autocast, and takes injected faults. An asynchronous copy holds garbage until it is waited for. A graph
computes nothing while captured, and replays the recorded operators on the recorded memory. Streams come
from a pool of 32, and destroying a graph frees the workspace that all graphs of its stream use.
Importing this registers the device for the whole
process and makes it the GPU that Portavox finds, so import it only in a process of its own.
"""

import contextlib
import itertools
import threading
import weakref
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.utils import backend_registration

from portavox_models.accelerator import detection

aten = torch.ops.aten
COPIES = {aten.copy_.default, aten._to_copy.default}
INDEXING = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
NO_KERNEL = {aten.empty, aten.empty_strided, aten.empty_like, aten.new_empty, aten._unsafe_view}
FACTORIES = "empty.memory_format empty_strided _copy_from arange arange.start arange.start_step"
AUTOCAST = "conv1d conv2d linear matmul mm bmm addmm baddbmm scaled_dot_product_attention"


@dataclass
class Watch:
    """Records what the device did. `fault(name, args, result)` may raise, or return another result."""

    fault: object = None
    syncs: int = 0  # times that the host waited for the device, for whatever reason
    blocking_copies: int = 0  # to or from the device
    uploads: int = 0
    downloads: int = 0
    launches: int = 0  # of single operators, outside graphs
    replays: list = field(default_factory=list)  # each graph that was replayed
    shapes: set = field(
        default_factory=set
    )  # (name, operand shapes) of each operation that launches a kernel
    recording: "Graph | None" = None
    replaying: "Graph | None" = None


current = Watch()
ALLOCATED = weakref.WeakValueDictionary()  # Memory, by address


@contextlib.contextmanager
def watch(fault=None):
    global current
    before, current = current, Watch(fault)
    try:
        yield current
    finally:
        current = before


class Memory:
    """Stands for one allocation, which lives while the program holds a tensor in it. Graphs do not count."""

    @classmethod
    def of(cls, host):
        return ALLOCATED.setdefault(address(host), cls())


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        with torch.inference_mode(host.is_inference()):  # a view of a weight must stay a normal tensor
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=DEVICE
            )
        tensor.host, tensor.memory = host, Memory.of(host)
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
            with torch.overrides.enable_reentrant_dispatch():  # inference mode does not decompose operators
                return op.decompose(*args, **kwargs)
        return compute(op, args, kwargs)


def compute(op, args, kwargs):
    to_host = kwargs.get("device") is not None and torch.device(kwargs["device"]).type == "cpu"
    transfer = Transfer.of(op, args, kwargs, to_host)
    enforce_rules(op, args, kwargs, transfer)
    operands = {id(on_host(tensor)): tensor for tensor in tensors((args, kwargs))}
    args, kwargs = tree_map(on_host, (args, kwargs))
    if current.recording:
        result = current.recording.add(op, args, kwargs)
    else:
        current.launches += launches(op)
        result = execute(op, args, kwargs)
    if transfer and not transfer.blocks:
        transfer.delay(result)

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


def execute(op, args, kwargs):
    name = op.overloadpacket.__name__
    if not op.is_view:
        current.shapes.add((name, *(tuple(tensor.shape) for tensor in tensors(args))))
    result = op(*args, **kwargs)
    return current.fault(name, args, result) if current.fault else result


def launches(op):
    return not op.is_view and op.overloadpacket not in NO_KERNEL


def enforce_rules(op, args, kwargs, transfer):
    def any_on_host(values):
        return any(not isinstance(tensor, Simulated) and tensor.dim() for tensor in tensors(values))

    if op not in COPIES and any_on_host((args[0], args[2:]) if op in INDEXING else (args, kwargs)):
        raise RuntimeError(f"{op}: expected all tensors on the same device, found sim and cpu")
    if op in INDEXING:
        waits = any(index.dtype == torch.bool for index in tensors(args[1]))
    elif transfer:
        waits = transfer.blocks
        current.blocking_copies += waits
        current.uploads += transfer.upward
        current.downloads += not transfer.upward
    else:
        waits = bool(NEEDS_VALUES & set(op.tags))
    current.syncs += waits
    if current.recording and (waits or transfer or any_on_host(args)):
        raise torch.AcceleratorError(f"{op}: operation not permitted when stream is capturing")


def address(host):
    return host.untyped_storage()._cdata


def spoil(host):
    with torch.inference_mode():
        host.fill_(torch.nan if host.is_floating_point() else 99)


def on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.host if isinstance(value, Simulated) else value


def tensors(values):
    if isinstance(values, torch.Tensor):
        return [values]
    found = []
    for value in (
        values.values() if type(values) is dict else values if isinstance(values, tuple | list) else ()
    ):
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif value and isinstance(value, tuple | list | dict):
            found += tensors(value)
    return found


def tree_map(function, value):
    """Apply a function to the leaves of nested containers. PyTorch's own would take most of the run time."""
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


@dataclass
class Transfer:
    """A copy between host and device. It blocks unless it is asked not to and the host's side is pinned."""

    upward: bool
    blocks: bool

    @classmethod
    def of(cls, op, args, kwargs, to_host):
        if op is aten._to_copy.default and to_host:
            return cls(False, not kwargs.get("non_blocking"))  # PyTorch pins the result
        if op is aten.copy_.default and isinstance(args[0], Simulated) != isinstance(args[1], Simulated):
            upward = isinstance(args[0], Simulated)
            pinned = hasattr(args[upward].untyped_storage(), "pinned")
            return cls(upward, not (pinned and any(args[2:])))
        return None

    def delay(self, target):
        stream = Stream.current()
        if stream is not MAIN or not self.upward:  # the main stream orders uploads before later work
            stream.pending.append((target, target.clone(), self.upward))
            spoil(target)


class Event:
    def __init__(self, pending):
        self.pending = pending

    def deliver(self, to_host):
        with torch.inference_mode():
            for target, values, upward in self.pending:
                if upward or to_host:
                    target.copy_(values)

    def synchronize(self):
        current.syncs += 1
        self.deliver(to_host=True)


class Stream:
    chosen = threading.local()

    def __init__(self):
        self.pending = []
        self.workspace = object()  # stands for cuBLAS's

    @staticmethod
    def from_pool(device=None, priority=0):
        return next(STREAM_POOLS[priority])

    @classmethod
    def current(cls, device=None):
        return getattr(cls.chosen, "stream", MAIN)

    @contextlib.contextmanager
    def use(self):
        before, self.chosen.stream = self.current(), self
        try:
            yield
        finally:
            self.chosen.stream = before

    def record_event(self):
        event, self.pending = Event(self.pending), []
        return event

    def wait_event(self, event):
        event.deliver(to_host=False)

    def wait_stream(self, other):
        pass


MAIN = Stream()
STREAM_POOLS = {priority: itertools.cycle([Stream() for _ in range(32)]) for priority in (0, -1)}


class Pool:
    """Stands for a memory pool. Graphs that share one may overwrite each other's allocations."""

    def __init__(self):
        self.graphs = weakref.WeakSet()


class Graph:
    """Replays the recorded operations on the recorded memory. As on a GPU, no Python runs again."""

    def __init__(self):
        self.operations, self.own, self.borrowed, self.overwritten = [], {}, {}, []
        self.stream = None
        self.replay_count = 0

    def __del__(self):
        if self.stream:
            self.stream.workspace = object()

    @property
    def names(self):
        return [op.overloadpacket.__name__ for op, *_ in self.operations]

    @contextlib.contextmanager
    def record(self, pool=None, stream=None, **_):
        self.stream = stream or Stream.from_pool()
        self.workspace = self.stream.workspace
        self.pool, current.recording = pool or Pool(), self
        self.pool.graphs.add(self)
        try:
            yield
        finally:
            current.recording = None
            with torch.inference_mode():
                for tensor, values in reversed(self.overwritten):
                    tensor.copy_(values)
            self.overwritten.clear()
            self.own = {key: host for key, host in self.own.items() if key in ALLOCATED}
            self.spoil()

    def add(self, op, args, kwargs):
        for tensor in tensors((args, kwargs)):
            if address(tensor) not in self.own and address(tensor) in ALLOCATED:
                self.borrowed[address(tensor)] = weakref.ref(Memory.of(tensor))
        if op._schema.is_mutable:
            self.overwritten += [(tensor, tensor.clone()) for tensor in tensors(kwargs) or args[:1]]
        result = execute(op, args, kwargs)
        self.own |= {address(new): new for new in tensors(result) if address(new) not in self.borrowed}
        if launches(op):
            self.operations.append((op, args, kwargs, tensors(result)))
        return result

    def spoil(self):
        for host in self.own.values():
            spoil(host)

    def replay(self):
        current.replays.append(self)
        self.replay_count += 1
        has_workspace = self.workspace is self.stream.workspace
        if not has_workspace or not all(memory() for memory in self.borrowed.values()):
            raise torch.AcceleratorError("HIP error: an illegal memory access was encountered")
        for graph in self.pool.graphs:
            graph.spoil()
        current.replaying = self
        try:
            self.execute_all()
        finally:
            current.replaying = None

    def execute_all(self):
        with torch._C._DisableAutocast():
            for op, args, kwargs, results in self.operations:
                for old, new in zip(results, tensors(execute(op, args, kwargs)), strict=True):
                    if old is not new:
                        old.copy_(new)


class DeviceModule(backend_registration._DummyBackendModule):
    Stream, current_stream, stream = staticmethod(Stream.from_pool), Stream.current, staticmethod(Stream.use)
    device = contextlib.nullcontext

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]

    def memory_reserved(self, device):
        return 0

    def empty_cache(self):
        pass


def empty(*args, pin_memory=False, plain=torch.empty, **kwargs):
    """Replace `torch.empty`, to track pinned memory. PyTorch has no hook for that in Python."""
    tensor = plain(*args, **kwargs)
    if pin_memory:
        spoil(tensor)
        tensor.untyped_storage().pinned = True
    return tensor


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

    torch.cuda.CUDAGraph, torch.cuda.graph, torch.cuda.graph_pool_handle = Graph, Graph.record, Pool
    torch.cuda.Stream = Stream.from_pool
    torch.cuda.current_stream, torch.cuda.stream = Stream.current, Stream.use
    torch.empty = empty
    torch.cuda.current_device, torch._C._cuda_endAllocateToPool = lambda: 0, lambda device, pool: None
    return everything, library


LIBRARIES = register()  # a registration lasts as long as its library object
DEVICE = torch.device("sim", 0)
GPU = detection.Device("rocm", DEVICE, "Simulated GPU", "simulated", 16 << 30, "simulator", native_bf16=True)
detection.gpus = lambda: [GPU]
