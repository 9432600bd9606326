"""Settings, threads and Numba, as a whole process meets them."""

import shutil
import threading
import time

import pytest

from gpuidx._backends.cpu import settings, threads
from tests.helpers import ROOT, run_python

LARGE_CALL = """
import os, sys, threading, numpy as np, gpuidx
def large_call():
    x, indices = np.zeros((999, 64), np.float32), np.arange(40_000) % 999
    return int(gpuidx.scatter(x, indices, np.ones((40_000, 64), np.float32), reduction="add").sum())
"""
SUM = 40_000 * 64


@pytest.mark.parametrize(
    ("name", "value"),
    [("NUM_THREADS", "0"), ("NUM_THREADS", "-2"), ("NUM_THREADS", "two"), ("NUMBA", "off")],
)
def test_a_bad_setting_is_named(name, value):
    last = run_python("import gpuidx", **{f"GPUIDX_{name}": value}).splitlines()[-1]
    assert last.startswith(f"ValueError: GPUIDX_{name} must be")
    assert last.endswith(f"got {value!r}")


@pytest.mark.parametrize(
    ("variables", "is_compiled", "most_threads"),
    [
        ({"GPUIDX_NUM_THREADS": "1"}, True, 1),
        ({"GPUIDX_NUM_THREADS": "2"}, True, 2),
        ({"GPUIDX_NUM_THREADS": "1", "GPUIDX_NUMBA": "0"}, False, 1),
    ],
)
def test_a_large_call_follows_the_settings(variables, is_compiled, most_threads):
    code = f"{LARGE_CALL}print(large_call(), 'numba' in sys.modules, threading.active_count())"
    assert run_python(code, **variables) == f"{SUM} {is_compiled} {most_threads}\n"


def test_the_default_is_the_cores_that_the_process_may_use():
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
from gpuidx._backends.cpu import settings
print(settings.current.threads)"""
    assert run_python(code) == "1\n"


def test_a_large_call_works_without_numba_and_warns_of_a_broken_one(tmp_path):
    absent = f"import sys; sys.modules['numba'] = None{LARGE_CALL}print(large_call())"
    assert run_python(absent) == f"{SUM}\n"
    (tmp_path / "numba.py").write_text("raise ImportError('needs an older NumPy')")
    printed = run_python(f"{LARGE_CALL}print(large_call())", PYTHONPATH=str(tmp_path))
    assert "gpuidx goes on without Numba, which failed: needs an older NumPy" in printed
    assert printed.endswith(f"{SUM}\n")


def test_calls_work_after_fork_and_at_exit():
    code = f"""{LARGE_CALL}
import atexit, warnings
warnings.simplefilter("ignore", DeprecationWarning)
large_call()
if not (child := os.fork()):
    print(large_call(), threading.active_count(), flush=True)
    os._exit(0)
os.waitpid(child, 0)
atexit.register(lambda: print(large_call()))"""
    assert run_python(code, GPUIDX_NUM_THREADS="2") == f"{SUM} 2\n{SUM}\n"


@pytest.mark.slow
def test_compiled_loops_are_kept_on_disk():
    code = f"{LARGE_CALL}print(large_call())"
    run_python(code)
    printed = run_python(code, NUMBA_DEBUG_CACHE="1")
    assert printed.count("data loaded") == 3
    assert "saved" not in printed


@pytest.mark.slow
def test_an_install_with_nowhere_to_keep_loops_works(tmp_path):
    # A file where each folder would go, since permissions do not stop root.
    shutil.copytree(ROOT / "gpuidx", tmp_path / "gpuidx", ignore=lambda *_: ["__pycache__"])
    blocker = tmp_path / "gpuidx/_backends/cpu/compiled/__pycache__"
    blocker.touch()
    code = f"{LARGE_CALL}print(large_call(), 'numba' in sys.modules, gpuidx.__file__)"
    printed = run_python(code, tmp_path, HOME=str(blocker), XDG_CACHE_HOME=str(blocker))
    assert printed == f"{SUM} True {tmp_path}/gpuidx/__init__.py\n"


@pytest.mark.parametrize("failing", [0, 3])
def test_an_error_in_any_thread_is_raised_once_all_have_stopped(failing):
    running, both_started = set(), threading.Barrier(2, timeout=30)

    def work(part):
        running.add(part)
        both_started.wait()
        time.sleep(0 if part == failing else 0.05)
        running.remove(part)
        if part == failing:
            raise KeyError(part)

    with settings.override(threads=2), pytest.raises(KeyError):
        threads.each(work, range(4), 2)
    assert running == set()
