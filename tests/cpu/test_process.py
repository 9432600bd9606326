"""Settings and threads, as a whole process meets them."""

import pytest

from tests.helpers import run_python

LARGE_CALL = """
import os, sys, threading, numpy as np, gpuidx
def large_call():
    x, indices = np.zeros((999, 64), np.float32), np.arange(40_000) % 999
    return int(gpuidx.scatter(x, indices, np.ones((40_000, 64), np.float32), reduction="add").sum())
def thread_count():
    return len(os.listdir("/proc/self/task"))
"""
SUM = 40_000 * 64
NO_OTHER_POOL = {"OPENBLAS_NUM_THREADS": "1"}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("NUM_THREADS", "0"),
        ("NUM_THREADS", "-2"),
        ("NUM_THREADS", "two"),
        ("COMPILED", "no"),
    ],
)
def test_a_bad_setting_is_named(name, value):
    last = run_python("import gpuidx", **{f"GPUIDX_{name}": value}).splitlines()[-1]
    assert last.startswith(f"ValueError: GPUIDX_{name} must be")
    assert last.endswith(f"got {value!r}")


@pytest.mark.parametrize(
    ("variables", "is_compiled", "threads"),
    [
        ({"GPUIDX_NUM_THREADS": "1"}, True, 1),
        ({"GPUIDX_NUM_THREADS": "3"}, True, 3),
        ({"GPUIDX_COMPILED": "0"}, False, 1),
    ],
)
def test_a_large_call_follows_the_settings(variables, is_compiled, threads):
    code = f"{LARGE_CALL}print(large_call(), '_gpuidx_loops' in sys.modules, thread_count())"
    assert run_python(code, **variables, **NO_OTHER_POOL) == f"{SUM} {is_compiled} {threads}\n"


def test_the_default_is_the_cores_that_the_process_may_use():
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from gpuidx._backends.cpu import settings
print(settings.current.threads)"""
    assert run_python(code) == "1\n"


def test_without_the_loops_numpy_does_the_work_and_the_self_check_says_so():
    check = "import runpy; runpy.run_module('gpuidx', run_name='__main__')"
    absent = "import sys; sys.modules.update(_gpuidx_loops=None, cupy=None); "
    plain, usual = (run_python(code).splitlines()[1] for code in (absent + check, check))
    assert "(NumPy alone, since the compiled loops were not built" in plain
    assert "(compiled loops" in usual
    assert plain.split("(")[0] == usual.split("(")[0]


def test_a_first_call_loads_nothing_and_opens_no_file():
    """So there is no cache to be damaged, and no loading to be interrupted."""
    code = f"""{LARGE_CALL}
events = []
sys.addaudithook(lambda event, _: event in ("import", "open") and events.append(_[0]))
print(large_call(), [name for name in events if not str(name).startswith("numpy")])"""
    assert run_python(code) == f"{SUM} []\n"


def test_calls_work_after_fork_and_at_exit():
    code = f"""{LARGE_CALL}
import atexit, warnings
warnings.simplefilter("ignore", DeprecationWarning)
large_call()
if not (child := os.fork()):
    print(large_call(), thread_count(), flush=True)
    os._exit(0)
os.waitpid(child, 0)
atexit.register(lambda: print(large_call()))"""
    assert run_python(code, GPUIDX_NUM_THREADS="2", **NO_OTHER_POOL) == f"{SUM} 2\n{SUM}\n"


def test_a_fork_and_an_exit_while_another_thread_is_in_a_call():
    code = f"""{LARGE_CALL}
import warnings
warnings.simplefilter("ignore", DeprecationWarning)
threading.Thread(target=lambda: list(iter(large_call, None)), daemon=True).start()
for _ in range(10):
    if not (child := os.fork()):
        os._exit(large_call() != {SUM})
    print(os.waitpid(child, 0)[1], end="")"""
    assert run_python(code, GPUIDX_NUM_THREADS="2") == "0" * 10


def test_the_gil_is_free_during_a_large_call():
    """With so long an interval, the main thread runs only if the other one gives way."""
    code = """
import sys, threading, numpy as np, gpuidx
sys.setswitchinterval(1000)
x, indices = np.zeros(1), np.broadcast_to(0, 2**26)
threading.Thread(target=lambda: gpuidx.scatter(x, indices, 1, reduction="add", out=x)).start()
print(x.item() < len(indices))"""
    assert run_python(code) == "True\n"
