"""Valid calls of each operator, with random operands of given shapes."""

from typing import Any, NamedTuple

import numpy as np

from gpuidx._rules.types import HostArray, Shape
from gpuidx.conformance import _reference
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._cases.options import with_released_options
from gpuidx.conformance._random import Random


class Geometry(NamedTuple):
    suffix: str  # of the operator's name
    x: Shape
    indices: Shape
    options: dict[str, int]

    @property
    def sizes(self) -> Any:
        """The extent that each index, or each of its components, selects from."""
        if self.suffix != "_nd":
            return self.x[self.options.get("axis", 0)]
        first = self.options.get("batch_dims", 0)
        return np.array(self.x[first : first + self.indices[-1]], np.int64)

    @property
    def loop(self) -> Shape:
        rules: dict[str, Any] = {
            "": _reference.along_axis,
            "_elements": _reference.by_elements,
            "_nd": _reference.by_tuples,
        }
        return rules[self.suffix](self.x, np.empty(self.indices), **self.options).shape


def rows(x: Shape, indices: Shape, **options: int) -> Geometry:
    return Geometry("", x, indices, options)


def elements(x: Shape, indices: Shape, **options: int) -> Geometry:
    return Geometry("_elements", x, indices, options)


def tuples(x: Shape, indices: Shape, **options: int) -> Geometry:
    return Geometry("_nd", x, indices, options)


def gathering(
    random: Random,
    geometry: Geometry,
    dtype: str = "float32",
    mode: str = "raise",
    index_dtype: str = "int64",
) -> HostCall:
    x = random.bits(geometry.x, dtype)
    indices = random.indices(geometry.sizes, geometry.indices, mode, index_dtype)
    return call(f"gather{geometry.suffix}", x, indices, **geometry.options, mode=mode)


def scattering(
    random: Random,
    geometry: Geometry,
    dtype: str = "float32",
    reduction: str | None = None,
    mode: str = "raise",
    index_dtype: str = "int64",
    flavor: str | None = None,
) -> HostCall:
    x = random.numbers(geometry.x, dtype, flavor or reduction)
    indices = random.indices(geometry.sizes, geometry.indices, mode, index_dtype)
    updates = random.numbers(geometry.loop, dtype, flavor or reduction)
    options = {**geometry.options, "reduction": reduction, "mode": mode}
    return with_released_options(call(f"scatter{geometry.suffix}", x, indices, updates, **options))


def reducing(
    random: Random,
    x: Shape,
    lengths: HostArray,
    dtype: str = "float32",
    reduction: str = "add",
    mode: str = "raise",
    index_dtype: str = "int64",
    flavor: str | None = None,
) -> HostCall:
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(index_dtype)
    indices = random.indices(x[0], (int(offsets[-1]),), mode, index_dtype)
    source = random.numbers(x, dtype, flavor or reduction)
    options = {"indices": indices, "reduction": reduction, "mode": mode}
    return with_released_options(call("segment_reduce", source, offsets, **options))


_TYPICAL = {
    "": rows((3, 6, 8), (2, 5), axis=1),
    "_elements": elements((5, 4, 6), (4, 7, 6), axis=1),
    "_nd": tuples((3, 4, 2, 8), (3, 9, 2), batch_dims=1),
}
_BOUNDS = [1, None, -2], [None, None, 0], [2, 1, -1]

GATHERS = tuple(f"gather{suffix}" for suffix in _TYPICAL)
SCATTERS = tuple(f"scatter{suffix}" for suffix in _TYPICAL)
SLICES = ("strided_slice", "replace_slice")
TAKES = ("take", "take_along_axis")


def typical(
    random: Random,
    function: str,
    dtype: str = "float32",
    mode: str = "raise",
    index_dtype: str = "int64",
    reduction: str | None = None,
) -> HostCall:
    """A small call that has every kind of axis that its operator can."""
    if function in GATHERS:
        return gathering(random, _TYPICAL[function[6:]], dtype, mode, index_dtype)
    if function in SCATTERS:
        return scattering(random, _TYPICAL[function[7:]], dtype, reduction, mode, index_dtype)
    if function in TAKES:
        geometry = _TYPICAL[""] if function == "take" else elements((5, 4, 6), (1, 7, 6), axis=1)
        return call(function, *gathering(random, geometry, dtype, mode, index_dtype).args, axis=1)
    if function == "strided_slice":
        return call(function, random.bits((6, 4, 8), dtype), *_BOUNDS)
    if function == "replace_slice":
        return call(
            function, random.bits((6, 4, 8), dtype), random.bits((3, 4, 6), dtype), *_BOUNDS
        )
    if function == "group":
        return call(function, random.indices(7, (4, 9), mode, index_dtype), 7, mode=mode)
    lengths = random.below(6, (7,))
    return reducing(random, (9, 2, 8), lengths, dtype, reduction or "add", mode, index_dtype)


def with_options(base: HostCall, **options: Any) -> HostCall:
    return base._replace(kwargs={**base.kwargs, **options})


def with_argument(base: HostCall, position: int, value: Any) -> HostCall:
    return base._replace(args=(*base.args[:position], value, *base.args[position + 1 :]))


def in_place(base: HostCall) -> HostCall:
    return with_options(base, out=base.args[0])


def with_out(random: Random, base: HostCall) -> HostCall:
    """Give the call an `out` full of other values."""
    x = base.args[0]
    if base.function in GATHERS:
        options: dict[str, int] = {
            name: base.kwargs[name] for name in ("axis", "batch_dims") if name in base.kwargs
        }
        shape = Geometry(base.function[6:], x.shape, np.shape(base.args[1]), options).loop
    elif base.function == "strided_slice":
        shape = _reference.by_slices(x.shape, *base.args[1:], **base.kwargs).shape
    elif base.function == "at.get":
        shape = _reference.by_key(x.shape, base.args[1:], "drop").shape
    elif base.function == "segment_reduce":
        shape = (len(base.args[1]) - 1, *x.shape[1:])
    else:
        shape = x.shape
    stale = random.bits(shape, f"V{x.itemsize}").view(x.dtype)
    return with_options(base, out=stale)
