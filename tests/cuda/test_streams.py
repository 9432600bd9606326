"""Streams, devices and CUDA graphs with CuPy arrays."""

import gc
from unittest import mock

import cupy
import numpy as np
import pytest

import gpuidx
from gpuidx._backends.cuda import graph_memory, runtime
from tests import emulator
from tests.emulator import KernelFault
from tests.helpers import OPERATORS, assert_same_bits, assert_same_results, every_operator


def capture(work):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            result = work()
        finally:
            graph = stream.end_capture()
    return graph, stream, result


def capture_and_replay(gpu, name, mode="drop"):
    on_gpu = every_operator("warm-up", mode=mode)[name].map_arrays(gpu.put)
    on_gpu.run(gpuidx)
    graph, stream, result = capture(lambda: on_gpu.run(gpuidx))
    gc.collect()
    # Had the capture's scratch gone back to the pool, these would be given it.
    with stream:
        bystanders = [gpu.put(np.full(size, 7, np.uint8)) for size in (64, 512, 4400) * 4]
    for seed in "ab":
        call = every_operator(seed, mode=mode)[name]
        if name == "segment_reduce":
            call.kwargs["indices"] = np.resize(
                call.kwargs["indices"], len(on_gpu.kwargs["indices"])
            )
        buffers = [*on_gpu.args, *on_gpu.kwargs.values()]
        for buffer, values in zip(buffers, [*call.args, *call.kwargs.values()], strict=True):
            if isinstance(values, np.ndarray):
                gpu.write(buffer, values)
        graph.launch(stream)
        assert_same_results(result, gpu.get, call)
    assert all((gpu.get(array) == 7).all() for array in bystanders)


def chain_on_a_stream(gpu):
    """Each step reads the last one's result, and nothing waits in between."""
    x, step = gpu.put(np.arange(4000, dtype=np.int32)), gpu.put(np.roll(np.arange(4000), -1))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(3):
            x = gpuidx.gather(x, step, mode="drop")
        stream.synchronize()
    assert_same_bits(gpu.get(x), np.roll(np.arange(4000, dtype=np.int32), -3))


def on_the_second_device(gpu):
    if gpu.device_count < 2:
        pytest.skip("needs two GPUs")
    call = every_operator("second", mode="raise")["sorted"]
    with cupy.cuda.Device(1):
        on_gpu = call.map_arrays(gpu.put)
    result = on_gpu.run(gpuidx)
    assert (result.device.id, cupy.cuda.runtime.getDevice()) == (1, 0)
    assert_same_results(result, gpu.get, call)


@pytest.mark.parametrize("mode", ["drop", "pad"])
@pytest.mark.parametrize("name", OPERATORS)
def test_a_captured_call_replays_with_new_values(gpu, name, mode):
    capture_and_replay(gpu, name, mode)


def test_scalars_need_no_upload_and_can_be_captured(gpu):
    x = gpu.put(np.zeros(4, np.float32))

    def step():
        gpuidx.scatter(x, -1, 1.5, reduction="add", mode="drop", out=x)
        return gpuidx.gather(x, 9, mode="drop", fill_value=-1)

    step()
    gpu.wait_for_all()
    graph, stream, filled = capture(step)
    graph.launch(stream)
    graph.launch(stream)
    assert (gpu.get(x).tolist(), gpu.get(filled)) == ([0, 0, 0, 4.5], -1)


@pytest.mark.parametrize("name", [name for name in OPERATORS if "slice" not in name])
def test_raise_mode_is_refused_during_a_capture(gpu, name):
    on_gpu = every_operator("", mode="raise")[name].map_arrays(gpu.put)

    def work():
        with pytest.raises(RuntimeError, match="use mode='pad'"):
            on_gpu.run(gpuidx)

    graph, _, _ = capture(work)
    assert not getattr(graph, "work", None)


def test_a_list_is_refused_during_a_capture(gpu):
    x = gpu.put(np.zeros(4))
    with pytest.raises(RuntimeError, match=r"gather: a list .* capture"):
        capture(lambda: gpuidx.gather(x, [0, 1], mode="drop"))


def test_work_follows_the_current_stream(gpu):
    chain_on_a_stream(gpu)


def test_work_runs_on_the_arrays_device_and_leaves_the_current_one(gpu):
    on_the_second_device(gpu)


def test_an_error_leaves_the_current_device_too(emulated):
    with cupy.cuda.Device(1):
        x = emulated.put(np.zeros(2))
    with pytest.raises(IndexError):
        gpuidx.gather(x, 2)
    assert cupy.cuda.runtime.getDevice() == 0


def test_arrays_on_two_devices_are_refused(emulated):
    x, host = emulated.put(np.zeros(2)), np.zeros(1, int)
    with cupy.cuda.Device(1):
        other = emulated.put(host)
    with pytest.raises(
        TypeError, match=r"indices is a CuPy array on cuda:1, but x is .* on cuda:0"
    ):
        gpuidx.gather(x, other)
    with pytest.raises(TypeError, match="indices is a NumPy array on cpu, but x is a CuPy array"):
        gpuidx.gather(x, host)
    with pytest.raises(TypeError, match="out is a CuPy array on cuda:0, but x is a NumPy array"):
        gpuidx.gather(np.zeros(2), [0, 1], out=x)
    with pytest.raises(TypeError, match="starts must be on the host"):
        gpuidx.strided_slice(x, other, [1])


@pytest.mark.parametrize(("mode", "waits"), [("raise", 1), ("drop", 0), ("pad", 0)])
@pytest.mark.parametrize("name", [name for name in OPERATORS if "slice" not in name])
def test_only_raise_mode_waits_and_only_once(emulated, name, mode, waits):
    on_gpu = every_operator("", mode=mode)[name].map_arrays(emulated.put)
    result = on_gpu.run(gpuidx)
    assert emulated.counts.syncs == waits
    if name != "group":
        on_gpu._replace(kwargs={**on_gpu.kwargs, "out": result}).run(gpuidx)
        assert emulated.counts.syncs == 2 * waits


def test_running_out_of_memory_leaves_out_untouched_and_the_next_call_working(emulated):
    call = every_operator("")["sorted"]
    on_gpu, stale = call.map_arrays(emulated.put), np.full_like(call.args[0], 7)
    on_gpu.kwargs["out"] = emulated.put(stale)
    failures = 0
    for emulated.free_bytes in range(0, 40_000, 500):
        try:
            result = on_gpu.run(gpuidx)
            break
        except MemoryError:
            failures += 1
            assert_same_bits(emulated.get(on_gpu.kwargs["out"]), stale)
    assert failures > 10
    assert_same_results(result, emulated.get, call)


# Each of these plants a fault in the shipped code, to show that the tests above would fail.


def test_scratch_that_is_freed_under_a_graph_is_caught(emulated):
    def forget(stream, memory):
        pass

    with (
        mock.patch.object(graph_memory, "keep", forget),
        pytest.raises(KernelFault, match="no live allocation"),
    ):
        capture_and_replay(emulated, "sorted")


def test_a_wait_during_a_capture_is_caught(emulated):
    x = emulated.put(np.zeros(2))
    with (
        mock.patch.object(runtime.Queue, "is_capturing", return_value=False),
        pytest.raises(KernelFault, match="during a capture"),
    ):
        capture(lambda: gpuidx.gather(x, 0))
    with pytest.raises(KernelFault, match="host waits"):
        capture(lambda: cupy.cuda.get_current_stream().synchronize())


def test_a_launch_on_the_wrong_stream_is_caught(emulated):
    streams = iter([emulated.new_stream(non_blocking=True), emulated.stream_at(0)] * 2)
    with (
        mock.patch.object(cupy.cuda, "get_current_stream", side_effect=streams),
        pytest.raises(KernelFault, match="wrong stream"),
    ):
        chain_on_a_stream(emulated)


def test_a_launch_on_the_wrong_device_is_caught(emulated):
    careless = mock.Mock(wraps=runtime.cudart, setDevice=lambda device: None)
    runtime.hardware(1)
    with (
        mock.patch.object(runtime, "cudart", careless),
        pytest.raises(KernelFault, match="wrong device"),
    ):
        on_the_second_device(emulated)


def test_a_gpu_that_is_too_old_is_named_and_nothing_is_written():
    with emulator.device(capability=6) as gpu:
        x = gpu.put(np.zeros(2))
        with pytest.raises(RuntimeError, match=r"capability 7\.0 \(Volta\) or later.* has 6\.x"):
            gpuidx.scatter(x, 0, 1, out=x)
        assert gpu.get(x).tolist() == [0, 0]
