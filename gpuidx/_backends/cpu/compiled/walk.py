"""The loop that goes through an index map, and lists the addresses of its rows in order."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from gpuidx._backends.cpu.compiled import caching
from gpuidx._backends.cpu.compiled.intrinsics import call, copy_bytes, prefetch

# The columns of a nest: how far each address moves on each axis. Those of the indices follow.
EXTENT, SLOT, TARGET, SOURCE, WEIGHT, FIRST_INDEX = range(6)

# The columns of the table of index components. `SHIFTS` is TARGET or SOURCE.
RESOLVER, SHIFTS, SIZE, WRAP, STEP = range(5)

# Enough addresses to hide the calls, and few enough that the streams of indices and of values
# both keep flowing.
LIST_LENGTH = 256

_OWNED_BYTES_LOG2 = 8  # several cache lines, so that threads seldom share one
_GOLDEN_RATIO = 0x9E37_79B9


def _walk(
    nest: Any,
    components: Any,
    rows: int,
    width: int,
    row_bytes: int,
    elements: int,
    is_cold: bool,
    starts: Any,
    is_strict: bool,
    fill: int,
    fill_size: int,
    owner: int,
    owners: int,
) -> bool:
    """The last axis of `nest` is the slots', which the others step along in strips.

    `elements`, if it is not 0, is tried on each strip before lists are made for `rows`. Cold places
    are all prefetched first, since a processor keeps far more prefetches than loads in flight.
    An ignored slot stops a strict walk, which then gives False. Otherwise its target is filled if
    there is a `fill`. Of `owners` walks side by side, each takes the targets that it owns.
    """
    slots, last_list = nest[-1], WEIGHT if starts[WEIGHT] else SOURCE
    lists = np.empty((WEIGHT + 1, 2 * LIST_LENGTH), np.int64)
    targets, sources, weights = (
        _address(lists, TARGET),
        _address(lists, SOURCE),
        _address(lists, WEIGHT),
    )
    at, position, held = starts.copy(), np.zeros(len(nest), np.int64), 0
    is_direct = elements != 0 and owners == 1
    while True:
        count = min(LIST_LENGTH, slots[EXTENT] - at[SLOT])
        done = _without_lists(elements, is_cold, count, at, slots, components) if is_direct else 0
        if not (count := count - done):
            if _advance(nest, position, at):
                continue
            return True
        for column in range(TARGET, last_list + 1):
            listed, stride = lists[column, held:], slots[column]
            first = at[column] + done * stride
            for s in range(count):
                listed[s] = first + s * stride
        is_any_bad = 0
        for c in range(len(components)):
            component, column = components[c], FIRST_INDEX + c
            addresses = _address(lists, component[SHIFTS]) + 8 * held
            size, wrap, step = component[SIZE], component[WRAP], component[STEP]
            first = at[column] + done * slots[column]
            arguments = addresses, count, first, slots[column], size, wrap, step
            is_any_bad |= call(component[RESOLVER], arguments)
        if is_any_bad and is_strict:
            return False
        if is_any_bad and fill:
            for s in range(held, held + count):
                if lists[SOURCE, s] < 0:
                    _fill_row(lists[TARGET, s], row_bytes, fill, fill_size)
        if is_any_bad or owners > 1:
            count = _keep(lists[TARGET, held:], lists[SOURCE, held:], count, owner, owners)
        held += count
        is_done = not _advance(nest, position, at)
        if held >= LIST_LENGTH or is_done or is_direct:
            for s in range(held if is_cold else 0):
                prefetch(lists[components[0, SHIFTS], s])
            call(rows, (targets, sources, weights, held, width))
            held = 0
        if is_done:
            return True


@register_jitable(inline="always")
def _without_lists(
    elements: int, is_cold: bool, count: int, at: Any, slots: Any, components: Any
) -> int:
    sides = at[TARGET], slots[TARGET], at[SOURCE], slots[SOURCE]
    indices = at[FIRST_INDEX], slots[FIRST_INDEX], components[0, SIZE], components[0, STEP]
    return call(elements, (count, *sides, *indices, np.int64(is_cold)))


@register_jitable
def _address(lists: Any, column: int) -> Any:
    return np.int64(lists.ctypes.data) + column * lists.strides[0]


@register_jitable(forceinline=True)
def _advance(nest: Any, position: Any, at: Any) -> bool:
    for axis in range(len(nest) - 2, -1, -1):
        position[axis] += 1
        carries = position[axis] == nest[axis, EXTENT]
        steps = 1 - position[axis] if carries else 1
        for column in range(SLOT, len(at)):
            at[column] += steps * nest[axis, column]
        if not carries:
            return True
        position[axis] = 0
    return False


@register_jitable
def _keep(targets: Any, sources: Any, count: int, owner: int, owners: int) -> int:
    """Drop the slots that are ignored or another's. Owners are hashed, to spread hot places."""
    kept = np.uint64(0)
    for s in range(count):
        target, source = targets[s], sources[s]
        targets[kept], sources[kept] = target, source
        hashed = (target >> _OWNED_BYTES_LOG2) * _GOLDEN_RATIO & 0xFFFF_FFFF
        kept += np.uint64(((target | source) >= 0) & (hashed * owners >> 32 == owner))
    return np.int64(kept)  # type: ignore[return-value]


@register_jitable
def _fill_row(row: int, size: int, fill: int, fill_size: int) -> None:
    copy_bytes(row, fill, fill_size)
    done = fill_size
    while done < size:
        copy_bytes(row + done, row, min(done, size - done))
        done *= 2


walk = caching.for_python(
    _walk, "b1(i8[:, ::1], i8[:, ::1], i8, i8, i8, i8, b1, i8[::1], b1, i8, i8, i8, i8)"
)
