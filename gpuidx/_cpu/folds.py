"""The reductions. Items are lifted to states, the states folded in order, and then finished.

Starting from the identity gives the same bits as starting from the first value.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuidx._dtypes import Fold
from gpuidx._types import DType, HostArray


class FloatFormat(NamedTuple):
    bits: DType
    infinity: int
    quiet_nan: int
    wide: DType  # what it is folded in

    @property
    def sign(self) -> int:
        return 1 << (8 * self.bits.itemsize - 1)

    def is_nan(self, bits: HostArray) -> HostArray:
        return bits & (self.sign - 1) > self.infinity

    def widen(self, bits: HostArray) -> HostArray:
        if self is BFLOAT16:
            return (bits.astype(np.uint32) << 16).view(np.float32)
        return bits.view(f"f{bits.itemsize}").astype(self.wide, copy=False)

    def narrow(self, wide: HostArray) -> HostArray:
        if self is BFLOAT16:
            single = wide.view(np.uint32)
            bits = ((single + 0x7FFF + (single >> 16 & 1)) >> 16).astype(np.uint16)
        else:
            bits = wide.astype(f"f{self.bits.itemsize}").view(self.bits)
        # Devices disagree on the sign and payload of the NaN that an operation gives.
        bits[np.isnan(wide)] = self.quiet_nan
        return bits


BFLOAT16 = FloatFormat(np.dtype("u2"), 0x7F80, 0x7FC0, np.dtype("f4"))
_FLOATS = {
    2: FloatFormat(np.dtype("u2"), 0x7C00, 0x7E00, np.dtype("f4")),
    4: FloatFormat(np.dtype("u4"), 0x7F80 << 16, 0x7FC0 << 16, np.dtype("f4")),
    8: FloatFormat(np.dtype("u8"), 0x7FF0 << 48, 0x7FF8 << 48, np.dtype("f8")),
}


def float_format(fold: Fold) -> FloatFormat:
    return BFLOAT16 if fold.kind == "bfloat" else _FLOATS[fold.part_size]


class Folder:
    """Folds rows of items. States are 2-D: a row for each place, a column for each part."""

    def __init__(self, fold: Fold, step: np.ufunc, identity: Any, state: DType) -> None:
        self.counts = fold.reduction == "mean"
        self._bits = np.dtype(f"u{fold.part_size}")
        self._step, self._identity, self._state = step, identity, state

    def start(self, place_count: int, width: int) -> HostArray:
        return np.full((place_count, width), self._identity, self._state)

    def lift(self, rows: HostArray) -> HostArray:
        bits = np.ascontiguousarray(rows).reshape(len(rows), -1).view(self._bits)
        return self._lift(bits if rows.dtype.isnative else bits.byteswap())

    def step(self, states: HostArray, places: HostArray, lifted: HostArray) -> None:
        """Fold each row into its place, in order."""
        width = states.shape[1]
        if len(places) == 1:
            self._step(states[places[0]], lifted[0], out=states[places[0]])
            return
        # `at` is several times faster on flat arrays than on rows.
        flat = places if width == 1 else (places[:, None] * width + np.arange(width)).reshape(-1)
        self._step.at(states.reshape(-1), flat, lifted.reshape(-1))

    def finish(self, states: HostArray, counts: HostArray, dtype: DType) -> HostArray:
        bits = self._finish(states, counts[:, None])
        return (bits if dtype.isnative else bits.byteswap()).view(dtype)

    def _lift(self, bits: HostArray) -> HostArray:
        return bits.view(self._state)

    def _finish(self, states: HostArray, counts: HostArray) -> HostArray:
        return states.view(self._bits)


class _Logical(Folder):
    def __init__(self, fold: Fold) -> None:
        is_or = fold.reduction in ("add", "max")
        super().__init__(fold, np.maximum if is_or else np.minimum, not is_or, np.dtype("u1"))

    def _lift(self, bits: HostArray) -> HostArray:
        return (bits != 0).view(np.uint8)


class _Integer(Folder):
    def __init__(self, fold: Fold) -> None:
        dtype = np.dtype(f"{fold.kind[0]}{fold.part_size}")
        step, identity = {
            "add": (np.add, 0),
            "mul": (np.multiply, 1),
            "min": (np.minimum, np.iinfo(dtype).max),
            "max": (np.maximum, np.iinfo(dtype).min),
        }[fold.reduction]
        super().__init__(fold, step, identity, dtype)


class _IntegerMean(Folder):
    def __init__(self, fold: Fold) -> None:
        super().__init__(fold, np.add, 0, np.dtype(f"{fold.kind[0]}8"))
        self._item = np.dtype(f"{fold.kind[0]}{fold.part_size}")

    def _lift(self, bits: HostArray) -> HostArray:
        return bits.view(self._item).astype(self._state, copy=False)

    def _finish(self, states: HostArray, counts: HostArray) -> HostArray:
        return (states // counts.astype(self._state)).astype(self._bits)


class _FloatArithmetic(Folder):
    def __init__(self, fold: Fold) -> None:
        self._format = float_format(fold)
        # -0, because +0 would turn a sum of negative zeros positive.
        step, identity = (np.multiply, 1.0) if fold.reduction == "mul" else (np.add, -0.0)
        super().__init__(fold, step, identity, self._format.wide)

    def _lift(self, bits: HostArray) -> HostArray:
        return self._format.widen(bits)

    def _finish(self, states: HostArray, counts: HostArray) -> HostArray:
        return self._format.narrow(states / counts.astype(self._state) if self.counts else states)


class _FloatExtreme(Folder):
    """Ranks floats as unsigned integers, the winner highest. NaN outranks everything."""

    def __init__(self, fold: Fold) -> None:
        self._format = float_format(fold)
        super().__init__(fold, np.maximum, 0, self._format.bits)
        self._top = 2 * self._format.sign - 1
        self._reverse = self._top if fold.reduction == "min" else 0

    def _lift(self, bits: HostArray) -> HostArray:
        ranks = bits ^ (self._spread_sign(bits) | self._format.sign) ^ self._reverse
        ranks[self._format.is_nan(bits)] = self._top
        return ranks

    def _finish(self, states: HostArray, counts: HostArray) -> HostArray:
        ascending = states ^ self._reverse
        bits = ascending ^ (~self._spread_sign(ascending) | self._format.sign)
        bits[states == self._top] = self._format.quiet_nan
        return bits

    def _spread_sign(self, bits: HostArray) -> HostArray:
        return (bits.view(f"i{bits.itemsize}") >> (8 * bits.itemsize - 1)).view(bits.dtype)


@cache
def folder_of(fold: Fold) -> Folder:
    if fold.kind == "bool":
        return _Logical(fold)
    if fold.kind in ("int", "uint"):
        return _IntegerMean(fold) if fold.reduction == "mean" else _Integer(fold)
    return _FloatExtreme(fold) if fold.reduction in ("min", "max") else _FloatArithmetic(fold)
