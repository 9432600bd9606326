"""What runs one part of a call, and which of the two does."""

import importlib.util
import sys
import warnings
from functools import cache
from typing import Protocol

from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.folds import Folder
from gpuidx._backends.cpu.jobs import Job
from gpuidx._backends.cpu.vectorised import engine as vectorised
from gpuidx._rules.types import HostArray


class Engine(Protocol):
    """Under "raise" a bad index is an `OutOfRangeError`, maybe after some of the writing.

    Folds leave NaN in its one quiet form. `threads` is the most that a method may use.
    """

    def gather(self, job: Job, fill: HostArray) -> None: ...

    def overwrite(self, job: Job, threads: int) -> None: ...

    def can_fold_into(self, states: HostArray) -> bool:
        """It can always fold into a new array."""

    def fold(self, job: Job, folder: Folder, threads: int) -> None:
        """The job's places are states, and its values are items."""

    def fold_segments(
        self,
        states: HostArray,
        segments: HostArray,
        x: HostArray,
        rows: HostArray,
        weights: HostArray | None,
        folder: Folder,
    ) -> None:
        """Fold `x[rows[p]] * weights[p]` into `states[segments[p]]`. Segments ascend, both lists
        are valid int64, and the weights are lifted.
        """

    def lift(self, folder: Folder, items: HostArray, states: HostArray) -> None: ...

    def lower(self, folder: Folder, states: HostArray, items: HostArray) -> None:
        """It may change `states`."""


def engine_for(items: int, indices: HostArray, *operands: HostArray) -> Engine:
    now = settings.current
    is_loaded = "gpuidx._backends.cpu.compiled.engine" in sys.modules
    if not now.numba or items < (now.use_numba_items if is_loaded else now.load_numba_items):
        return vectorised
    dtype = operands[0].dtype
    is_plain = dtype.isnative and indices.dtype.isnative and not dtype.hasobject
    if is_plain and all(operand.dtype == dtype for operand in operands):
        return _compiled() or vectorised
    return vectorised


@cache
def _compiled() -> Engine | None:
    if not importlib.util.find_spec("numba"):
        return None
    try:
        from gpuidx._backends.cpu.compiled import engine
    except ImportError as error:
        # Numba refuses to load beside a NumPy that is newer than itself.
        warnings.warn(f"gpuidx goes on without Numba, which failed: {error}", stacklevel=2)
        return None
    return engine
