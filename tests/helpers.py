import numpy as np

from gpuidx.conformance._calls import observe
from gpuidx.conformance._verdicts import expected

# Changes to the tuning table that send small calls to each kernel.
_SORTED = {"tiles_row_bytes": 0, "few_always": 0, "few_longest": 0}
FORCING = {
    "default": {},
    "few": {"tiles_row_bytes": 0, "few_always": 1024},
    "tiles": {"tiles_row_bytes": 2**30, "tiles_many_lines": 0, "tiles_places_per_update": 2**30},
    "sorted": _SORTED,
    "long_runs": {
        **_SORTED,
        "rows_longest_run": 2,
        "rows_block_words": 8,
        "flat_longest_run": 2,
        "flat_span": 8,
        "digit_bits": 3,
        "longest_segment": 0,
    },
    "wide": {**_SORTED, "narrow_offset_limit": 0},
    "special_moves": {"unaligned_row_bytes": 16, "transpose_extent": 2},
}


def assert_same_bits(actual, wanted):
    actual, wanted = np.asarray(actual), np.asarray(wanted)
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    assert actual.tobytes() == wanted.tobytes(), f"\n{actual!r}\nis not\n{wanted!r}"


def assert_matches_reference(device, build):
    """`build` gives the same call each time, on new arrays, since a call may write to them."""
    wanted, outcome = expected(build()), observe(build(), device.perform)
    assert outcome.difference_from(wanted) is None
    if wanted.error:
        assert isinstance(wanted.error, IndexError | ValueError)
        assert str(wanted.error) in str(outcome.error)


def kernels_run(gpu):
    """Without their template arguments."""
    return [name.split("<")[0] for name in gpu.kernels]
