import dask.array as da
import numpy as np

import gpuidx
from gpuidx.conformance._calls import observe
from gpuidx.conformance._verdicts import expected


def random_chunks(random, shape):
    """Uneven, and now and then with an empty chunk."""
    most = 3 if len(shape) < 4 else 2 if len(shape) < 6 else 1
    cuts = (np.sort(random.integers(0, n + 1, random.integers(0, most + 1))) for n in shape)
    return tuple(tuple(np.diff([0, *cut, n]).tolist()) for cut, n in zip(cuts, shape, strict=True))


def on_dask(call, seed):
    """Chunk one operand at random, and each of the others more often than not."""
    random = np.random.default_rng(seed)
    operands = [a for a in call.args[: 2 if "slice" in call.function else 3] if is_array(a)]
    chosen = operands[random.integers(len(operands))]

    def chunked(array):
        if array is chosen or (any(array is a for a in operands) and random.random() < 0.7):
            # Without a name, Dask does not hash or copy.
            return da.from_array(array, random_chunks(random, array.shape), name=False)
        return array

    return call.map_arrays(chunked).run(gpuidx)


def is_array(value):
    return isinstance(value, np.ndarray)


def computed(lazy):
    """Check what Dask takes on trust: that each chunk has the shape and dtype declared."""
    result = np.empty(lazy.shape, lazy.dtype)
    chunks = da.compute(*lazy.to_delayed().flat, scheduler="synchronous")
    for region, chunk in zip(da.core.slices_from_chunks(lazy.chunks), chunks, strict=True):
        part = result[(*region, ...)]
        assert (type(chunk), chunk.shape, chunk.dtype) == (np.ndarray, part.shape, part.dtype)
        part.view(f"V{part.itemsize}")[...] = chunk.view(f"V{part.itemsize}")
    return result


def assert_matches_reference(build, seed, name=None):
    outcome = observe(build(), lambda call: computed(on_dask(call, seed)))
    assert outcome.difference_from(expected(build())) is None, name
