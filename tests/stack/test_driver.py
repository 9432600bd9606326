"""Plants each fault that a real driver would catch, to see that the mock does."""

import cupy
import numpy as np
import pytest
import torch
from cupy.cuda import runtime

import gpuidx
from gpuidx._backends.cuda import runtime as our_runtime
from tests.real_gpu import IS_MOCK

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not IS_MOCK, reason="tests the mock driver")]


def test_a_launch_on_a_stream_of_another_device_fails(monkeypatch):
    x = cupy.arange(3)
    with cupy.cuda.Device(1):
        foreign = cupy.cuda.Stream()
    monkeypatch.setattr(our_runtime.cuda, "get_current_stream", lambda device: foreign)
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="InvalidResourceHandle"):
        gpuidx.gather(x, 0, mode="drop")


def test_a_kernel_that_reads_another_devices_memory_fails():
    with cupy.cuda.Device(1):
        foreign = cupy.asarray(np.arange(3))
    memory = cupy.cuda.UnownedMemory(foreign.data.ptr, foreign.nbytes, foreign, device_id=0)
    mislabelled = cupy.ndarray(3, foreign.dtype, cupy.cuda.MemoryPointer(memory, 0))
    with pytest.raises(runtime.CUDARuntimeError, match="IllegalAddress"):
        gpuidx.gather(mislabelled, 0, mode="drop").get()


def test_work_on_the_wrong_stream_gives_a_stale_value():
    x, out = torch.tensor([7]).cuda(), torch.tensor(0).cuda()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        gpuidx.gather(x, 0, mode="drop", out=out)
    assert (out + 0).item() == 0
    torch.cuda.current_stream().wait_stream(side)
    assert (out + 0).item() == 7


@pytest.mark.parametrize(
    "fault",
    [
        lambda stream, x: stream.synchronize(),
        lambda stream, x: runtime.deviceSynchronize(),
        lambda stream, x: runtime.malloc(256),
        lambda stream, x: runtime.memcpyAsync(
            np.empty(1).ctypes.data, x.data.ptr, 8, runtime.memcpyDeviceToHost, stream.ptr
        ),
        lambda stream, x: runtime.memsetAsync(x.data.ptr, 0, 8, 0),
    ],
    ids=["stream wait", "device wait", "allocation", "pageable copy", "null stream"],
)
def test_what_no_graph_can_hold_ends_a_capture(fault):
    x, stream = cupy.empty(1), cupy.cuda.Stream()
    stream.begin_capture(runtime.streamCaptureModeGlobal)
    with pytest.raises(runtime.CUDARuntimeError, match="StreamCapture"):
        fault(stream, x)
    with pytest.raises(runtime.CUDARuntimeError, match="StreamCaptureInvalidated"):
        stream.end_capture()


def test_a_call_that_the_mock_does_not_know_fails_and_is_named(capfd):
    with pytest.raises(runtime.CUDARuntimeError, match="NotSupported"):
        runtime.mallocManaged(256)
    assert "cudaMallocManaged is not known" in capfd.readouterr().err


def test_torchs_own_checks_for_cuda_run():
    x, index = torch.ones(2, dtype=torch.bool), torch.tensor([0, 0])
    x.scatter_reduce(0, index, x, "prod")
    with pytest.raises(RuntimeError, match="not implemented for 'Bool'"):
        x.cuda().scatter_reduce(0, index.cuda(), x.cuda(), "prod")
