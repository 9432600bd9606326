"""Arrays that are known only by the array API standard."""

import array_api_strict as xp
import numpy as np
import pytest

import gpuidx
from tests.helpers import OPERATORS, assert_same_results, every_operator


@pytest.mark.parametrize("name", OPERATORS)
def test_arrays_go_in_and_come_out(name):
    def fetch(array):
        assert array.__array_namespace__() is xp
        return np.from_dlpack(array)

    call = every_operator(name)[name]
    assert_same_results(call.map_arrays(xp.asarray).run(gpuidx), fetch, call)


def test_out_is_written_in_place():
    x = xp.zeros(3)
    assert gpuidx.scatter(x, xp.asarray([1]), 2, out=x) is x
    assert np.from_dlpack(x).tolist() == [0, 2, 0]


def test_the_result_stays_on_the_device_and_devices_do_not_mix():
    x = xp.zeros(3, device=xp.Device("device1"))
    assert gpuidx.gather(x, [0]).device == x.device
    with pytest.raises(TypeError, match="moves nothing between devices"):
        gpuidx.gather(x, xp.asarray([0]))


def test_an_array_that_cannot_lend_its_memory_is_refused():
    class Lazy:
        def __array_namespace__(self):
            return xp

    with pytest.raises(TypeError, match="no lazy or sparse ones"):
        gpuidx.gather(Lazy(), 0)
