"""One node, with its sizes known, as a function of a back end's views.

It takes the back end, the view to write or None for a new one, and the operands. Whatever depends
on shapes alone has been checked and worked out, which is what a compiled call saves.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from gpuidx._backend import Backend, OutOfRangeError
from gpuidx._call import with_dtype
from gpuidx._cpu import shortcuts
from gpuidx._errors import bad_index, bad_segments
from gpuidx._layout import without_repeats
from gpuidx._types import HostArray, Shape
from gpuidx.graph import _cuts
from gpuidx.graph._nodes import GATHERS, SCATTERS, Node, indexing_of

Step = Callable[..., Sequence[Any]]

_INT64 = np.dtype(np.int64)


def step_of(node: Node, shapes: Sequence[Any], results: Sequence[Shape], is_output: bool) -> Step:
    if node.op in GATHERS:
        return _gather(node, shapes)
    if node.op in SCATTERS:
        return _scatter(node, shapes)
    if node.op == "replace_slice":
        return _replace_slice(node, shapes[0])
    if node.op == "group":
        return _group(node, shapes, *results)
    if node.op == "segment_reduce":
        return _segment_reduce(node, *results)
    return _view(node, shapes[0], results[0], is_output)


def _gather(node: Node, shapes: Sequence[Any]) -> Step:
    indexing, mode = indexing_of(node.op, shapes, node.options), node.options["mode"]
    fill, axis = node.options["fill"], node.options.get("axis")
    is_take = node.op == "gather" and not node.options["batch_dims"] and fill is None

    def run(backend: Backend[Any], out: Any, x: Any, indices: Any) -> Sequence[Any]:
        is_plain = is_take and out is None and type(x) is ndarray
        if is_plain and (taken := shortcuts.gather(x, indices, axis, 0, mode)) is not None:
            return (taken,)
        target = backend.empty(indexing.shape, x.dtype) if out is None else out
        try:
            backend.gather(indexing, x, indices, _fill(backend, fill, x), target, mode, out is None)
        except OutOfRangeError:
            raise bad_index(_on_host(backend, indices), indexing) from None
        return (target,)

    return run


def _scatter(node: Node, shapes: Sequence[Any]) -> Step:
    indexing, mode = indexing_of(node.op, shapes, node.options), node.options["mode"]
    writing, in_place = node.options["writing"], node.in_place
    is_put = node.op == "scatter" and not writing.fold
    axis, batch_dims = node.options.get("axis"), node.options.get("batch_dims")

    def run(backend: Backend[Any], out: Any, x: Any, indices: Any, updates: Any) -> Sequence[Any]:
        target = out if out is not None else x if in_place else backend.empty(x.shape, x.dtype)
        is_plain = is_put and target is x and type(x) is ndarray
        if is_plain and shortcuts.overwrite(x, indices, updates, axis, batch_dims, mode):
            return (x,)
        if updates.dtype is not x.dtype:
            updates = with_dtype("updates", updates, x.dtype)
        try:
            backend.scatter(indexing, x, indices, updates, target, writing, mode, out is None)
        except OutOfRangeError:
            raise bad_index(_on_host(backend, indices), indexing) from None
        return (target,)

    return run


def _view(node: Node, operand: Shape, shape: Shape, is_output: bool) -> Step:
    region = None if node.op == "reshape" else _cuts.region(operand, node.options["cuts"])

    def run(backend: Backend[Any], out: Any, x: Any) -> Sequence[Any]:
        part = x.reshape(shape) if region is None else x[region]
        if not is_output:
            return (part,)
        target = backend.empty(shape, x.dtype) if out is None else out
        backend.copy(part, target)
        return (target,)

    return run


def _replace_slice(node: Node, shape: Shape) -> Step:
    region, in_place = _cuts.region(shape, node.options["cuts"]), node.in_place

    def run(backend: Backend[Any], out: Any, x: Any, updates: Any) -> Sequence[Any]:
        target = out if out is not None else x if in_place else backend.empty(shape, x.dtype)
        if target is not x:
            backend.copy(x, target)
        backend.copy(with_dtype("updates", updates, x.dtype), target[region])
        return (target,)

    return run


def _group(node: Node, shapes: Sequence[Any], *results: Shape) -> Step:
    indexing, mode = indexing_of(node.op, shapes, node.options), node.options["mode"]

    def run(backend: Backend[Any], out: None, indices: Any) -> Sequence[Any]:
        order, offsets = (backend.empty(shape, _INT64) for shape in results)
        try:
            backend.group(indexing, indices, order, offsets, mode)
        except OutOfRangeError:
            raise bad_index(_on_host(backend, indices), indexing, axis_of="") from None
        return order, offsets

    return run


def _segment_reduce(node: Node, shape: Shape) -> Step:
    fill, fold, mode = (node.options[name] for name in ("fill", "fold", "mode"))

    def run(
        backend: Backend[Any], out: Any, x: Any, offsets: Any, indices: Any, weights: Any
    ) -> Sequence[Any]:
        target, filling = (
            backend.empty(shape, x.dtype) if out is None else out,
            _fill(backend, fill, x),
        )
        try:
            backend.segment_reduce(x, offsets, indices, weights, filling, target, fold, mode)
        except OutOfRangeError:
            listed = None if indices is None else _on_host(backend, indices)
            count = (x if indices is None else indices).shape[0]
            raise bad_segments(x.shape, _on_host(backend, offsets), listed, count) from None
        return (target,)

    return run


def _fill(backend: Backend[Any], fill: HostArray | None, x: Any) -> Any:
    return None if fill is None else backend.from_host(as_dtype(fill, x.dtype))


def as_dtype(array: HostArray, dtype: Any) -> HostArray:
    """Give the same values in another byte order, or under another library's name."""
    if array.dtype == dtype:
        return array
    return array.view(dtype) if dtype.isnative else array.astype(dtype)


def _on_host(backend: Backend[Any], view: Any) -> HostArray:
    return backend.to_host(view[without_repeats(view.strides)])
