"""Exact sums at the sizes where the compiled loops change their method, beside NumPy's engine."""

import numpy as np
import pytest

import gpuidx
from gpuidx._backends.cpu import settings
from gpuidx.conformance._cases.registry import FLOATS
from gpuidx.conformance._hard_sums import hard_sums
from gpuidx.conformance._random import Random, dtype_named
from tests.exact.judge import calls_that_fold, rounded_once
from tests.helpers import CPU_PATHS, assert_same_bits, run_python

PATHS = [CPU_PATHS[name] for name in ("compiled-1", "compiled-2", "compiled-3", "compiled-7")]
FOLDS = [("add", True), ("add", False), ("mean", True), ("mean", False)]


def assert_engines_agree(work):
    with settings.override(compiled=False):
        wanted = work()
    for path in PATHS:
        with settings.override(**path):
            assert_same_bits(work(), wanted)


def values(kind, dtype, *shape):
    if kind == "hard":
        count = int(np.prod(shape))
        drawn = hard_sums(Random(str(shape)), dtype, "mixed", "add", [8, -(-count // 8)])
        return drawn.T.reshape(-1)[:count].reshape(shape)
    random = np.random.default_rng(shape)
    drawn = random.standard_normal(shape)
    if kind == "log-normal":
        drawn *= (3 if dtype == "float16" else 100) ** random.standard_normal(shape)
    # A gradient behind a ReLU has zeros of both signs.
    return (drawn * (random.random(shape) < 0.9)).astype(dtype_named(dtype))


@pytest.mark.parametrize("kind", ["normal", "log-normal", "hard"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("places", "row", "step"),
    [(300, (), 1), (5000, (3,), -1), (400_000, (), 1), (70_000, (2,), -3), (40, (37,), 1)],
    ids=["tables", "a table of rows", "regions", "strided regions", "long runs"],
)
def test_a_scatter(places, row, step, dtype, kind):
    """Eight updates in a row share a place, so that the hard sums stay hard."""
    whole = np.resize(values(kind, dtype, 1001, *row), (places * abs(step), *row))
    indices = np.random.default_rng(0).integers(-places // 9, places, 600).repeat(8)
    indices[-1200:] = places - 1
    updates = values(kind, dtype, len(indices), *row)

    def work(**options):
        changed = whole.copy()
        x = changed[::step]
        fresh = gpuidx.scatter(x, indices, updates, mode="pad", **options)
        gpuidx.scatter(x, indices, updates, mode="pad", out=x, **options)
        return np.concatenate([fresh, changed])

    for reduction, include_self in FOLDS:
        assert_engines_agree(lambda r=reduction, i=include_self: work(reduction=r, include_self=i))


@pytest.mark.parametrize("kind", ["normal", "log-normal", "hard"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_lines_that_are_summed_straight_from_x(dtype, kind):
    """A NaN that no update reaches keeps its bits."""
    x, updates = values(kind, dtype, 12, 3000), values(kind, dtype, 12, 1000)
    x[5, -1] = -np.nan
    indices = np.random.default_rng(0).integers(2999, size=(12, 125)).repeat(8, axis=1)
    for reduction, include_self in FOLDS:
        options = {"axis": 1, "reduction": reduction, "include_self": include_self}
        assert_engines_agree(lambda o=options: gpuidx.scatter_elements(x, indices, updates, **o))


@pytest.mark.parametrize("kind", ["normal", "log-normal", "hard"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("row", [(), (21,)])
def test_segments_about_the_length_of_a_vector_and_of_a_batch(row, dtype, kind):
    offsets = np.cumsum([0, *range(40), 511, 512, 513, 1100])
    x, weights = values(kind, dtype, offsets[-1], *row), values("normal", dtype, offsets[-1])
    for options in {}, {"reduction": "mean"}, {"weights": weights}:
        assert_engines_agree(lambda o=options: gpuidx.segment_reduce(x, offsets, **o))


@pytest.mark.parametrize(
    ("dtype", "gaps"), [("float32", range(18, 34)), ("float64", range(40, 60))]
)
@pytest.mark.parametrize("count", [2, 4, 32, 256])
def test_a_last_bit_that_breaks_a_tie_at_each_gap_in_size(dtype, gaps, count):
    """Large terms sum to a tie. Two small ones cancel but for a bit, which a double may drop."""
    step = np.finfo(dtype).eps
    for gap in gaps:
        large = np.full(count, 2 - count * step)
        large[-1] -= count // 2 * step
        small = np.array([1.5 + step, -1.5]) * 2.0**-gap
        column = np.concatenate([large, small]).astype(dtype)[:, None]
        terms = np.hstack([column * sign for sign in (1, -1) * 8])
        terms[-2:, ::3] *= -1
        wanted = rounded_once(terms, "add")
        for made in calls_that_fold(terms, "add", np.arange(len(terms))).values():
            assert_same_bits(made.run(gpuidx).reshape(-1), wanted)


@pytest.mark.parametrize("updates", [5000, 100, 2], ids=["table", "regions", "sorted"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_sum_in_place_writes_only_the_places_that_it_reaches(dtype, updates):
    """Another thread may be writing the others. Here they lie in pages that cannot be written."""
    code = f"""
import ctypes, mmap, numpy as np, gpuidx
x = np.frombuffer(mmap.mmap(-1, 4 * mmap.PAGESIZE), "{dtype}")
rest = ctypes.c_void_p(x.ctypes.data + mmap.PAGESIZE)
assert not ctypes.CDLL(None).mprotect(rest, 3 * mmap.PAGESIZE, mmap.PROT_READ)
for reduction in "mean", "add":
    gpuidx.scatter(x, np.arange({updates}) % 100, 1, reduction=reduction, out=x)
print(int(x.sum(dtype=float)))"""
    assert run_python(code) == f"{updates + min(updates, 100)}\n"
