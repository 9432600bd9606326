"""Worker processes, of which one may be lost."""

import os

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import gpuidx
from tests.helpers import assert_same_bits

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((120, 6)).astype(np.float32)
INDICES = RANDOM.integers(-120, 120, 3000)
UPDATES = (RANDOM.standard_normal((3000, 6)) * 10.0 ** RANDOM.integers(-3, 4, (3000, 1))).astype(
    "f"
)


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    impatient = dask.config.set({"distributed.comm.timeouts.connect": "5s"})  # of a lost worker
    with impatient, LocalCluster(n_workers=3, **options) as cluster, Client(cluster) as client:
        yield client


def pipeline(x, indices, updates):
    added = gpuidx.scatter(x, indices, updates, reduction="add")
    rows = gpuidx.gather(added, indices)
    columns = gpuidx.take_along_axis(rows, (indices % 6)[:, None], axis=1)
    patched = gpuidx.replace_slice(added, columns[:40], [None], [None], [-3])
    return gpuidx.strided_slice(patched, [5], [None], [2])


def chunked():
    return da.from_array(X, (25, 4)), da.from_array(INDICES, 700), da.from_array(UPDATES, 1100)


@pytest.mark.slow
def test_the_same_bits_with_any_workers_and_a_bad_index_among_them(client):
    wanted, workers = pipeline(X, INDICES, UPDATES), list(client.nthreads())
    for count in 1, 3:
        future = client.compute(pipeline(*chunked()), workers=workers[:count])
        assert_same_bits(future.result(), wanted)
        client.cancel(future)
    x, indices, _ = chunked()
    indices[2500] = 120
    with pytest.raises(IndexError, match=r"gather: indices\[2500\] is 120, but axis 0"):
        gpuidx.gather(x, indices).compute()


@pytest.mark.slow
def test_a_worker_is_lost_in_the_middle(client, tmp_path):
    def dies_once(chunk):
        try:
            (tmp_path / "died").touch(exist_ok=False)
        except FileExistsError:
            return chunk
        os._exit(1)

    # The worker dies holding a folded chunk, so that fold runs again.
    x, indices, updates = chunked()
    added = gpuidx.scatter(x, indices, updates, reduction="add").map_blocks(dies_once, meta=X)
    before = set(client.nthreads())
    result = pipeline(added, indices, updates).compute()
    assert before - set(client.nthreads())
    wanted = pipeline(gpuidx.scatter(X, INDICES, UPDATES, reduction="add"), INDICES, UPDATES)
    assert_same_bits(result, wanted)
