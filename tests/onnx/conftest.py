from contextlib import nullcontext

import pytest

from tests import emulator
from tests.real_gpu import GPUS


@pytest.fixture(params=["cpu", *GPUS])
def place(request):
    with emulator.device() if request.param == "emulated" else nullcontext():
        yield "CPU" if request.param == "cpu" else "CUDA"
