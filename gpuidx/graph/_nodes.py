"""A program's values and operators, and the shapes that each operator gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuidx import _shapes
from gpuidx._shapes import Indexing
from gpuidx._types import REDUCTIONS, DType, HostArray, Shape
from gpuidx.graph import _cuts

GATHERS = ("gather", "gather_elements", "gather_nd", "take_along_axis")
SCATTERS = ("scatter", "scatter_elements", "scatter_nd")
WRITES = (*SCATTERS, "replace_slice")
VIEWS = ("strided_slice", "reshape")


@dataclass(frozen=True, eq=False)
class Value:
    shape: Shape  # which may hold named sizes
    dtype: DType
    constant: HostArray | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Node:
    """One operator of a program. Only `op` is public.

    Slices have `cuts`. A reshape only adds and removes extents of 1: its `axes` give the axis of
    the operand behind each of the result, or None.
    """

    op: str
    operands: tuple[Any, ...]  # each a Value, or None for one that is left out
    options: dict[str, Any]
    results: tuple[Value, ...]
    in_place: bool = False

    @property
    def can_fail(self) -> bool:
        """Whether values, and not only shapes, can make it raise."""
        return self.options.get("mode") == "raise"

    @property
    def plain_options(self) -> dict[str, Any]:
        """The options as the eager call spells them, but for slices and `fill_value`."""
        names = ("axis", "batch_dims", "axes", "size", "mode")
        options = {name: self.options[name] for name in names if name in self.options}
        fold, include_self = self.options.get("writing", (self.options.get("fold"), None))
        if fold:
            options["reduction"] = REDUCTIONS[REDUCTIONS.index(fold.reduction)]
        if fold and include_self is not None:
            options["include_self"] = include_self
        return options


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, Value]
    nodes: Sequence[Node]
    outputs: Sequence[Value]

    @property
    def constants(self) -> list[Value]:
        used = (value for node in self.nodes for value in node.operands if value)
        return list(dict.fromkeys(value for value in used if value.constant is not None))


def node_of(op: str, operands: Sequence[Value | None], dtype: DType, **options: Any) -> Node:
    shapes = result_shapes(op, [value and value.shape for value in operands], options)
    return Node(op, tuple(operands), options, tuple(Value(shape, dtype) for shape in shapes))


def indexing_of(op: str, shapes: Sequence[Any], options: dict[str, Any]) -> Indexing:
    if op == "group":
        return _shapes.along_axis((options["size"],), shapes[0], 0, 0)
    x, indices, *_ = shapes
    if op == "take_along_axis":
        return _shapes.broadcast_elements(x, indices, options["axis"])
    if op.endswith("_elements"):
        return _shapes.elements(x, indices, options["axis"])
    if op.endswith("_nd"):
        return _shapes.tuples(x, indices, options["batch_dims"])
    return _shapes.along_axis(x, indices, options["axis"], options["batch_dims"])


def result_shapes(op: str, shapes: Sequence[Any], options: dict[str, Any]) -> list[Shape]:
    """Apply the eager calls' own rules: to named sizes when compiling, and to numbers at a call."""
    x = shapes[0]
    if op in GATHERS:
        return [indexing_of(op, shapes, options).shape]
    if op in SCATTERS:
        indexing = indexing_of(op, shapes, options)
        _shapes.check_index_count(indexing, shapes[1])
        _shapes.check_broadcast(shapes[2], indexing.shape)
        return [x]
    if op == "strided_slice":
        return [_cuts.shape_after(x, options["cuts"])]
    if op == "replace_slice":
        _shapes.check_broadcast(shapes[1], _cuts.shape_after(x, options["cuts"]))
        return [x]
    if op == "reshape":
        return [_reshaped(x, options["axes"])]
    if op == "group":
        _shapes.check_group_size(options["size"])
        _shapes.check_index_count(indexing_of(op, shapes, options), x)
        return [(math.prod(x),), (options["size"] + 1,)]
    return [_shapes.segments(*shapes)]


def _reshaped(shape: Shape, axes: Sequence[int | None]) -> Shape:
    for axis, extent in enumerate(shape):
        if axis not in axes and type(extent) is int and extent != 1:
            raise ValueError(f"axis {axis} must have an extent of 1; the shape is {shape}")
    result = tuple(1 if axis is None else shape[axis] for axis in axes)
    _shapes.check_rank("the result", result)
    return result
