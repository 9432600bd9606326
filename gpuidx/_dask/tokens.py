"""Names for NumPy operands. Dask runs only one of two tasks that have the same name."""

import uuid

import numpy as np
from dask.tokenize import tokenize

from gpuidx._dask import tasks
from gpuidx._rules.types import HostArray


def token_of(array: HostArray) -> str:
    """Give text that differs for any two arrays whose bits, shapes or dtypes do.

    Dask's own token does not. It reads a 0-d array as a Python value, so that all NaNs are one. It
    also ignores the order of the axes in memory and the fields of a dtype, and joins strings.
    """
    if array.dtype.hasobject:
        return uuid.uuid4().hex
    compact = array if array.flags.c_contiguous else tasks.copy(array)
    return tokenize(np.ndarray(array.nbytes, np.uint8, compact), array.shape, repr(array.dtype))
