"""Reading whatever NumPy takes in `x[key]`, as a pattern and the arrays that go with it."""

from typing import Any, NamedTuple

import numpy as np

from gpuidx._ops.arguments import Arguments, is_array
from gpuidx._ops.coordinates import Selected
from gpuidx._rules import containers, scalars
from gpuidx._rules.keys import UNCUT, Pattern
from gpuidx._rules.types import WHOLE, HostArray, Shape


class Subscript(NamedTuple):
    parts: list[Any]  # a pattern, but with its slices and ints unread
    arrays: list[tuple[Selected, Any]]  # an int for an index array, and a tuple for a mask
    position: int  # of the arrays' axes, among those that slices and None give
    least: list[Shape]  # of the Python bools, which broadcast with the arrays

    def pattern(self, arguments: Arguments) -> Pattern:
        return tuple(_read(arguments, part) for part in self.parts)


class ListedMask(NamedTuple):
    """Bools that were not in an array, and so are on the host wherever `x` is."""

    given: Any
    shape: Shape

    def read(self) -> HostArray:
        return _listed_bools(self.given)


def parse(key: Any, rank: int) -> Subscript:
    given = [_classified(part) for part in (key if isinstance(key, tuple) else (key,))]
    kinds = [kind for kind, _ in given]
    named = sum(len(part.shape) if kind == "mask" else kind in _ONE_AXIS for kind, part in given)
    if kinds.count("ellipsis") > 1:
        raise IndexError("a key may hold only one `...`")
    if named > rank:
        raise IndexError(f"the key names {named} axes, but x has {rank}")
    if "ellipsis" not in kinds:
        given.append(("ellipsis", ...))
    parts: list[Any] = []
    arrays: list[tuple[Selected, Any]] = []
    least: list[Shape] = []
    axis, kept, positions = 0, 0, []
    for kind, part in given:
        if kind in _ADVANCED:
            positions.append(kept)
        if kind == "bool":
            least.append((int(part),))
            continue
        entries = [part]
        if kind == "ellipsis":
            entries = [WHOLE] * (rank - named)
        elif kind == "array":
            entries = ["index"]
            arrays.append((axis, part))
        elif kind == "mask":
            entries = ["index"] * len(part.shape)
            arrays.append((tuple(range(axis, axis + len(entries))), part))
        parts += entries
        axis += len(entries) * (kind != "new")
        kept += len(entries) * (kind not in _ADVANCED)
    # As in NumPy, the arrays' axes go first if anything stands between two of them, even `...`.
    advanced = [number for number, kind in enumerate(kinds) if kind in _ADVANCED]
    is_together = bool(advanced) and advanced[-1] - advanced[0] == len(advanced) - 1
    return Subscript(parts, arrays, positions[0] if is_together else 0, least)


_ONE_AXIS = ("slice", "int", "array")
_ADVANCED = ("int", "array", "mask", "bool")


def _classified(part: Any) -> tuple[str, Any]:
    if part is None or part is ...:
        return "new" if part is None else "ellipsis", part
    if isinstance(part, slice):
        return "slice", part
    if isinstance(part, bool | np.bool_):
        return "bool", part
    if is_array(part):
        return "mask" if _holds_bools(part) else "array", part
    if hasattr(part, "__index__"):
        return "int", part
    # In a key, a tuple within the tuple can only be a list.
    first = part = list(part) if isinstance(part, tuple) else part
    shape = containers.outline("the key", part)  # which refuses a list that holds itself
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, str):
        raise TypeError(f"a key cannot hold the field name {first!r}; pass x[{first!r}] to `at`")
    if not isinstance(first, int | range) and not hasattr(first, "dtype"):
        first = containers.as_array("the key", first)
    if not (isinstance(first, bool) or _holds_bools(first)):
        return "array", part
    return "mask", ListedMask(part, shape or _listed_bools(part).shape)


def _listed_bools(part: Any) -> HostArray:
    try:
        mask = scalars.values("a mask", part, np.dtype(bool))
    except TypeError as error:
        raise TypeError(f"a mask must hold only bools; fill what is missing ({error})") from None
    if np.asarray(part).dtype.kind not in "bO":
        raise TypeError("a list in the key mixes bools with numbers; give a mask or integers")
    return mask


def _holds_bools(value: Any) -> bool:
    dtype = getattr(value, "dtype", "")
    # Printing a NumPy dtype is slow. Every other library's name for bool ends alike.
    return dtype.kind == "b" if hasattr(dtype, "kind") else str(dtype).endswith(".bool")


def _read(arguments: Arguments, part: Any) -> Any:
    if part is None or isinstance(part, str):
        return part
    if part is WHOLE:
        return UNCUT
    if not isinstance(part, slice):
        return arguments.index("an index", part)
    start, stop, step = (
        int(bound) if type(bound) is bool else bound for bound in (part.start, part.stop, part.step)
    )
    bounds = arguments.bounds("a slice", (start, stop), are_extents=True)
    step = step if step is None else arguments.integer("a slice's step", step)
    if step == 0:
        raise ValueError("a slice's step may not be 0")
    return (*bounds, step)
