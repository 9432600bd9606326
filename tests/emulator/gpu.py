"""Emulated devices: their memory, the work queued on them, and what it all adds up to."""

import ctypes
import itertools
import threading
import weakref
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import cupy
import numpy as np

from tests.emulator import native
from tests.emulator.native import KernelFault
from tests.emulator.streams import Stream


class Counts(dict):
    """Figures by key or by attribute. Subtract an earlier reading for those of one call."""

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __sub__(self, earlier):
        return Counts({name: count - earlier[name] for name, count in self.items()})


@dataclass
class Allocation:
    device_id: int
    size: int
    # For each stream, when it last wrote and last used the memory.
    written: Counter = field(default_factory=Counter)
    used: Counter = field(default_factory=Counter)


class _Owner:
    """Memory is freed when the last array over it lets go of this."""


class _ThreadState(threading.local):
    def __init__(self):
        self.device_id = 0
        self.streams = defaultdict(list)


class Gpu:
    """By default, two devices with the properties of an H100."""

    def __init__(self, device_count=2, multiprocessors=132, shared_bytes=227 * 1024, capability=9):
        self.device_count, self.capability = device_count, capability
        self.multiprocessors, self.shared_bytes = multiprocessors, shared_bytes
        self.free_bytes = float("inf")
        self.kernels = []  # the name of each that has run
        self.traffic = []  # and what was counted of it
        self.thread = _ThreadState()
        self.host_seen = Counter()
        names = ("launches", "syncs", "allocations", "bytes_allocated", *native.TRAFFIC)
        self._counts = Counter(dict.fromkeys(names, 0))
        self._allocations = {}
        self._null_streams = [Stream(self, 0, d, False) for d in range(device_count)]
        self._streams = {}
        self._handles = itertools.count(0x1000, 0x10)
        self._lock = threading.RLock()

    # For tests. These wait for every device, and count towards nothing.

    @property
    def counts(self):
        return Counts(self._counts)

    def put(self, array):
        array = np.asarray(array)
        with self._lock:
            counted = self._counts.copy()
            result = cupy.empty(array.shape, array.dtype)
            self._counts = counted
        self.write(result, array)
        return result

    def write(self, target, array):
        """Give a C-contiguous device array new values."""
        assert target.flags.c_contiguous
        array = np.asarray(array, order="C")
        assert (array.shape, array.dtype) == (target.shape, target.dtype)
        self.wait_for_all()
        if array.nbytes:
            self._copy_in(target.data.ptr, array.ctypes.data, array.nbytes)

    def get(self, array):
        assert isinstance(array, cupy.ndarray), f"{type(array)} is not on the GPU"
        return self.read(array.data.ptr, array.shape, array.strides, array.dtype)

    def read(self, address, shape, strides, dtype):
        self.wait_for_all()
        if 0 in shape or not dtype.itemsize:
            return np.empty(shape, dtype)
        flags = native.library().written_flags(address)
        if flags and not _bytes_at(flags, shape, strides, dtype).all():
            raise KernelFault("uninitialised memory is read back")
        return _bytes_at(address, shape, strides, dtype).copy().view(dtype).reshape(shape)

    def wait_for_all(self):
        with self._lock:
            for stream in self._all_streams():
                self.host_seen |= stream.seen

    # For the stand-ins.

    def new_stream(self, non_blocking=False):
        stream = Stream(self, next(self._handles), self.thread.device_id, not non_blocking)
        with self._lock:
            self._streams[stream.ptr] = stream
        return stream

    def current_stream(self, device_id=-1):
        device_id = self.thread.device_id if device_id == -1 else device_id
        entered = self.thread.streams[device_id]
        return entered[-1] if entered else self._null_streams[device_id]

    def stream_at(self, ptr):
        return self._streams[ptr] if ptr else self._null_streams[self.thread.device_id]

    def allocate(self, size, stream):
        """Give an address and its owner. As from a pool, the stream may still be using it."""
        with self._lock:
            if size > self.free_bytes:
                raise cupy.cuda.memory.OutOfMemoryError(size, 0)
            self._counts.update(allocations=1, bytes_allocated=size)
            address, owner = native.library().allocate(size), _Owner()
            pending = Counter({stream: stream.seen[stream]})
            self._allocations[address] = Allocation(stream.device_id, size, pending, pending.copy())
            self.free_bytes -= size
            weakref.finalize(owner, self._free, address).atexit = False
        return address, owner

    def allocate_for_cupy(self, size):
        with self._lock:
            if any(s.graph and s.graph.forbids_allocation for s in self._streams.values()):
                raise KernelFault("CuPy allocates during a capture that forbids cudaMalloc")
        address, owner = self.allocate(size, self.current_stream()) if size else (0, None)
        memory = cupy.cuda.UnownedMemory(address, size, owner, device_id=self.thread.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def device_of(self, address):
        return self._allocations[native.library().owner(address, 0)].device_id

    def launch(self, stream, name, kernel, args, grid, block, shared_bytes):
        def work():
            traffic, uses = native.launch(name, kernel, args, grid, block, shared_bytes)
            self._counts.update(traffic, launches=1)
            self.kernels.append(name)
            self.traffic.append(traffic)
            return uses

        self.enqueue(stream, work)

    def memset(self, stream, address, value, size):
        def work():
            owner = _owner(address, size)
            ctypes.memset(address, value, size)
            native.library().mark_written(address, size)
            return {owner: True}

        self.enqueue(stream, work)

    def upload(self, stream, address, host_address, size):
        self._forbid_capture(stream)
        self.enqueue(stream, lambda: {self._copy_in(address, host_address, size): True})

    def download(self, stream, host_address, address, size):
        def work():
            owner = _owner(address, size)
            flags = native.library().written_flags(address)
            if flags and 0 in ctypes.string_at(flags, size):
                raise KernelFault("uninitialised memory is copied to the host")
            ctypes.memmove(host_address, address, size)
            return {owner: False}

        self._forbid_capture(stream)
        self.enqueue(stream, work)

    def copy(self, stream, target, source, size):
        self.enqueue(
            stream, lambda: {_owner(source, size): False, self._copy_in(target, source, size): True}
        )

    def enqueue(self, stream, work):
        """`work` runs, and says of each allocation that it used whether it wrote to it."""
        if stream.device_id != self.thread.device_id:
            raise KernelFault("wrong device: the stream belongs to another than the current one")
        if stream.graph:
            stream.graph.work.append(work)
            return
        with self._lock:
            for other in self._all_streams():
                if _block_each_other(stream, other):
                    stream.seen |= other.seen
            stream.seen |= self.host_seen
            stream.seen[stream] += 1
            for address, writes in work().items():
                self._check_use(self._allocations[address], stream, writes)

    def wait_for(self, stream):
        with self._lock:
            self._counts["syncs"] += 1
            self.host_seen |= stream.seen

    def _all_streams(self):
        return [*self._null_streams, *self._streams.values()]

    def _check_use(self, allocation, stream, writes):
        if allocation.device_id != stream.device_id:
            raise KernelFault("wrong device: the memory belongs to another than the current one")
        if not (allocation.used if writes else allocation.written) <= stream.seen:
            raise KernelFault("wrong stream: another may still be using this memory")
        allocation.used[stream] = stream.seen[stream]
        if writes:
            allocation.written[stream] = stream.seen[stream]

    def _copy_in(self, address, host_address, size):
        owner = _owner(address, size)
        ctypes.memmove(address, host_address, size)
        native.library().mark_written(address, size)
        return owner

    def _forbid_capture(self, stream):
        if stream.graph:
            raise KernelFault("pageable host memory is copied during a capture")

    def _free(self, address):
        with self._lock:
            self.free_bytes += self._allocations.pop(address).size
            native.library().free(address)


def _owner(address, size):
    if owner := native.library().owner(address, size):
        return owner
    raise KernelFault(f"out-of-bounds copy of {size} bytes at {address:#x}")


def _block_each_other(first, second):
    """CUDA orders the null stream with each stream that was not created as non-blocking."""
    return first.device_id == second.device_id and (
        (first.blocks_with_null and not second.ptr) or (second.blocks_with_null and not first.ptr)
    )


def _bytes_at(address, shape, strides, dtype):
    first = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(address))
    return np.lib.stride_tricks.as_strided(first, (*shape, dtype.itemsize), (*strides, 1))
