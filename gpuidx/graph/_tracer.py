"""Records the calls that a function makes on traced arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuidx import _options, _scalars, _shapes
from gpuidx._call import Call, fill_of, require_integers, with_dtype
from gpuidx._cpu.blocks import copy
from gpuidx._deferral import Deferring
from gpuidx._dispatch import library_of, register
from gpuidx._dtypes import check_weight_dtype, dtype_of, fold_of, name_of, native, standing_in
from gpuidx._libraries import CPU
from gpuidx._scatter import writing_of
from gpuidx._segments import Groups
from gpuidx._types import MODES, REDUCTIONS, DType, HostArray
from gpuidx.graph import _cuts, _keys
from gpuidx.graph._nodes import Node, Value, node_of
from gpuidx.graph._sizes import Extent, Size
from gpuidx.graph._traced import Traced, TracedSize

Arguments = dict[str, Any]


class Tracer:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.is_open = True
        self._constants: dict[int, Value] = {}

    def shown(self, extent: Extent) -> Any:
        return TracedSize(extent, self) if isinstance(extent, Size) else extent

    def extent(self, name: str, given: Any) -> Extent:
        if not isinstance(given, TracedSize):
            return _known(name, given)
        self._check_own(given)
        return given.size

    def value_of(self, traced: Traced) -> Value:
        self._check_own(traced)
        if traced.base is not None and traced.base.value is not traced.base_value:
            raise ValueError(
                "a slice is used after an assignment to the array that it was taken from, which "
                "NumPy's view would have shown; slice again, or take a `.copy()` before"
            )
        return traced.value

    def array(self, name: str, given: Any, convert: Callable[[], HostArray] | None = None) -> Value:
        """`convert` makes an array of a scalar or a list, where those will do."""
        if isinstance(given, Traced):
            return self.value_of(given)
        if isinstance(given, TracedSize):
            raise TypeError(f"{name} is the named size {given}, which can only bound a slice")
        library = library_of(given)
        if convert and (library is None or isinstance(given, np.generic)):
            return _constant(name, convert())
        if library is None:
            raise TypeError(f"{name} must be an array, not {type(given).__name__}")
        if isinstance(library, Deferring) or library.device(name, given) != CPU:
            raise TypeError(
                f"{name} is a constant, so it must be in host memory; or make it an input"
            )
        host: Any = library.view(name, given, library.open(CPU))
        if standing_in(host.dtype):
            host = host.view(dtype_of(name_of(host.dtype)))
        # One array used twice is one constant, unless the function changed it in between.
        known = self._constants.get(id(given))
        if not (known and _is_same(known.constant, host)):
            known = self._constants[id(given)] = _constant(name, host)
        return known

    def subscript(self, x: Traced, subscript: Any) -> Traced:
        value = self.value_of(x)
        key = _keys.parse(subscript, x.ndim, self.extent, _known)
        part = self._add(
            "reshape", [self._add("strided_slice", [value], cuts=key.cuts)], axes=key.axes
        )
        return Traced(self, part, (x if x.base is None else x.base) if key.is_view else None)

    def assign(self, x: Traced, subscript: Any, updates: Any) -> None:
        value = self._writable("the array that is assigned to", x)
        key = _keys.parse(subscript, x.ndim, self.extent, _known)
        values = self._updates(updates, value.dtype)
        # Line the updates' axes up with those of x. They end where the subscript's result does.
        first = len(values.shape) - len(key.axes)
        own = {axis: first + a for a, axis in enumerate(key.axes) if first + a >= 0}
        lined_up = self._add("reshape", [values], axes=tuple(map(own.get, range(x.ndim))))
        x.value = self._add("replace_slice", [value, lined_up], cuts=key.cuts)

    def record(self, op: str, given: Arguments) -> Any:
        if op == "group":
            return self._group(given)
        x = self.array("x", given["x"])
        if "slice" in op:
            result = self._slice(op, x, given)
        elif op == "segment_reduce":
            result = self._segments(x, given)
        else:
            result = self._indexing(op, x, given)
        if (out := given.get("out")) is None:
            return Traced(self, result)
        stale = self._writable("out", out)
        if (stale.shape, stale.dtype) != (result.shape, result.dtype):
            raise ValueError(f"out must be {result.dtype} of shape {result.shape}; it is {out}")
        out.value = result
        return out

    def _indexing(self, op: str, x: Value, given: Arguments) -> Value:
        operands = [x, self._integers("indices", given["indices"])]
        if op == "take":
            axis = _shapes.only_axis(x.shape) if given["axis"] is None else given["axis"]
            op, given = "gather", {"axis": axis, "batch_dims": 0}
        options: Arguments = {n: _known(n, given[n]) for n in ("axis", "batch_dims") if n in given}
        if op.startswith("scatter"):
            options["writing"] = writing_of(x.dtype, given["reduction"], given["include_self"])
            operands.append(self._updates(given["updates"], x.dtype))
        else:
            options["fill"] = fill_of(given.get("fill_value", 0), x.dtype)
        return self._add(op, operands, **options, mode=_mode(given))

    def _slice(self, op: str, x: Value, given: Arguments) -> Value:
        starts, stops = (self._bounds(name, given[name]) for name in ("starts", "stops"))
        steps, axes = (
            None if given[name] is None else _whole_numbers(name, self._bounds(name, given[name]))
            for name in ("steps", "axes")
        )
        region: Any = _shapes.region(x.shape, starts, stops, steps, axes)[:-1]
        cuts = tuple(_cuts.span(part.start, part.stop, part.step) for part in region)
        updates = [self._updates(given["updates"], x.dtype)] if op == "replace_slice" else []
        return self._add(op, [x, *updates], cuts=cuts)

    def _group(self, given: Arguments) -> Groups[Traced]:
        indices, size = (
            self._integers("indices", given["indices"]),
            self.extent("size", given["size"]),
        )
        node = node_of("group", [indices], np.dtype(np.int64), size=size, mode=_mode(given))
        self.nodes.append(node)
        return Groups(*(Traced(self, value) for value in node.results))

    def _segments(self, x: Value, given: Arguments) -> Value:
        offsets, indices, weights = self._integers("offsets", given["offsets"]), None, None
        if given["indices"] is not None:
            indices = self._integers("indices", given["indices"])
        _options.choice("reduction", given["reduction"], REDUCTIONS)
        fold, fill = fold_of(x.dtype, given["reduction"]), fill_of(given["fill_value"], x.dtype)
        if given["weights"] is not None:
            weights = self._values("weights", given["weights"], x.dtype)
            check_weight_dtype(x.dtype, weights.dtype, fold)
        operands = [x, offsets, indices, weights]
        return self._add("segment_reduce", operands, fold=fold, fill=fill, mode=_mode(given))

    def _add(self, op: str, operands: Sequence[Any], **options: Any) -> Value:
        self.nodes.append(node := node_of(op, operands, operands[0].dtype, **options))
        return node.results[0]

    def _integers(self, name: str, given: Any) -> Value:
        value: Any = self.array(name, given, lambda: _scalars.integers(name, given))
        require_integers(name, value)
        return value

    def _values(self, name: str, given: Any, dtype: DType) -> Value:
        return self.array(name, given, lambda: _scalars.values(name, given, dtype))

    def _updates(self, given: Any, dtype: DType) -> Value:
        value: Any = self._values("updates", given, dtype)
        with_dtype("updates", value, dtype)
        return value

    def _bounds(self, name: str, given: Any) -> tuple[Extent, ...]:
        if isinstance(given, Traced | TracedSize):
            raise TypeError(f"{name} must be a list of whole numbers and sizes, not {given}")
        if not isinstance(given, list | tuple):
            return _options.bounds(name, given)
        return tuple(b if b is None else self.extent(f"each entry of {name}", b) for b in given)

    def _writable(self, name: str, given: Any) -> Value:
        if not isinstance(given, Traced) or given.is_input:
            raise TypeError(
                f"{name} must be a value that the function made, not an input or a constant; "
                "return a new array, and pass `out=` to the program"
            )
        if given.base is not None:
            raise TypeError(f"{name} is a view of another array; assign to a slice of that one")
        return self.value_of(given)

    def _check_own(self, traced: Traced | TracedSize) -> None:
        if traced.tracer is not self or not self.is_open:
            raise ValueError(f"{traced} is used outside the function that was being compiled")


def _known(name: str, given: Any) -> int:
    """Whatever is traced raises its own error here."""
    return _options.integer(name, int(given) if isinstance(given, Traced | TracedSize) else given)


def _whole_numbers(name: str, extents: tuple[Extent, ...]) -> tuple[Extent, ...]:
    if any(isinstance(extent, Size) for extent in extents):
        raise TypeError(f"{name} must hold whole numbers, not named sizes; got {list(extents)}")
    return extents


def _mode(given: Arguments) -> str:
    _options.choice("mode", mode := given.get("mode", "raise"), MODES)
    return MODES[MODES.index(mode)]


def _constant(name: str, array: HostArray) -> Value:
    _shapes.check_rank(name, array.shape)
    frozen = np.empty(array.shape, native(array.dtype))
    copy(array, frozen)
    return Value(frozen.shape, frozen.dtype, frozen)


def _is_same(frozen: Any, array: HostArray) -> bool:
    return (frozen.shape, frozen.dtype) == (
        array.shape,
        array.dtype,
    ) and frozen.tobytes() == array.tobytes()


def _record(function: Callable[..., Any], given: Arguments) -> Any:
    listed = (
        each
        for value in given.values()
        for each in (value if isinstance(value, list | tuple) else [value])
    )
    tracer = next(each.tracer for each in listed if isinstance(each, Traced | TracedSize))
    with Call(function.__name__):
        return tracer.record(function.__name__, given)


register(Traced, Deferring(_record))
register(TracedSize, Deferring(_record))
