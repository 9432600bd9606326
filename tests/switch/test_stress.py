"""The switch among threads and forks. A fault is a crash or a hang, so each test runs
one of these functions in a process of its own.
"""

import os
import random
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import gpuidx.torch
from tests.helpers import run_python
from tests.switch.test_switch import total

INDICES = torch.arange(4000) % 10


def write_until(done):
    """Integers add up alike in torch's kernel and in gpuidx's."""
    ones = torch.ones(len(INDICES), 8, dtype=torch.int64)
    while not done.is_set():
        assert (ones.new_zeros(10, 8).index_add(0, INDICES, ones) == 400).all()


def beside_three_writers(work):
    done = threading.Event()
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write_until, done) for _ in range(3)]
        try:
            work()
        finally:
            done.set()
    for writer in writers:
        writer.result()


def turn_switches(seed):
    choose, switches = random.Random(seed), []
    for _ in range(300):
        if switches and choose.random() < 0.6:
            switches.pop(choose.randrange(len(switches))).disable()
        else:
            switches.append(gpuidx.torch.enable())
            assert total() == 2
        time.sleep(choose.random() / 5000)
    for switch in switches:
        switch.disable()


def turn_among_threads(seed):
    def turn_in_two_threads():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(turn_switches, [seed, -1 - seed]))

    beside_three_writers(turn_in_two_threads)
    assert total() == 1


def fork_among_threads(seed):
    def fork_often():
        for _ in range(25):
            time.sleep(choose.random() / 500)
            if not (child := os.fork()):
                signal.alarm(60)
                with gpuidx.torch.enable() as own:
                    is_right = total() == 2
                os._exit(not (is_right and own.calls == {"index_add": 1}))
            assert os.waitpid(child, 0)[1] == 0

    choose = random.Random(seed)
    warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
    with gpuidx.torch.enable():
        beside_three_writers(fork_often)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("stress", [turn_among_threads, fork_among_threads])
def test_the_process_survives(stress, seed):
    code = f"""import sys, torch, {__name__} as stresses
torch.set_num_threads(1)
sys.setswitchinterval(1e-5)
stresses.{stress.__name__}({seed})
print("survived")"""
    assert run_python(code) == "survived\n"
