"""Lists of numbers whose sum or mean is hard to round correctly."""

import numpy as np

from gpuidx._rules.types import HostArray
from gpuidx.conformance._random import MANTISSA_BITS, PARTS, Random, dtype_named

KINDS = ("ordinary", "any_size", "cancelling", "ties", "overflowing", "subnormal", "special")
SHORTEST = 8


def hard_sums(random: Random, dtype: str, kind: str, reduction: str, shape: list[int]) -> HostArray:
    """Give an array to be folded along its first axis, whose extent is even and `SHORTEST` or more.

    A kind of "mixed" picks one for each sum.
    """
    length, *rest = shape
    if dtype in PARTS:
        parts = hard_sums(random, PARTS[dtype], kind, reduction, [*shape, 2])
        return parts.view(dtype).reshape(shape)
    if dtype not in MANTISSA_BITS:
        return _integers(random, dtype, shape)
    floats = _Floats(random, dtype, length, int(np.prod(rest)))
    kinds = KINDS if kind == "mixed" else (kind,)
    drawn = np.stack([floats.draw(each, reduction) for each in kinds])
    bits = np.take_along_axis(drawn, random.below(len(kinds), (1, 1, floats.count)), 0)[0]
    order = np.argsort(random.bits(bits.shape, "uint32"), axis=0, kind="stable")
    return np.take_along_axis(bits, order, 0).view(dtype_named(dtype)).reshape(shape)


def _integers(random: Random, dtype: str, shape: list[int]) -> HostArray:
    values = random.bits(tuple(shape), dtype)
    if dtype == "bool":
        return values
    # A third of the sums lie at each end of the range, where they soon pass 64 bits.
    limits, end, slight = np.iinfo(dtype), random.below(3, tuple(shape[1:])), values & 3
    return np.select([end == 0, end == 1], [limits.max - slight, limits.min + slight], values)


class _Floats:
    """Draws bit patterns, with a column for each sum."""

    def __init__(self, random: Random, dtype: str, length: int, count: int) -> None:
        self._random, self._dtype, self._length, self.count = random, dtype, length, count
        self._word = np.dtype(f"u{dtype_named(dtype).itemsize}")
        self._digits = MANTISSA_BITS[dtype]
        self._sign, self._unit = 1 << (8 * self._word.itemsize - 1), 1 << self._digits
        self._infinity = self._sign - self._unit

    def draw(self, kind: str, reduction: str) -> HostArray:
        match kind:
            case "ordinary" | "subnormal":
                return self._numbers(self._length, "add" if kind == "ordinary" else kind)
            case "any_size":
                return self._below(self._infinity, self._length)
            case "cancelling":
                return self._among_pairs(self._below(self._infinity // 2, 2))
            case "ties":
                return self._ties(reduction)
            case "overflowing":
                return self._overflowing()
            case "special":
                zeros = np.full((self._length - 2, self.count), self._sign, self._word)
                return np.concatenate([self._numbers(2, kind), zeros])
        raise ValueError(kind)

    def _numbers(self, length: int, flavor: str) -> HostArray:
        return self._random.numbers((length, self.count), self._dtype, flavor).view(self._word)

    def _signed(self, magnitudes: HostArray) -> HostArray:
        signs = self._random.below(2, magnitudes.shape).astype(self._word) * self._sign
        return magnitudes.astype(self._word) | signs

    def _below(self, limit: int | HostArray, length: int) -> HostArray:
        return self._signed(self._random.below(limit, (length, self.count)))

    def _among_pairs(self, values: HostArray) -> HostArray:
        """Fill up with values that cancel, up to a size that differs from sum to sum."""
        limits = self._random.below(self._infinity, (self.count,))
        halves = self._below(limits, (self._length - len(values)) // 2)
        return np.concatenate([values, halves, halves ^ self._sign])

    def _ties(self, reduction: str) -> HostArray:
        """Two neighbours, equally often, and in two sums of three a nudge to one side."""
        lower = self._random.below(self._infinity - 4 * self._unit, (1, self.count)) + self._unit
        is_nudged = self._random.below(3, lower.shape) != 0
        nudge = self._below(np.maximum(lower - (self._digits + 2) * self._unit, 2) * is_nudged, 1)
        neighbours = self._signed(lower) + np.array([[0], [1]], self._word)
        # Four of each as one value, which leaves room for the others.
        few = np.concatenate([neighbours + 2 * self._unit, nudge, nudge & 0])
        if reduction == "add":
            return self._among_pairs(few)
        halves = self._below(self._random.below(self._infinity, (self.count,)), 2)
        others = np.tile(neighbours, ((self._length - SHORTEST) // 2, 1))
        return np.concatenate([few, halves, halves ^ self._sign, others])

    def _overflowing(self) -> HostArray:
        """The largest float, half of its last bit and the least float, among large pairs."""
        largest = self._infinity - 1
        half_bit = self._infinity - (self._digits + 2) * self._unit
        edges = np.array([largest, largest, half_bit, half_bit, 1, 0])
        few = self._signed(edges[self._random.below(len(edges), (4, self.count))])
        shape = ((self._length - len(few)) // 2, self.count)
        halves = self._signed(largest - self._random.below(self._unit, shape))
        return np.concatenate([few, halves, halves ^ self._sign])
