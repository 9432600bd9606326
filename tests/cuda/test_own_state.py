"""The paths for order-free folds take any fold with a state of its own, here a planted one."""

from unittest import mock

import numpy as np
import pytest

from gpuidx._backends.cuda import sources, tuning
from gpuidx._backends.cuda.launch_plan import Builder
from gpuidx._backends.cuda.launches import long_folds, tables
from gpuidx.conformance._calls import call
from gpuidx.conformance._devices import Cuda
from tests.cuda import nvrtc
from tests.helpers import FORCING, assert_same_bits, kernels_run

# The highest value, times how often it occurs, plus the value that came last.
PLANTED = """
struct Peak { u32 highest, occurrences, last_rank, last, unused[2]; };
struct Peaks : FoldBase<u32, Peak> {
  static constexpr bool kRanks = true;
  DEVICE static Peak lift(u32 item, u64 rank) { return {item, 1, u32(rank), item, {}}; }
  DEVICE static Peak step(Peak a, Peak b) {
    const u32 highest = larger(a.highest, b.highest);
    const u32 in_a = a.highest == highest ? a.occurrences : 0;
    const u32 in_b = b.highest == highest ? b.occurrences : 0;
    const u32 last = a.last_rank > b.last_rank ? a.last : b.last;
    return {highest, in_a + in_b, larger(a.last_rank, b.last_rank), last, {}};
  }
  DEVICE static u32 finish(Peak peak, u64) { return peak.highest * peak.occurrences + peak.last; }
};
"""
STATE_BYTES = 24
TAKING_IT = ("fold_tables.cu", "merge_tables.cu", "fold_long_runs.cu")
source_of = sources.source_of


def with_planted(file):
    return source_of(file) + PLANTED if file in TAKING_IT else source_of(file)


@pytest.mark.parametrize(
    ("forcing", "kernels"),
    [
        ("tables", ["fold_tables", "merge_tables"]),
        ("long_runs", ["fold_narrow", "fold_long_runs"]),
        ("pieces", ["fold_narrow", "fold_long_runs", "fold_long_runs"]),
    ],
)
def test_a_planted_fold(gpu, forcing, kernels):
    random = np.random.default_rng(0)
    indices, updates = random.integers(5, size=9000), random.integers(1, 40, 9000, np.uint32)
    groups = (updates[indices == place] for place in range(5))
    wanted = np.uint32([g.max() * (g == g.max()).sum() + g[-1] for g in groups])
    launch = Builder.launch

    def launch_planted(builder, name, parameters, *others, **options):
        launch(
            builder,
            name,
            ("Peaks",) if f"{name}.cu" in TAKING_IT else parameters,
            *others,
            **options,
        )

    with (
        tuning.override(**FORCING[forcing]),
        mock.patch.object(sources, "source_of", with_planted),
        mock.patch.object(Builder, "launch", launch_planted),
        mock.patch.object(tables, "state_size", return_value=STATE_BYTES),
        mock.patch.object(long_folds, "state_size", return_value=STATE_BYTES),
    ):
        made = call(
            "scatter", np.zeros(5, np.uint32), indices, updates, reduction="max", include_self=False
        )
        assert_same_bits(Cuda(0).perform(made), wanted)
    assert not hasattr(gpu, "kernels") or kernels_run(gpu)[-len(kernels) :] == kernels


@pytest.mark.parametrize("file", TAKING_IT)
def test_nvidias_compiler_keeps_such_a_state_in_registers(file):
    name = f"{file.removesuffix('.cu')}<Peaks>"
    assert nvrtc.resources(nvrtc.compile_source(with_planted(file), [name]), name).local_bytes == 0
