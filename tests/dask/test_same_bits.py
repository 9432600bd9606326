"""Any chunking of any operand gives the reference's bits."""

import zlib

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuidx.conformance._cases import CASES, builders
from gpuidx.conformance._cases.registry import FOLDS
from gpuidx.conformance._random import Random
from tests.dask.helpers import assert_matches_reference, is_array
from tests.test_properties import geometries, index_dtypes, modes, moved_dtypes

seeds = st.integers(0, 2**32)


def is_supported(call):
    is_segment = call.function.startswith(("group", "segment_"))
    parts = call.args[1 + (call.function != "at.get") :] if call.function.startswith("at.") else ()
    has_mask = any(
        part is True or part is False or getattr(part, "dtype", 0) == np.bool_ for part in parts
    )
    is_vast = any(array.size > 2**24 for array in call.arrays().values())  # Dask would copy it
    return (
        not (is_segment or is_vast or has_mask)
        and "out" not in call.kwargs
        and is_array(call.args[0])
    )


@pytest.mark.slow
def test_a_fifth_of_the_conformance_cases():
    cases = [case for case in CASES.values() if not case.is_large]
    chosen = [case for case in cases if zlib.crc32(case.name.encode()) % 5 == 0]
    supported = [case for case in chosen if is_supported(case.build())]
    assert len(supported) > 400
    for seed, case in enumerate(supported):
        assert_matches_reference(case.build, seed, case.name)


@given(
    seeds, geometries(), moved_dtypes, modes, modes, index_dtypes, st.sampled_from([1, 64, 2**20])
)
def test_gathers(seed, geometry, dtype, drawn, mode, index_dtype, chunk_bytes):
    def build():
        random = Random(str(seed))
        base = builders.gathering(random, geometry, dtype, drawn, index_dtype)
        return builders.with_options(base, mode=mode, fill_value=random.bits((), dtype)[()])

    with dask.config.set({"array.chunk-size": chunk_bytes}):
        assert_matches_reference(build, seed)


@given(
    seeds,
    geometries(),
    st.sampled_from([*FOLDS, *[("float32", None), ("float16", "add")] * 20]),
    modes,
    st.booleans(),
    st.data(),
)
def test_scatters(seed, geometry, fold, mode, include_self, data):
    base = builders.scattering(Random(str(seed)), geometry, *fold, mode)
    updates = base.args[2]
    kept = [data.draw(st.sampled_from([slice(None), slice(None), slice(1)])) for _ in updates.shape]
    base = builders.with_argument(base, 2, updates[(*kept, ...)])
    if fold[1]:
        base = builders.with_options(base, include_self=include_self)
    assert_matches_reference(lambda: base, seed)
