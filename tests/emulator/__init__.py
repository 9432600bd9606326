"""A GPU made of host code, on which the shipped kernels and the shipped Python run unchanged.

    with device() as gpu:
        result = gpuidx.gather(gpu.put(x), gpu.put(indices))
        gpu.get(result)
        gpu.counts.launches

docs/testing.md says what it checks and what it cannot see.
"""

from contextlib import contextmanager

from tests.emulator.native import KernelFault

__all__ = ["KernelFault", "device"]


@contextmanager
def device(**properties):
    """Stand in for CUDA. `properties` are those of `Gpu`."""
    # The mock driver imports this package during the import of CuPy, which gpuidx may have begun.
    from tests.emulator import stand_ins
    from tests.emulator.gpu import Gpu

    gpu = Gpu(**properties)
    with stand_ins.installed(gpu):
        yield gpu
