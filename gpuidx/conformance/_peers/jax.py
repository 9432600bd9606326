"""`x.at[...]` and `jax.ops.segment_*`, on JAX's default device and with its 64-bit types on."""

import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._peers.idioms import Idioms, Key

_UPDATES = {"add": "add", "mul": "multiply", "min": "min", "max": "max"}
_SEGMENTS = {"add": "sum", "mul": "prod", "min": "min", "max": "max"}


class JaxIdioms(Idioms):
    def perform(self, call: HostCall) -> Any:
        with jax.enable_x64(True):
            return super().perform(call)

    def put(self, array: HostArray) -> Any:
        if array.dtype.kind not in "biufc" and array.dtype.isbuiltin != 2:
            raise NotImplementedError(f"dtype {array.dtype}")
        return jax.device_put(array.astype(array.dtype.newbyteorder("=")))

    def select(self, x: Any, key: Any) -> Any:
        return jax.jit(operator.getitem)(x, key) if _holds_arrays(key) else x[key]

    def fold(self, x: Any, key: Key, updates: Any, reduction: str, include_self: bool) -> Any:
        if reduction not in _UPDATES or not include_self:
            raise NotImplementedError("a mean, or include_self=False")
        return _updated(x, key, updates, _UPDATES[reduction])

    def replace(self, x: Any, region: Any, updates: Any) -> Any:
        return (
            _updated(x, region, updates, "set")
            if _holds_arrays(region)
            else x.at[region].set(updates)
        )

    def sort(self, places: Any, size: int) -> tuple[Any, Any]:
        order = jnp.argsort(places, stable=True)
        return order, jnp.searchsorted(places[order], jnp.arange(size + 1))

    def fold_segments(self, rows: Any, lengths: HostArray, reduction: str) -> Any:
        if reduction not in _SEGMENTS:
            raise NotImplementedError(f"reduction={reduction!r}")
        fold = jax.jit(getattr(jax.ops, f"segment_{_SEGMENTS[reduction]}"), static_argnums=2)
        return fold(rows, np.arange(len(lengths)).repeat(lengths), len(lengths))


def _holds_arrays(key: Any) -> bool:
    """Then one compiled call is several times faster to start than its parts."""
    return isinstance(key[0], jax.Array)


def _update(x: Any, key: Key, updates: Any, method: str) -> Any:
    return getattr(x.at[key], method)(updates)


_updated = jax.jit(_update, static_argnums=3)
