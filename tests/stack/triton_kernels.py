"""Runs Inductor's kernels in Triton's interpreter, on their stream and over the device's bytes."""

from functools import partial

import numpy as np
import torch
from torch.utils._pytree import tree_map

from tests.stack import driver
from tests.stack.torch_kernels import on_host, place_of


def install(interpreter):
    interpret = interpreter.GridExecutor.__call__

    def compute(executor, places):
        args, kwargs = on_host(places)
        with np.errstate(all="ignore"):
            interpret(executor, *args, **kwargs)

    def launch(executor, *args, **kwargs):
        work = partial(compute, executor, tree_map(place_of, (args, kwargs)))
        driver.run_on(torch.cuda.current_stream().cuda_stream, work)

    interpreter.GridExecutor.__call__ = launch
