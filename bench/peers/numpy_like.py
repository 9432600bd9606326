"""NumPy's idioms, which are CuPy's too."""

from functools import partial
from typing import Any

from bench.peers import Run, region, segment_of_each_row


class NumPyLikePeer:
    def __init__(self, xp: Any) -> None:
        self._xp = xp
        self._ufuncs = {"add": xp.add, "min": xp.minimum, "max": xp.maximum}

    def gather(self, x: Any, indices: Any, axis: int = 0) -> list[Run]:
        key = (*[slice(None)] * axis, indices)
        return [lambda: x[key], lambda: x.take(indices, axis)]

    def gather_elements(self, x: Any, indices: Any, axis: int) -> list[Run]:
        return [lambda: self._xp.take_along_axis(x, indices, axis)]

    def gather_nd(self, x: Any, indices: Any) -> list[Run]:
        return [lambda: x[tuple(indices.T)]]

    def scatter(
        self, x: Any, indices: Any, updates: Any, reduction: str | None = None, **in_place: Any
    ) -> list[Run]:
        if "batch_dims" in in_place:
            key, token = (self._xp.arange(len(x)), slice(None), indices[:, 0]), updates[:, :, 0]
            return [lambda: self._written(x, key, token)]
        if in_place:
            return [lambda: self._written(x, indices, updates)]
        idioms: list[Run] = [lambda: self._written(x.copy(), indices, updates, reduction)]
        if isinstance(updates, int):
            idioms.append(lambda: x + self._xp.bincount(indices, minlength=len(x)).astype(x.dtype))
        return idioms

    def scatter_elements(
        self, x: Any, indices: Any, updates: Any, axis: int, reduction: str | None
    ) -> list[Run]:
        lines = self._xp.arange(x.shape[1 - axis])
        key = (lines[:, None], indices) if axis else (indices, lines)
        return [lambda: self._written(x.copy(), key, updates, reduction)]

    def strided_slice(self, x: Any, *bounds: Any, axes: list[int]) -> list[Run]:
        key = region(x.ndim, axes, *bounds)
        return [lambda: x[key].copy()]

    def replace_slice(self, x: Any, updates: Any, *bounds: Any, axes: list[int]) -> list[Run]:
        key = region(x.ndim, axes, *bounds)
        return [lambda: self._written(x.copy(), key, updates)]

    def segment_reduce(
        self, x: Any, offsets: Any, indices: Any = None, reduction: str = "add"
    ) -> list[Run]:
        if indices is not None:
            bags = indices.reshape(len(offsets) - 1, -1)
            return [lambda: x.take(bags, 0).sum(1)]
        segments, shape = (
            self._xp.asarray(segment_of_each_row(offsets)),
            x[: len(offsets) - 1].shape,
        )
        empty = partial(self._xp.full, shape, 0 if reduction == "add" else -self._xp.inf, x.dtype)
        return [lambda: self._written(empty(), segments, x, reduction)]

    def group(self, indices: Any, size: int) -> list[Run]:
        places = self._xp.arange(size + 1)

        def run() -> Any:
            order = self._xp.argsort(indices, kind="stable")
            return order, self._xp.searchsorted(indices[order], places)

        return [run]

    def _written(self, x: Any, key: Any, updates: Any, reduction: str | None = None) -> Any:
        if reduction:
            self._ufuncs[reduction].at(x, key, updates)
        else:
            x[key] = updates
        return x
