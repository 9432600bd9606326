"""The `Engine` that binds arrays to the compiled loops."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.compiled import arithmetic, programs
from gpuidx._backends.cpu.compiled.programs import Action, Component, Program
from gpuidx._backends.cpu.compiled.walk import SOURCE, TARGET
from gpuidx._backends.cpu.folds import Folder
from gpuidx._backends.cpu.jobs import Job
from gpuidx._backends.cpu.vectorised import engine as vectorised
from gpuidx._backends.index_maps import strides_along
from gpuidx._rules.modes import ParsedMode
from gpuidx._rules.shapes import Indexing
from gpuidx._rules.types import DType, HostArray, Shape

# Each thread of a scatter reads every index, which narrower rows do not repay.
_SHARED_ROW_BYTES = 32

_cached = lru_cache(maxsize=1024)


def gather(job: Job, fill: HostArray) -> None:
    program, addresses = _bound(job, SOURCE, None)
    program.run(addresses, job.mode.raises, fill)


def overwrite(job: Job, threads: int) -> None:
    fold(job, None, threads)


def can_fold_into(states: HostArray) -> bool:
    return states.dtype.isnative


def fold(job: Job, folder: Folder | None, threads: int) -> None:
    program, addresses = _bound(job, TARGET, folder)
    misses_cache = job.places.nbytes > 4 * settings.current.part_bytes
    owners = threads if program.row_bytes >= _SHARED_ROW_BYTES or misses_cache else 1
    program.run(addresses, job.mode.raises, owners=owners)


def fold_segments(
    states: HostArray,
    segments: HostArray,
    x: HostArray,
    rows: HostArray,
    weights: HostArray | None,
    folder: Folder,
) -> None:
    def by_position(array: HostArray) -> Shape:
        return array.strides + (0,) * (x.ndim - array.ndim)

    program = programs.program(
        (len(rows), *x.shape[1:]),
        (0, *states.strides[1:]),
        (0, *x.strides[1:]),
        None if weights is None else by_position(weights),
        [
            Component(by_position(places), places.dtype, shifts, len(array), 0, array.strides[0])
            for places, shifts, array in ((segments, TARGET, states), (rows, SOURCE, x))
        ],
        programs.folding(folder),
    )
    program.run([0 if a is None else a.ctypes.data for a in (states, x, weights, segments, rows)])


def lift(folder: Folder, items: HostArray, states: HostArray) -> None:
    if folder.item in arithmetic.LOWERINGS:
        _convert(arithmetic.LIFTS[folder.item], items.view(folder.number), states)
    else:
        vectorised.lift(folder, items, states)


def lower(folder: Folder, states: HostArray, items: HostArray) -> None:
    if folder.item in arithmetic.LOWERINGS:
        _convert(arithmetic.LOWERINGS[folder.item], states, items.view(folder.number))
    else:
        vectorised.lower(folder, states, items)


def _bound(job: Job, shifts: int, folder: Folder | None) -> tuple[Program, list[int]]:
    """The indices shift the TARGET of a scatter, and the SOURCE of a gather."""
    indexing, indices, x, values, mode = job
    is_cold = x.nbytes > settings.current.part_bytes and bool(indexing.indexed)
    program = _index_program(
        indexing, indices.shape, indices.strides, indices.dtype, x.strides, values.strides,
        x.itemsize, mode, shifts, folder, is_cold,
    )  # fmt: skip
    sides = [x.ctypes.data, values.ctypes.data][:: 1 if shifts == TARGET else -1]
    first, step = indices.ctypes.data, indices.strides[-1] if indexing.tupled else 0
    return program, [*sides, 0, *[first + c * step for c in range(len(indexing.indexed))]]


@_cached
def _index_program(
    indexing: Indexing,
    index_shape: Shape,
    index_strides: Shape,
    index_dtype: DType,
    x_strides: Shape,
    value_strides: Shape,
    item_size: int,
    mode: ParsedMode,
    shifts: int,
    folder: Folder | None,
    is_cold: bool,
) -> Program:
    varying = strides_along(indexing.index_axes, index_shape, index_strides)
    components = [
        Component(varying, index_dtype, shifts, size, size * mode.counts_from_end, x_strides[axis])
        for axis, size in zip(indexing.indexed, indexing.sizes, strict=True)
    ]
    own = strides_along(indexing.x_axes, indexing.x_shape, x_strides)
    target, source = (own, value_strides) if shifts == TARGET else (value_strides, own)
    action = programs.folding(folder) if folder else programs.moving(item_size)
    return programs.program(indexing.shape, target, source, None, components, action, is_cold)


def _convert(conversion: Callable[..., Any], source: HostArray, target: HostArray) -> None:
    action = Action(target.dtype, source.dtype, lift=conversion)
    program = _plain_program(target.shape, target.strides, source.strides, action)
    program.run([target.ctypes.data, source.ctypes.data, 0])


@_cached
def _plain_program(shape: Shape, target: Shape, source: Shape, action: Action) -> Program:
    return programs.program(shape, target, source, None, [], action)
