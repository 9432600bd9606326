"""What a call does before anything is computed, and what its graph moves."""

import dask
import dask.array as da
import numpy as np
import pytest
import torch
from dask.callbacks import Callback
from dask.optimization import cull
from dask.sizeof import sizeof

import gpuidx
from tests.dask.helpers import computed
from tests.helpers import assert_same_bits, peak_bytes

X = da.from_array(np.arange(24.0).reshape(8, 3), (3, 2))
INDICES = da.from_array(np.array([7, 0, 7, 2]), 2)


def explode(chunk):
    raise AssertionError("a chunk was computed")


def only_chunks(array, kept):
    """Any other chunk along the first axis fails if it is computed."""

    def guard(chunk, block_id):
        return chunk if block_id[0] in kept else explode(chunk)

    return array.map_blocks(guard, meta=array._meta)


def test_a_call_computes_nothing():
    x, indices = only_chunks(X, []), only_chunks(INDICES, [])
    for lazy in gpuidx.gather(x, indices), gpuidx.scatter(x, indices, 1.0, reduction="add"):
        assert isinstance(lazy, da.Array)
        with pytest.raises(AssertionError, match="a chunk was computed"):
            lazy.compute()


def test_known_indices_and_slices_leave_other_chunks_alone():
    x, whole = only_chunks(X, [0, 2]), X.compute()
    assert_same_bits(computed(gpuidx.gather(x, [7, 1, -1])), whole[[7, 1, 7]])
    assert_same_bits(computed(gpuidx.strided_slice(x, [7], [None], [-5])), whole[7::-5])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gpuidx.gather(X, INDICES, out=np.empty((4, 3))), TypeError, "gather: out cannot"),
        (lambda: gpuidx.gather(np.ones(3), [0], out=INDICES), TypeError, "out cannot be used"),
        (lambda: gpuidx.scatter(X, [0], 1, out=X), TypeError, "scatter: out cannot be used"),
        (lambda: gpuidx.gather(X, INDICES[INDICES > 0]), ValueError, "indices has unknown chunk"),
        (lambda: gpuidx.group(INDICES, 8), TypeError, "group: Dask arrays are not supported"),
        (lambda: gpuidx.segment_reduce(np.ones(8), INDICES), TypeError, "are not supported"),
        (lambda: gpuidx.gather(X, torch.tensor([0])), TypeError, "mix only with NumPy"),
        (lambda: gpuidx.gather(da.ma.masked_less(X, 0), [0]), TypeError, "chunks of numpy.ma"),
        (lambda: gpuidx.strided_slice(X, [INDICES[0]], [3]), TypeError, "starts must be known"),
        (lambda: gpuidx.strided_slice(np.ones(9), [INDICES[0]], [3]), TypeError, "starts"),
        (lambda: gpuidx.gather(X, [0], fill_value=X[0, 0]), TypeError, "fill_value must be known"),
        (lambda: gpuidx.gather(X, X), TypeError, "indices must have an integer dtype"),
        (lambda: gpuidx.gather(X, INDICES, axis=2), IndexError, "gather: axis"),
        (lambda: gpuidx.scatter(X, INDICES, X), ValueError, r"\(8, 3\)"),
        (lambda: gpuidx.scatter(X, INDICES, X[:4].astype("c16")), TypeError, "never cast"),
    ],
)
def test_refused_at_the_call(call, error, words):
    with Callback(start=explode), pytest.raises(error, match=words):
        call()


def test_cupy_chunks_are_refused(emulated):
    x = da.Array({("x", 0): None}, "x", ((2,),), meta=np.empty(0))
    x._meta = emulated.put(np.empty(0))
    with pytest.raises(TypeError, match=r"x has chunks of cupy\.ndarray"):
        gpuidx.gather(x, [0])


@pytest.mark.parametrize("x_chunks", [-1, 2])
@pytest.mark.parametrize("is_lazy", [True, False])
@pytest.mark.parametrize("name", ["gather", "gather_nd", "gather_elements", "scatter_elements"])
def test_a_bad_index_is_named_by_its_global_position(name, is_lazy, x_chunks):
    x, indices = np.zeros((6, 5)), np.zeros((7, 2), np.int32)
    indices[5, 1] = -9
    function, updates = getattr(gpuidx, name), [1.0] * name.startswith("scatter")
    with pytest.raises(IndexError) as eager:
        function(x, indices, *updates)
    given = da.from_array(indices, (2, 1)) if is_lazy else indices
    lazy = function(da.from_array(x, x_chunks), given, *updates)
    with pytest.raises(IndexError) as error:
        lazy.compute()
    assert str(error.value) == str(eager.value)


def test_calls_that_differ_share_no_task():
    calls = [
        lambda x, i: gpuidx.gather(x, i, mode="drop"),
        lambda x, i: gpuidx.gather(x, i, mode="drop", axis=1),
        lambda x, i: gpuidx.gather(x, i, mode="drop", fill_value=-0.0),
        lambda x, i: gpuidx.gather(x, i, mode="pad"),
        lambda x, i: gpuidx.scatter(x, i, 0.0, mode="drop"),
        lambda x, i: gpuidx.scatter(x, i, -0.0, mode="drop"),
        lambda x, i: gpuidx.scatter(x, i, 2.0, mode="drop", reduction="add"),
        lambda x, i: gpuidx.scatter(x, i, 2.0, mode="drop", reduction="add", include_self=False),
        lambda x, i: gpuidx.strided_slice(x, [0], [4]),
        lambda x, i: gpuidx.strided_slice(x, [1], [5]),
    ]
    indices = np.array([7, -1, 7, 9])
    together = dask.compute(*(call(X, da.from_array(indices, 2)) for call in calls))
    for call, result in zip(calls, together, strict=True):
        assert_same_bits(result, call(X.compute(), indices))


def test_objects_and_chained_calls():
    words = da.from_array(np.array(["a", None, (1, 2), 4.5], object), 2)
    lazy = gpuidx.gather(gpuidx.scatter(words, [3], words[:1]), INDICES, mode="drop")
    assert lazy.compute().tolist() == [0, "a", 0, (1, 2)]


def bytes_handed_on(lazy, stages):
    sizes = []

    def note(key, result, *_):
        if any(f"-{stage}-" in key[0] for stage in stages):
            sizes.append(sizeof(result))

    with Callback(posttask=note):
        dask.get(dict(lazy.dask), lazy.__dask_keys__())
    return sum(sizes)


@pytest.mark.parametrize("chunks", [4, 100])
def test_what_is_sent_follows_the_indices_and_not_the_chunks(chunks):
    x = da.zeros((1000, 8), chunks=(1000 // chunks, -1))
    indices = da.random.default_rng(0).integers(0, 1000, 50_000, chunks=25_000)
    updates = da.ones((50_000, 8), chunks=(25_000, -1))
    for lazy in gpuidx.gather(x, indices), gpuidx.scatter(x, indices, updates, reduction="add"):
        sent = bytes_handed_on(lazy, ["share", "read", "send"])
        assert updates.nbytes <= sent <= updates.nbytes + indices.nbytes


def test_the_graph_has_about_one_task_for_each_pair_of_chunks():
    x, indices = da.zeros((10**9, 64), chunks=(10**6, -1)), da.zeros(10**6, dtype=int, chunks=10**5)
    assert len(gpuidx.gather(x, indices).dask) < 1.3 * 1000 * 10
    assert len(gpuidx.scatter(x, indices, 1.0, reduction="add").dask) < 1.3 * 1000 * 10


def test_a_gather_keeps_its_chunks_to_the_configured_size():
    with dask.config.set({"array.chunk-size": "1MiB"}):
        lazy = gpuidx.gather(da.zeros((100, 1024), chunks=(10, -1)), np.zeros(1000, int))
    assert lazy.chunksize == (128, 1024)


def test_a_chunk_of_x_is_read_only_once_every_chunk_of_indices_is_routed():
    x, indices = da.zeros((100, 4), chunks=(10, -1)), da.zeros(40, dtype=int, chunks=10)
    graph = dict(gpuidx.gather(x, indices).dask)
    reads = [key for key in graph if "-read-" in key[0]]
    assert len(reads) == 40
    for read in reads:
        assert sum(key[0] == indices.name for key in cull(graph, [read])[0]) == 4


def test_known_and_lazy_indices_share_no_task():
    indices = np.array([7, 0])
    known, lazy = (gpuidx.gather(X, given) for given in (indices, da.from_array(indices, -1)))
    assert not any("gather" in key[0] for key in set(known.dask) & set(lazy.dask))


def test_objects_that_dask_hashes_alike_and_bare_0d_chunks():
    words = da.from_array(np.array(["x", "yy", "z"], object), 2)
    given = ["a-b", "c"], ["a", "b-c"], words[1]
    results = dask.compute(*(gpuidx.scatter(words, [0, 2], updates) for updates in given))
    assert ["".join(result) for result in results] == ["a-byyc", "ayyb-c", "yyyyyy"]


def test_broadcast_updates_are_not_expanded():
    x, row = da.zeros((100, 1024), chunks=(50, -1)), np.ones(1024)
    indices = np.arange(20_000) % 100

    def add():
        gpuidx.scatter(x, indices, np.broadcast_to(row, (20_000, 1024)))
        added = gpuidx.scatter(x, indices, row, reduction="add")
        assert_same_bits(computed(added), np.full(x.shape, 200.0))

    assert peak_bytes(add) < len(indices) * row.nbytes / 3


@pytest.mark.parametrize("chunks", [(0, 1), (1, 0)])
def test_an_array_of_a_key_broadcasts_along_an_axis_with_an_empty_chunk(chunks):
    rows, columns = np.array([[7], [0]]), np.array([2, 0, 2])
    result = gpuidx.at(X)[da.from_array(rows, ((2,), chunks)), columns].get()
    assert_same_bits(computed(result), X.compute()[rows, columns])
