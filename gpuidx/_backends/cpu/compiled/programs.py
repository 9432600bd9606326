"""From an index map to the tables that `walk` takes, with holes for the arrays' addresses."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuidx._backends import OutOfRangeError, index_maps
from gpuidx._backends.cpu import threads
from gpuidx._backends.cpu.compiled import arithmetic, rows
from gpuidx._backends.cpu.compiled.walk import EXTENT, LIST_LENGTH, TARGET, walk
from gpuidx._backends.cpu.folds import Folder
from gpuidx._backends.index_maps import Axes, Axis
from gpuidx._rules.types import DType, HostArray, Shape

_SHORT_AXIS, _LONG_AXIS = 16, 32
_BYTE = np.dtype(np.uint8)


class Action(NamedTuple):
    """What happens to each of an item's `parts`: target = step(target, lift(source))."""

    target: DType
    source: DType
    parts: int = 1
    step: Callable[..., Any] = arithmetic.replace
    lift: Callable[..., Any] = arithmetic.unchanged


def moving(item_size: int) -> Action:
    return Action(_BYTE, _BYTE, item_size)


def folding(folder: Folder) -> Action:
    state, item, parts = folder.state, folder.number, 1
    if state.kind == "c":
        state = item = np.dtype(f"f{state.itemsize // 2}")
        parts = 2
    elif state == item and state.kind == "i" and folder.operation in ("add", "mul"):
        # One loop serves both signs.
        state = item = np.dtype(f"u{state.itemsize}")
    step = arithmetic.STEPS["f" if state.kind == "f" else "i"][folder.operation]
    return Action(state, item, parts, step, arithmetic.LIFTS.get(folder.item, arithmetic.unchanged))


class Component(NamedTuple):
    strides: Shape  # of its indices, on the axes of the loop
    dtype: DType
    shifts: int  # TARGET or SOURCE
    size: int
    wrap: int  # what is added to a negative index
    step: int


class Program(NamedTuple):
    nest: HostArray
    components: HostArray
    rows: int  # the address of the loop over rows,
    width: int  # and their width in its units
    row_bytes: int
    elements: int  # the address of a loop that needs no lists, or 0
    is_cold: bool  # whether the places are single numbers, and unlikely to be in the cache

    def run(
        self,
        addresses: list[int],
        is_strict: bool = False,
        fill: HostArray | None = None,
        owners: int = 1,
    ) -> None:
        """`addresses` are those of the target, the source, the weights or 0, and each component."""
        starts = np.array([0, 0, *addresses])
        filling = (0, 0) if fill is None else (fill.ctypes.data, fill.itemsize)

        def share(owner: int) -> None:
            if not walk(*self, starts, is_strict, *filling, owner, owners):
                raise OutOfRangeError

        threads.each(share, range(owners), owners)


def program(
    shape: Shape,
    target: Shape,
    source: Shape,
    weights: Shape | None,
    components: list[Component],
    action: Action,
    is_cold: bool = False,
) -> Program:
    """`target`, `source` and `weights` are strides on the axes of the loop."""
    strides = target, source, weights or (0,) * len(shape), *(c.strides for c in components)
    row_strides = (action.target.itemsize, action.source.itemsize, *[0] * (len(strides) - 2))
    axes = _streaming(index_maps.merged(index_maps.axes_of(shape, *strides)))
    axes, width = index_maps.merged([*axes, Axis(action.parts, row_strides)]), 1
    if axes and axes[-1].strides == row_strides:
        width = axes.pop().extent
    table = [(rows.resolver(c.dtype), c.shifts, c.size, c.wrap, c.step) for c in components]
    nest, row_bytes = _nest(axes or [Axis(1, row_strides)]), width * action.target.itemsize
    state, item, _, step, lift = action
    if action == moving(action.parts) and width not in (1, 2, 4, 8):
        row_loop = rows.byte_mover()
    else:
        if action == moving(action.parts):
            state = item = np.dtype(f"u{width}")
            width = 1
        row_loop = rows.stepper(step, state, lift, item, weights is not None)
    element_loop = 0
    if width == 1 and len(components) == 1 and nest[-1, EXTENT] >= _LONG_AXIS:
        dtype, shifts_target = components[0].dtype, components[0].shifts == TARGET
        # Rarer indices are not worth a loop for each fold.
        if dtype in (np.int32, np.int64):
            element_loop = rows.element_stepper(step, state, lift, item, dtype, shifts_target)
    entries = np.array(table, np.int64).reshape(-1, 5)
    return Program(nest, entries, row_loop, width, row_bytes, element_loop, is_cold and width == 1)


def _nest(axes: Axes) -> HostArray:
    """The last axis holds the slots, unless it is short and a longer one can take its turn."""
    *outer, slots = axes
    inner = []
    is_short = outer and slots.extent < min(_SHORT_AXIS, outer[-1].extent)
    if is_short and not (_is_list(slots) and _is_list(outer[-1])):
        inner, slots = [slots], outer.pop()
    table = [[extent, 0, *strides] for extent, strides in (*outer, *inner, slots)]
    strip_steps = [LIST_LENGTH * stride for stride in (1, *slots.strides)]
    table.insert(len(outer), [-(-slots.extent // LIST_LENGTH), *strip_steps])
    return np.array(table, np.int64)


def _is_list(axis: Axis) -> bool:
    """Whether two entries along the axis may have one target."""
    return not axis.strides[0]


def _streaming(axes: Axes) -> Axes:
    """Follow whichever side the loop walks whole, but keep the order of a place's updates."""
    for side in 0, 1:
        if all(axis.strides[side] for axis in axes):
            lists = filter(_is_list, axes)
            return [next(lists) if _is_list(a) else a for a in index_maps.densest_last(axes, side)]
    return axes
