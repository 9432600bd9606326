"""ci/gpu, as far as it can run without a GPU, so that the rare run on one is not lost to a typo."""

import os
import subprocess
import sys
from unittest import mock

import pytest

from ci import gpu_needs
from gpuidx.conformance._cases import CASES
from gpuidx.conformance._compiling import kernels_of
from tests.cuda import sample
from tests.cuda.variants import VARIANTS
from tests.helpers import ROOT

# Stands in for Python and for compute-sanitizer. It says how it was called, and fails on a word.
STAND_IN = """#!/bin/sh
echo "called: $*" | tr '\\n' ' ' && echo
case "$*" in *"$FAIL_ON"*) exit 1;; esac
"""


def run_script(folder, *steps, fail_on="nothing"):
    for name in "python3", "compute-sanitizer":
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "FAIL_ON": fail_on}
    command = [ROOT / "ci" / "gpu", folder / "out", *steps]
    status = subprocess.run(command, env=variables, capture_output=True).returncode
    report = folder / "out" / "report.md"
    return status, report.read_text() if report.exists() else None


def test_a_failure_stops_no_later_step(tmp_path):
    status, report = run_script(tmp_path, fail_on="racecheck")
    assert status == 1
    assert report.endswith("\nFAILED: compute-sanitizer\n")
    for tool in "memcheck", "racecheck", "initcheck", "synccheck":
        assert f"called: --tool {tool} " in report
    assert "called: -m bench.training --device cuda" in report
    assert "called: -m bench.gpu --sweep" in report


def test_a_step_runs_alone_after_the_check_and_the_compiling(tmp_path):
    status, report = run_script(tmp_path, "benchmarks")
    titles = [line[3:] for line in report.splitlines() if line.startswith("## ")]
    first = ["Packages and GPU", "Building the CPU's loops", "Compiling every kernel"]
    assert (status, titles) == (0, [*first, "Benchmarks"])


def test_nothing_runs_without_the_packages_or_for_a_misspelt_step(tmp_path):
    assert run_script(tmp_path, "test") == (2, None)
    status, report = run_script(tmp_path, fail_on="gpu_needs")
    assert (status, report.count("called:")) == (1, 1)


@pytest.mark.parametrize(
    ("package", "step", "is_needed"),
    [("array_api_compat", "conformance", True), ("jax", "tests", True), ("jax", "sweep", False)],
)
def test_a_missing_package_is_named(emulated, package, step, is_needed):
    with mock.patch.dict(sys.modules, {package: None}), mock.patch.object(sys, "path", sys.path[:]):
        assert gpu_needs.main([step]) == (f"Missing: {package}" if is_needed else None)


@pytest.mark.slow
def test_the_sanitizers_sample_launches_every_kernel(emulated):
    names = sample.sample()
    kernels = kernels_of([CASES[name] for name in names], 0)
    assert {kernel.name.split("<")[0] for kernel in kernels} == VARIANTS.keys()
    assert len(names) < 300
