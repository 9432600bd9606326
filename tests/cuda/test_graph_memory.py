"""Memory that a call takes during a CuPy capture is kept while it is needed, and no longer."""

import gc
import threading

import cupy
import numpy as np
import pytest

import gpuidx
from tests.cuda.test_streams import capture

pytestmark = pytest.mark.gpu

SIZE = 5000


@pytest.fixture
def pool():
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


@pytest.fixture
def add():
    """A call that takes both a result and scratch. Its operands are in another pool."""
    x, indices = cupy.zeros(SIZE, np.float32), cupy.asarray(np.arange(2 * SIZE) % SIZE)
    gpuidx.scatter(x, indices, 1.5, reduction="add", mode="drop").get()
    return lambda: gpuidx.scatter(x, indices, 1.5, reduction="add", mode="drop")


def let_go_of_dropped_graphs(earlier_threads):
    gc.collect()
    cupy.cuda.runtime.deviceSynchronize()
    for thread in set(threading.enumerate()) - earlier_threads:
        thread.join(30)


def take_all_that_is_free(pool, stream):
    with stream:
        return [cupy.full(512, 7, np.uint8) for _ in range(pool.free_bytes() // 512 + 1)]


def test_a_replay_after_its_result_is_dropped_writes_over_nothing(add, pool):
    graph, stream, result = capture(add)
    del result
    gc.collect()
    bystanders = take_all_that_is_free(pool, stream)
    graph.launch(stream)
    stream.synchronize()
    assert all((array.get() == 7).all() for array in bystanders)


def test_a_result_outlives_its_graph_and_then_all_is_free(add, pool):
    earlier_threads = set(threading.enumerate())
    graph, stream, result = capture(add)
    graph.launch(stream)
    with_scratch = pool.used_bytes()
    del graph
    let_go_of_dropped_graphs(earlier_threads)
    assert with_scratch > pool.used_bytes() == result.data.mem.size
    take_all_that_is_free(pool, stream)
    stream.synchronize()
    assert (result.get() == 3).all()
    del result
    assert pool.used_bytes() == 0


def test_scratch_from_cudas_own_pool_is_freed_within_each_replay():
    x, indices = cupy.zeros(SIZE, np.float32), cupy.asarray(np.arange(2 * SIZE) % SIZE)

    def add_in_place():
        return gpuidx.scatter(x, indices, 1.5, reduction="add", mode="drop", out=x)

    add_in_place().get()
    with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
        graph, stream, _ = capture(add_in_place)
    for _ in range(2):
        graph.launch(stream)
    stream.synchronize()
    assert (x.get() == 9).all()
