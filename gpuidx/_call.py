"""One call: its operands checked and brought to one back end, and its result handed back."""

from types import TracebackType
from typing import Any, Self

import numpy as np

from gpuidx import _options, _scalars
from gpuidx._backend import Backend
from gpuidx._dispatch import library_of
from gpuidx._dtypes import name_of, same_type, standing_in
from gpuidx._layout import without_repeats
from gpuidx._libraries import CPU, Library
from gpuidx._libraries.numpy import NUMPY_RELATIVES
from gpuidx._shapes import MAX_RANK, check_broadcast, check_rank
from gpuidx._types import MODES, DType, HostArray, Shape, View

_CONTRACT_ERRORS = (IndexError, TypeError, ValueError, RuntimeError)


class Call:
    """Use it in a `with` block, which puts the function's name in front of any error."""

    # A small call spends most of its time here, so the usual case makes few calls of its own.
    __slots__ = ("_function", "_lead", "_lead_name", "_writer", "backend", "device", "library")

    backend: Backend[Any]
    library: Library
    _writer: Library  # the library of `out`

    def __init__(self, function: str) -> None:
        self._function = function
        self._lead: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._lead is not None:
            self.backend.close()
        if kind in _CONTRACT_ERRORS and error is not None:
            error.args = (f"{self._function}: {error}",)

    def lead(self, name: str, array: Any) -> View:
        """Take the operand that picks the library and the device. It comes first."""
        library = library_of(array)
        if library is None:
            raise TypeError(f"{name} must be an array, not {type(array).__name__}")
        self.library = library
        self.device = library.device(name, array)
        self.backend = backend = library.open(self.device)
        self._lead = array
        self._lead_name = name
        view = library.view(name, array, backend)
        if len(view.shape) > MAX_RANK:
            check_rank(name, view.shape)
        return view

    def mode(self, mode: str) -> None:
        if type(mode) is not str or mode not in MODES:
            _options.choice("mode", mode, MODES)
        if mode == "raise":
            self.backend.forbid_capture(
                "mode='raise' waits for the GPU, which a CUDA graph capture forbids; "
                "use mode='drop' or mode='pad'"
            )

    def array(self, name: str, value: Any) -> View | None:
        """View an array operand. Gives None for a scalar or a list."""
        library = self.library
        if type(value) is not type(self._lead) or library is NUMPY_RELATIVES:
            if (other := library_of(value)) is None or isinstance(value, np.generic):
                return None
            library = other
        device = library.device(name, value)
        if device != self.device or (library is not self.library and device != CPU):
            raise TypeError(
                f"{name} is {library.describe(device)}, but {self._lead_name} is "
                f"{self.library.describe(self.device)}; gpuidx moves nothing between devices "
                "or between the streams of two libraries"
            )
        view = library.view(name, value, self.backend)
        if len(view.shape) > MAX_RANK:
            check_rank(name, view.shape)
        return view

    def integers(self, name: str, value: Any) -> View:
        view = self.array(name, value)
        if view is None:
            return self.backend.from_host(_scalars.integers(name, value))
        if view.dtype.kind not in "iu":
            require_integers(name, view)
        return view

    def values(self, name: str, value: Any, dtype: DType) -> View:
        """View an array of any dtype, or convert a scalar or a list to `dtype`."""
        view = self.array(name, value)
        if view is None:
            view = self.backend.from_host(_scalars.values(name, value, dtype))
        return view

    def updates(self, value: Any, dtype: DType, shape: Shape) -> View:
        view = self.array("updates", value)
        if view is None:
            view = self.values("updates", value, dtype)
        if view.dtype is not dtype:
            view = with_dtype("updates", view, dtype)
        if view.shape != shape:
            check_broadcast(view.shape, shape)
        return view

    def fill(self, value: Any, dtype: DType) -> View | None:
        scalar = None if type(value) is int and not value else fill_of(value, dtype)
        return None if scalar is None else self.backend.from_host(scalar)

    def out(self, value: Any, x: View, shape: Shape) -> View:
        """View the caller's `out`. It is `x` itself where the two are the same elements."""
        view = self.writable(value, x.dtype, shape, x if value is self._lead else None)
        return x if view is x or (shape == x.shape and self.backend.same(view, x)) else view

    def writable(self, value: Any, dtype: DType, shape: Shape, view: View | None = None) -> View:
        if view is None:
            view = self.array("out", value)
        if view is None or isinstance(value, np.generic):
            raise TypeError(f"out must be an array, not {type(value).__name__}")
        self._writer = self.library if value is self._lead else library_of(value) or self.library
        self._writer.check_writable(value, view)
        if view.shape != shape:
            raise ValueError(f"out must have shape {shape}; its shape is {view.shape}")
        if self.backend.overlaps_itself(view):
            raise ValueError(
                f"out has elements that overlap each other: its shape is {shape} and its strides "
                f"are {view.strides} bytes"
            )
        return view if view.dtype is dtype else with_dtype("out", view, dtype)

    def apart_from(self, out: View, view: View) -> View:
        """Give `view`, or a copy of it if writing `out` might change it."""
        if not self.backend.may_overlap(view, out):
            return view
        copy: View = self.backend.scratch(view.shape, view.dtype)
        self.backend.copy(view, copy)
        return copy

    def detour(self, out: View, x: View, *others: View | None) -> View:
        """Give `out`, or scratch to compute into first where writing it might change an input.

        A result is usually far smaller than the `x` that it was read from.
        """
        backend = self.backend
        if out.dtype == x.dtype and not backend.may_overlap(x, out):
            for view in others:
                if view is not None and backend.may_overlap(view, out):
                    break
            else:
                return out
        return backend.scratch(out.shape, x.dtype)

    def result(self, view: View, out: Any = None) -> Any:
        """Hand back the caller's `out`, or else `view` as an array of the caller's library."""
        if out is None:
            return self.library.wrap(view, self._lead)
        self._writer.mark_written(out)
        return out

    def on_host(self, name: str, value: Any, view: View) -> HostArray:
        """Fetch indices or offsets for an error message, less any broadcast repeats."""
        if library_of(value) is None or isinstance(value, np.generic):
            return _scalars.exact_integers(name, value)
        return self.backend.to_host(view[without_repeats(view.strides)])


def fill_of(value: Any, dtype: DType) -> HostArray | None:
    """Convert `fill_value`. None stands for the dtype's zero."""
    if type(value) is int and value == 0:
        return None
    if library_of(value) is not None and not isinstance(value, np.generic):
        raise TypeError("fill_value must be a Python or NumPy scalar, not an array")
    return _scalars.scalar("fill_value", value, dtype)


def require_integers(name: str, view: View) -> None:
    if view.dtype.kind not in "iu":
        raise TypeError(f"{name} must have an integer dtype, not {name_of(view.dtype)}")


def with_dtype(name: str, view: View, dtype: DType) -> View:
    if view.dtype == dtype:
        return view
    if not same_type(view.dtype, dtype):
        raise TypeError(
            f"{name} must have the dtype of x, {name_of(dtype)}, not {name_of(view.dtype)}; "
            "arrays are never cast"
        )
    if isinstance(view, np.ndarray) and (standing_in(dtype) or standing_in(view.dtype)):
        # Two libraries' names for the same bits.
        return view.view(dtype)
    return view
