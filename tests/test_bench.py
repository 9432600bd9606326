"""The benchmarks at small sizes, so that none meets a typo when it first meets real hardware."""

import json

import numpy as np
import pytest

from bench import at, contest, cpu, dask, gpu, host, scaling, threads
from bench.contest import Contender
from bench.cpu_workloads import CPU_WORKLOADS
from bench.gpu_workloads import GPU_WORKLOADS
from bench.workloads import WORKLOADS
from gpuidx.conformance._calls import call


@pytest.mark.parametrize(
    ("module", "flag", "least", "listed"),
    [
        (cpu, "--small", 5, [*WORKLOADS, *CPU_WORKLOADS]),
        (gpu, "--emulate", 7, WORKLOADS + GPU_WORKLOADS),
    ],
    ids=["cpu", "gpu"],
)
@pytest.mark.slow
def test_every_workload_runs_beside_every_peer(module, flag, least, listed, tmp_path):
    assert module.main([flag, "--output", str(tmp_path)]) == 0
    (report,) = tmp_path.glob("*.json")
    workloads = json.loads(report.read_text())["workloads"]
    assert list(workloads) == [workload.name for workload in listed]
    for workload, scores in zip(listed, workloads.values(), strict=True):
        assert len(scores) >= (3 if workload in CPU_WORKLOADS else least)
        assert all(score["seconds"] and not score["problem"] for score in scores.values())
    for suffix in ".md", ".svg":
        assert WORKLOADS[-1].name in report.with_suffix(suffix).read_text()


def test_the_sweep_times_the_changes_that_alter_a_launch(tmp_path):
    assert gpu.main(["--emulate", "--sweep", "-k", "Bags", "--output", str(tmp_path)]) == 0
    table = (tmp_path / "sweep.md").read_text()
    assert "segment_strip_words=16" in table
    assert "digit_bits" not in table


def test_a_wrong_or_varying_contender_is_reported():
    x, noise = np.arange(1, 5, dtype=np.float32), iter(np.arange(99, dtype=np.float32) / 1e5)
    idioms = {
        "right": x.copy,
        "varying": lambda: x + next(noise),
        "wrong": lambda: -x,
        "gpuidx, nearly": lambda: np.nextafter(x, 9),
    }
    contenders = [Contender(name, lambda _, run=run: [run]) for name, run in idioms.items()]
    scores = contest.hold(call("gather", x), x, contenders, contest.QUICK)
    assert [score.same_bits_twice for score in scores.values()] == [True, False, True, True]
    assert [score.seconds is None for score in scores.values()] == [False, False, True, True]


@pytest.mark.slow
def test_the_hosts_cost(capsys):
    host.main(calls=2)
    printed = capsys.readouterr().out
    assert "| row add, sorted | 7 |" in printed
    assert "| A new count, µs | Ratio |" in printed


def test_at(capsys):
    at.main(["--small"])
    assert capsys.readouterr().out.count("\n| `x[") == len(list(at.jobs(32)))


def test_threads(capsys):
    threads.main(["--small"])
    rows = capsys.readouterr().out.count("\n| Into ")
    assert rows == len(threads.PLACES) * len(threads.PATTERNS)


def test_scaling(capsys):
    scaling.main(["--small"])
    assert capsys.readouterr().out.count("\n| ") == 2 + len(scaling.JOBS)


@pytest.mark.slow
def test_dask(capsys):
    assert dask.main(["--small"]) == 0
    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in dask.JOBS)
