"""Every reduction of every dtype, in shapes that take each kernel that folds."""

import itertools

import numpy as np

from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._cases import builders
from gpuidx.conformance._cases.builders import elements, rows, tuples
from gpuidx.conformance._cases.registry import COMPLEX, FLOATS, FOLDS, family
from gpuidx.conformance._random import Random

# A row of 8 numbers fills whole vectors, and a row of 3 cannot.
_PATHS = {
    "few": tuples((4, 5, 3), (40, 2)),
    "few_vectors": tuples((4, 5, 8), (40, 2)),
    "tiles": elements((3, 25), (3, 70), axis=1),
    "rows": tuples((15, 20, 3), (1030, 2)),
    "rows_vectors": tuples((15, 20, 8), (1030, 2)),
    "flat": tuples((15, 20), (3300, 2)),
}
_SEGMENT_ROWS = {"segments": 3, "segments_vectors": 8}
_FLOAT_FOLDS = [fold for fold in FOLDS if fold[0] in FLOATS + COMPLEX]


def _fold(random: Random, dtype: str, reduction: str, path: str, flavor: str) -> HostCall:
    if path in _SEGMENT_ROWS:
        lengths = random.below(5, (30,))
        lengths[7] = 200
        x = (40, _SEGMENT_ROWS[path])
        return builders.reducing(random, x, lengths, dtype, reduction, "drop", flavor=flavor)
    base = builders.scattering(random, _PATHS[path], dtype, reduction, "drop", flavor=flavor)
    if len(indices := base.args[1]) > 1000:
        # A hot place, whose run is the last in its span.
        indices[::2] = indices[::3] = (14, 19)
    return base


@family("fold", FOLDS, [*_PATHS, *_SEGMENT_ROWS])
def _ordinary(random: Random, dtype: str, reduction: str, path: str) -> HostCall:
    base = _fold(random, dtype, reduction, path, reduction)
    if path in _SEGMENT_ROWS:
        return base
    return builders.with_options(base, include_self=random.choice((True, False)))


@family("fold", FOLDS, ("include_self", "exclude_self"), ["typical"])
@family("fold", _FLOAT_FOLDS, ("include_self", "exclude_self"), ("special", "subnormal"))
def _starting(random: Random, dtype: str, reduction: str, start: str, flavor: str) -> HostCall:
    geometry = rows((60, 4), (90,))
    base = builders.scattering(
        random, geometry, dtype, reduction, flavor=None if flavor == "typical" else flavor
    )
    return builders.with_options(base, include_self=start == "include_self")


@family("fold", _FLOAT_FOLDS, ("few_vectors", "flat", "segments"), ("special", "subnormal"))
def _edges(random: Random, dtype: str, reduction: str, path: str, flavor: str) -> HostCall:
    return _fold(random, dtype, reduction, path, flavor)


@family("fold/bool_bytes", ("add", "mul"), ("tiles", "few", "segments"))
def _bools_that_are_not_0_or_1(random: Random, reduction: str, path: str) -> HostCall:
    base = _fold(random, "bool", reduction, path, reduction)
    for array in base.arrays().values():
        if array.dtype == bool:
            array.view(np.uint8)[...] *= random.bits(array.shape, "uint8")
    return base


@family(
    "fold/weighted",
    [*zip(FLOATS, FLOATS, strict=True), *itertools.product(FLOATS[:2], ["float32"])],
    ("by_row", "by_head", "by_element"),
    (3, 8),
    ("add", "special", "subnormal"),
)
def _weighted(
    random: Random, dtype: str, weight: str, kind: str, width: int, flavor: str
) -> HostCall:
    lengths = random.below(4, (12,))
    lengths[5] = 150 if flavor == "add" else 2
    base = builders.reducing(random, (20, 2, width), lengths, dtype, "add", "pad", flavor=flavor)
    indices = base.kwargs["indices"]
    shape = (len(indices), 2, width)[: {"by_row": 1, "by_head": 2, "by_element": 3}[kind]]
    weights = random.numbers(shape, weight, "special" if flavor == "special" else "mul")
    weights[indices < 0] = np.nan
    return builders.with_options(base, weights=weights)


@family("fold/weighted/direct", FLOATS)
def _weighted_without_indices(random: Random, dtype: str) -> HostCall:
    base = builders.reducing(random, (30, 8), np.array([4, 0, 20, 6]), dtype)
    return builders.with_options(base, indices=None, weights=random.numbers((30,), dtype))
