"""Streams, events and graphs, with the part of CuPy's interface that the project uses.

Work runs as soon as it is queued. Each stream keeps a vector clock of the work that is certain to
come before its next, and by those `Gpu` tells work that only ran in the right order by luck.
"""

import time
from collections import Counter

from tests.emulator.native import KernelFault

CAPTURE_RELAXED = 2


class Stream:
    def __init__(self, gpu, ptr, device_id, blocks_with_null):
        self._gpu = gpu
        self.ptr, self.device_id, self.blocks_with_null = ptr, device_id, blocks_with_null
        self.seen = Counter()
        self.graph = None  # the one being captured

    def __enter__(self):
        self._gpu.thread.streams[self.device_id].append(self)
        return self

    def __exit__(self, *error):
        self._gpu.thread.streams[self.device_id].pop()

    def synchronize(self):
        if self.graph:
            raise KernelFault("the host waits for a stream that is being captured")
        self._gpu.wait_for(self)

    def record(self, event=None):
        event = event or Event(self._gpu)
        event.record(self)
        return event

    def wait_event(self, event):
        self.seen |= event.seen

    def is_capturing(self):
        return self.graph is not None

    def begin_capture(self, mode=CAPTURE_RELAXED):
        assert self.ptr, "the null stream cannot be captured"
        self.graph = Graph(self._gpu, forbids_allocation=mode != CAPTURE_RELAXED)

    def end_capture(self):
        graph, self.graph = self.graph, None
        return graph


class Event:
    def __init__(self, gpu):
        self._gpu = gpu
        self.seen = Counter()

    def record(self, stream=None):
        self.seen = (stream or self._gpu.current_stream()).seen.copy()
        self.time = time.perf_counter()

    def synchronize(self):
        self._gpu.wait_for(self)


class Graph:
    def __init__(self, gpu, forbids_allocation):
        self._gpu = gpu
        self.forbids_allocation = forbids_allocation
        self.work = []
        self.memory = []

    def launch(self, stream=None):
        for work in self.work:
            self._gpu.enqueue(stream or self._gpu.current_stream(), work)
