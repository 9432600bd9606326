"""The `Engine` that binds arrays to the compiled loops."""

from typing import NamedTuple

import numpy as np

from gpuidx._backend import OutOfRangeError
from gpuidx._cpu import settings
from gpuidx._cpu import threads as threading
from gpuidx._cpu.compiled import arithmetic, rows
from gpuidx._cpu.compiled.nests import Nest, nest_of
from gpuidx._cpu.compiled.walk import SOURCE, TARGET, walk
from gpuidx._cpu.folds import Folder
from gpuidx._cpu.indices import components
from gpuidx._cpu.jobs import Job
from gpuidx._cpu.vectorised import engine as vectorised
from gpuidx._plan import strides_along
from gpuidx._types import HostArray, Mode, Shape

# Each thread of a scatter reads every index, which narrower rows do not repay.
_SHARED_ROW_BYTES = 32


class _Operand(NamedTuple):
    address: int
    strides: Shape  # on the axes of the loop


class _Component(NamedTuple):
    operand: _Operand
    entry: tuple[int, ...]  # for walk's table


class _Map(NamedTuple):
    shape: Shape
    target: _Operand
    source: _Operand
    components: list[_Component]
    weights: _Operand | None = None
    is_strict: bool = False

    def nest(self, sizes: Shape, parts: int, is_scatter: bool) -> Nest:
        strides = tuple([operand.strides for operand in self._operands()])
        return nest_of(self.shape, strides, sizes, parts, is_scatter)

    def run(
        self, nest: Nest, loop: int, width: int, filling: Shape = (0, 0, 0), owners: int = 1
    ) -> None:
        starts = np.array([0, 0, *[operand.address for operand in self._operands()]])
        table = np.array([c.entry for c in self.components], np.int64).reshape(-1, 5)

        def share(owner: int) -> None:
            if not walk(
                nest.table, starts, table, loop, width, self.is_strict, *filling, owner, owners
            ):
                raise OutOfRangeError

        threading.each(share, range(owners), owners)

    def _operands(self) -> list[_Operand]:
        weights = self.weights or _Operand(0, (0,) * len(self.shape))
        return [self.target, self.source, weights, *[c.operand for c in self.components]]


def gather(job: Job, fill: HostArray) -> None:
    index_map = _map_of(job, SOURCE)
    nest = index_map.nest((1, 1), fill.itemsize, is_scatter=False)
    index_map.run(nest, *_mover(nest.width), (fill.ctypes.data, fill.itemsize, nest.width))


def overwrite(job: Job, threads: int) -> None:
    index_map = _map_of(job, TARGET)
    nest = index_map.nest((1, 1), job.places.itemsize, is_scatter=True)
    index_map.run(nest, *_mover(nest.width), owners=_owners(job, nest.width, threads))


def can_fold_into(states: HostArray) -> bool:
    return states.dtype.isnative


def fold(job: Job, folder: Folder, threads: int) -> None:
    _fold(_map_of(job, TARGET), folder, job, threads)


def fold_segments(
    states: HostArray,
    segments: HostArray,
    x: HostArray,
    rows: HostArray,
    weights: HostArray | None,
    folder: Folder,
) -> None:
    def by_position(array: HostArray) -> _Operand:
        return _Operand(array.ctypes.data, array.strides + (0,) * (x.ndim - array.ndim))

    def by_place(array: HostArray) -> _Operand:
        return _Operand(array.ctypes.data, (0, *array.strides[1:]))

    indexed = [
        _component(by_position(places), places, shifts, array, 0, "pad")
        for places, shifts, array in ((segments, TARGET, states), (rows, SOURCE, x))
    ]
    scales = None if weights is None else by_position(weights)
    _fold(_Map((len(rows), *x.shape[1:]), by_place(states), by_place(x), indexed, scales), folder)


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


def _map_of(job: Job, shifts: int) -> _Map:
    """The indices shift the TARGET of a scatter, and the SOURCE of a gather."""
    indexing, x = job.indexing, job.places
    places = _Operand(x.ctypes.data, strides_along(indexing.x_axes, x.shape, x.strides))
    values, strides = _Operand(job.values.ctypes.data, job.values.strides), job.index_strides
    indexed = [
        _component(_Operand(indices.ctypes.data, strides), indices, shifts, x, axis, job.mode)
        for indices, axis in zip(components(indexing, job.indices), indexing.indexed, strict=True)
    ]
    target, source = (places, values) if shifts == TARGET else (values, places)
    return _Map(indexing.shape, target, source, indexed, is_strict=job.mode == "raise")


def _component(
    operand: _Operand, indices: HostArray, shifts: int, x: HostArray, axis: int, mode: Mode
) -> _Component:
    size, wrap = x.shape[axis], 0 if mode == "pad" else x.shape[axis]
    return _Component(operand, (rows.resolver(indices.dtype), shifts, size, wrap, x.strides[axis]))


def _mover(size: int) -> tuple[int, int]:
    """Give the loop for rows of so many bytes, and their width in its own units."""
    if size not in (1, 2, 4, 8):
        return rows.byte_mover(), size
    word = np.dtype(f"u{size}")
    return rows.stepper(arithmetic.replace, word, arithmetic.unchanged, word, False), 1


def _owners(job: Job, row_bytes: int, threads: int) -> int:
    misses_cache = job.places.nbytes > 8 * settings.current.part_bytes
    return threads if row_bytes >= _SHARED_ROW_BYTES or misses_cache else 1


def _fold(index_map: _Map, folder: Folder, job: Job | None = None, threads: int = 1) -> None:
    state, item, parts = folder.state, folder.number, 1
    if state.kind == "c":
        state = item = np.dtype(f"f{state.itemsize // 2}")
        parts = 2
    elif state == item and state.kind == "i" and folder.operation in ("add", "mul"):
        # One loop serves both signs.
        state = item = np.dtype(f"u{state.itemsize}")
    step = arithmetic.STEPS["f" if state.kind == "f" else "i"][folder.operation]
    lifting = arithmetic.LIFTS.get(folder.item, arithmetic.unchanged)
    loop = rows.stepper(step, state, lifting, item, index_map.weights is not None)
    nest = index_map.nest((state.itemsize, item.itemsize), parts, is_scatter=True)
    owners = _owners(job, nest.width * state.itemsize, threads) if job else 1
    index_map.run(nest, loop, nest.width, owners=owners)


def _convert(conversion: object, source: HostArray, target: HostArray) -> None:
    operands = (_Operand(array.ctypes.data, array.strides) for array in (target, source))
    index_map = _Map(target.shape, next(operands), next(operands), [])
    nest = index_map.nest((target.itemsize, source.itemsize), 1, is_scatter=False)
    loop = rows.stepper(arithmetic.replace, target.dtype, conversion, source.dtype, False)
    index_map.run(nest, loop, nest.width)
