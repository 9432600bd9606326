"""The reductions. Items are lifted to states, the states folded in order, and then lowered.

Starting from the identity gives the same bits as starting from the first value.
"""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from gpuidx._rules.dtypes import Fold
from gpuidx._rules.types import DType, HostArray

Operation = Literal["add", "mul", "min", "max"]

_SINGLE = np.dtype(np.float32)


class Folder(NamedTuple):
    operation: Operation
    item: str  # "bfloat16", or the name of a NumPy dtype
    number: DType  # holds an item's bits, in the machine's byte order
    state: DType
    is_mean: bool

    @property
    def is_direct(self) -> bool:
        """Whether an item can be its own state."""
        return self.item == self.state.name and not self.is_mean

    @property
    def identity(self) -> HostArray:
        return _identity(self.operation, self.state)

    def numbers(self, items: HostArray) -> HostArray:
        if items.dtype.isnative:
            return items.view(self.number)
        return items.view(self.number.newbyteorder()).astype(self.number)

    def lift(self, items: HostArray) -> HostArray:
        numbers = self.numbers(items)
        if self.item == "bool":
            return np.asarray(numbers != 0).view(np.uint8)
        if self.item == "bfloat16":
            return np.asarray(np.left_shift(numbers, 16, dtype=np.uint32)).view(_SINGLE)
        if self.item == "float16":
            return _widen_float16(numbers)
        return numbers.astype(self.state, copy=False)

    def divide(self, states: HostArray, counts: HostArray) -> None:
        """Turn sums into means. A count of 0 gives a value of no meaning."""
        divide = np.divide if self.state.kind == "f" else np.floor_divide
        divide(states, counts.astype(self.state), out=states)

    def lower(self, states: HostArray) -> HostArray:
        """It may change `states`."""
        quiet_nans(states)
        if self.item == "bfloat16":
            bits = states.view(np.uint32)
            return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(self.number)
        if self.item == "float16":
            return states.astype(np.float16).view(self.number)
        return states.astype(self.number, copy=False)

    def as_numbers(self, items: HostArray) -> HostArray:
        """A view that `lower`'s results can be assigned to."""
        return items.view(self.number if items.dtype.isnative else self.number.newbyteorder())


@cache
def folder_of(fold: Fold, item_size: int) -> Folder:
    reduction, kind, size = fold
    operation: Operation = "add" if reduction == "mean" else reduction
    is_mean = reduction == "mean"
    if kind == "bool":
        byte = np.dtype(np.uint8)
        return Folder("max" if operation in ("add", "max") else "min", kind, byte, byte, False)
    if kind in ("float", "bfloat") and size == 2:
        return Folder(operation, f"{kind}16", np.dtype(np.uint16), _SINGLE, is_mean)
    number = np.dtype(f"{kind[0] if size == item_size else 'c'}{item_size}")
    state = np.dtype(f"{kind[0]}8") if is_mean and kind != "float" else number
    return Folder(operation, number.name, number, state, is_mean)


def has_nan(states: HostArray) -> bool:
    if states.dtype.kind == "c":
        return has_nan(states.real) or has_nan(states.imag)
    return states.dtype.kind == "f" and bool(np.isnan(states.min()))


def quiet_nans(states: HostArray) -> None:
    """Devices disagree on the sign and payload of the NaN that an operation gives."""
    if has_nan(states):
        for part in (states.real, states.imag) if states.dtype.kind == "c" else (states,):
            np.copyto(part, np.nan, where=np.isnan(part))


@cache
def _identity(operation: Operation, state: DType) -> HostArray:
    if state.kind in "iu":
        limits = np.iinfo(state)
        return np.array(
            {"add": 0, "mul": 1, "min": limits.max, "max": limits.min}[operation], state
        )
    # -0, because +0 would turn a sum of negative zeros positive.
    zero = complex(-0.0, -0.0) if state.kind == "c" else -0.0
    return np.array({"add": zero, "mul": 1, "min": np.inf, "max": -np.inf}[operation], state)


def _widen_float16(bits: HostArray) -> HostArray:
    """Several times faster than NumPy's cast, which is left with infinities and NaN."""
    shifted = np.asarray(np.left_shift(bits.view(np.int16), 13, dtype=np.int32))
    shifted &= ~0x7000_0000
    wide = shifted.view(_SINGLE)
    wide *= 2.0**112  # the difference of the two formats' exponent biases
    if max(wide.max(), -wide.min()) >= 2**16:
        return bits.view(np.float16).astype(_SINGLE)
    return wide
