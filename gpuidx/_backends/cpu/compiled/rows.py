"""The loops that are handed lists of addresses, and the one that reads indices into such a list.

Each is compiled when it is first asked for, and is given as the address of a C function.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpuidx._backends.cpu.compiled import caching
from gpuidx._backends.cpu.compiled.intrinsics import choose, copy_bytes, load, prefetch, store
from gpuidx._rules.types import DType

# The address of an ignored index. It stays negative whatever is added to it.
IGNORED = -(2**62)

_CACHE_LINE = 64
_LINES_AHEAD = 128
_ELEMENTS_AHEAD = 256  # the processor's own prefetching stops at the end of each page


@cache
def resolver(dtype: DType) -> int:
    kind, size, is_signed = dtype.type, dtype.itemsize, dtype.kind == "i"

    def resolve(
        addresses: int, count: int, first: int, stride: int, extent: int, wrap: int, step: int
    ) -> int:
        """Add each index's place to its address, and say whether any is ignored."""
        is_any_bad = False
        if stride == size:
            for s in range(count):
                index = np.int64(load(kind, first, s))
                is_any_bad |= _shift(addresses, s, index, extent, wrap * is_signed, step)
        else:
            for s in range(count):
                index = np.int64(load(kind, first + s * stride, 0))
                is_any_bad |= _shift(addresses, s, index, extent, wrap * is_signed, step)
        return is_any_bad

    return caching.for_loops(resolve, dtype.name)


@register_jitable
def _shift(addresses: int, s: int, index: Any, extent: int, wrap: int, step: int) -> Any:
    place = index + (index >> 63 & wrap)
    is_bad = np.uint64(place) >= np.uint64(extent)
    store(np.int64, addresses, s, choose(is_bad, IGNORED, _entry(addresses, s) + place * step))
    return is_bad


@cache
def byte_mover() -> int:
    def move_bytes(targets: int, sources: int, weights: int, count: int, width: int) -> int:
        ahead = _rows_ahead(width)
        for s in range(-ahead, count):
            if s + ahead < count:
                _prefetch_row(_entry(targets, s + ahead), width)
                _prefetch_row(_entry(sources, s + ahead), width)
            if s >= 0:
                copy_bytes(_entry(targets, s), _entry(sources, s), width)
        return 0

    return caching.for_loops(move_bytes)


@cache
def stepper(
    step: Callable[..., Any], state: DType, lift: Callable[..., Any], item: DType, weighted: bool
) -> int:
    """target = step(target, lift(source) * weight), along rows of `width` contiguous numbers."""
    state_kind, item_kind = state.type, item.type
    state_size, item_size = state.itemsize, item.itemsize
    scale = _weighted if weighted else _unweighted

    def step_rows(targets: int, sources: int, weights: int, count: int, width: int) -> int:
        if width == 1:
            for s in range(count):
                target = _entry(targets, s)
                term = lift(load(item_kind, _entry(sources, s), 0))
                term = scale(term, _weight(state_kind, weights, s, weighted))
                store(state_kind, target, 0, step(load(state_kind, target, 0), term))
            return 0
        ahead = _rows_ahead(width * state_size)
        for s in range(-ahead, count):
            if s + ahead < count:
                if s < 0 or _entry(targets, s + ahead) != _entry(targets, s + ahead - 1):
                    _prefetch_row(_entry(targets, s + ahead), width * state_size)
                _prefetch_row(_entry(sources, s + ahead), width * item_size)
            if s >= 0:
                target, source = _entry(targets, s), _entry(sources, s)
                weight = _weight(state_kind, weights, s, weighted)
                for j in range(width):
                    term = scale(lift(load(item_kind, source, j)), weight)
                    store(state_kind, target, j, step(load(state_kind, target, j), term))
        return 0

    return caching.for_loops(step_rows, step.__name__, state, lift.__name__, item, weighted)


@cache
def element_stepper(
    step: Callable[..., Any],
    state: DType,
    lift: Callable[..., Any],
    item: DType,
    index: DType,
    shifts_target: bool,
) -> int:
    """`resolver` and `stepper` in one, for single numbers, where lists cost as much as the work.

    It says how many slots it did. It stops at a negative or bad index, and ahead of a NaN, which
    takes the test for one out of the chain of a hot place.
    """
    state_kind, item_kind, index_kind = state.type, item.type, index.type

    def step_elements(
        count: int,
        target: int,
        target_stride: int,
        source: int,
        source_stride: int,
        indices: int,
        index_stride: int,
        extent: int,
        place_stride: int,
        is_cold: int,
    ) -> int:
        if is_cold:
            first, stride = (target, target_stride) if shifts_target else (source, source_stride)
            for s in range(count):
                place = np.int64(load(index_kind, indices + s * index_stride, 0))
                prefetch(first + s * stride + place * place_stride)
        for s in range(count):
            prefetch(indices + (s + _ELEMENTS_AHEAD) * index_stride)
            if shifts_target:
                prefetch(source + (s + _ELEMENTS_AHEAD) * source_stride)
            place = np.int64(load(index_kind, indices + s * index_stride, 0))
            if np.uint64(place) >= np.uint64(extent):
                return s
            to = target + s * target_stride + place * place_stride * shifts_target
            origin = source + s * source_stride + place * place_stride * (not shifts_target)
            result = step(load(state_kind, to, 0), lift(load(item_kind, origin, 0)))
            if result != result:
                return s
            store(state_kind, to, 0, result)
        return count

    variant = step.__name__, state, lift.__name__, item, index, shifts_target
    return caching.for_loops(step_elements, *variant)


@register_jitable
def _entry(addresses: int, s: int) -> Any:
    return load(np.int64, addresses, s)


@register_jitable
def _weight(kind: Any, weights: int, s: int, weighted: bool) -> Any:
    return load(kind, _entry(weights, s), 0) if weighted else kind(1)


@register_jitable
def _weighted(term: Any, weight: Any) -> Any:
    return term * weight


@register_jitable
def _unweighted(term: Any, weight: Any) -> Any:
    return term


@register_jitable
def _rows_ahead(row_bytes: int) -> int:
    return max(1, _LINES_AHEAD // (row_bytes // _CACHE_LINE + 2))


@register_jitable
def _prefetch_row(address: int, size: int) -> None:
    """The processor follows the rest of a long row by itself."""
    line, end = address & -_CACHE_LINE, address + min(size, _LINES_AHEAD * _CACHE_LINE // 4)
    while line < end:
        prefetch(line)
        line += _CACHE_LINE
