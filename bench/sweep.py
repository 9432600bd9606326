"""Times each workload without each optional kernel, then with each number halved and doubled."""

import argparse
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

from bench import contest, report
from bench.contest import Contender, Pace, with_options
from bench.tables import markdown
from gpuidx._backends.cuda import tuning
from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._rehearsal import Rehearsed, launches_of

_NEVER = 2**40
# The kernels that another can stand in for, and the tuning numbers that turn each off.
TURNS_OFF: dict[str, dict[str, int]] = {
    "gather_unaligned": {"unaligned_row_bytes": _NEVER},
    "transpose": {"transpose_extent": _NEVER},
    "scatter_tiles": {"tiles_row_bytes": 0},
    "overwrite_last": {"last_comparisons": 0},
    "fold_tables": {"table_cells": 0, "bucket_cells": 0},
    "fold_narrow": {"narrow_row_bytes": 0},
    "radix_block": {"block_sort_keys": 0},
    "radix_ranges": {"ranges_slots": 0},
}

# The kernels are built for no more. The first is a limit of the arithmetic, and is never raised.
_MOST = {
    "narrow_offset_limit": 0,
    "few_folded": 1024,
    "narrow_span": 2048,
    "digit_bits": 9,
    "block_sort_keys": 4096,
    "rows_span": 1024,
    "ranges_slots": 2**15,
}


def changes() -> list[tuple[str, int]]:
    return [
        (name, changed)
        for name, value in dataclasses.asdict(tuning.current).items()
        for changed in (value // 2, 2 * value)
        if changed <= _MOST.get(name, changed)
    ]


def run(
    options: argparse.Namespace, default: Contender, answer: Callable[[HostCall], Any], pace: Pace
) -> int:
    """The tables are kept up to date, in case the run is cut short."""
    losses: list[list[Any]] = []
    gains: list[list[Any]] = []
    problems: list[str | None] = []
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / "sweep.md"

    def compare(
        rows: list[list[Any]], name: str, call: HostCall, changed: dict[str, Contender], power: int
    ) -> None:
        """Add each one's time over the default's, to the `power` of 1 or -1."""
        if changed:
            scores = contest.hold(call, answer(call), [default, *changed.values()], pace)
            problems.extend(score.problem for score in scores.values())
            usual = scores[default.name]
            for label, contender in changed.items():
                score = scores[contender.name]
                ratio = usual.seconds and score.seconds and (score.seconds / usual.seconds) ** power
                rows.append([name, label, f"{ratio:.2f}" if ratio else score.problem or ""])
        first = markdown(["Workload", "A kernel that is turned off", "Slow-down"], losses)
        second = markdown(["Workload", "A change that alters its launches", "Speed-up"], gains)
        path.write_text(f"{first}\n\n{second}\n")

    without = {
        kernel: _with_changes(default, f"no {kernel}", numbers)
        for kernel, numbers in TURNS_OFF.items()
    }
    for workload, built in report.calls(options, on_gpu=True):
        for name, call in both_sums(workload.name, built):
            compare(losses, name, call, {k: without[k] for k in removable(call)}, 1)

    labelled = {f"{name}={value}": {name: value} for name, value in changes()}
    variants = {label: _with_changes(default, label, each) for label, each in labelled.items()}
    for workload, call in report.calls(options, on_gpu=True):
        usual = _launches(default, call)
        differing = {k: each for k, each in variants.items() if _launches(each, call) != usual}
        compare(gains, workload.name, call, differing, -1)
    print(path.read_text())
    return any(problems)


def both_sums(name: str, call: HostCall) -> Iterator[tuple[str, HostCall]]:
    """Some kernels serve only the sums that are not exact."""
    yield name, call
    if contest.sums_floats(call):
        yield f"{name}, exact=False", with_options(call, exact=False)


def removable(call: HostCall) -> Iterator[str]:
    """The optional kernels that a call launches, and can do without."""

    def kernels(**numbers: int) -> set[str]:
        with tuning.override(**numbers):
            return {launch.kernel.name.split("<")[0] for launch in launches_of(call, 0)}

    usual = kernels()
    return (k for k, numbers in TURNS_OFF.items() if k in usual and k not in kernels(**numbers))


def _with_changes(default: Contender, label: str, numbers: dict[str, int]) -> Contender:
    # One table for all turns, or each would begin by planning its call again.
    table = dataclasses.replace(tuning.current, **numbers)
    setting = partial(mock.patch.object, tuning, "current", table)
    return dataclasses.replace(default, name=f"gpuidx, {label}", setting=setting)


def _launches(contender: Contender, call: HostCall) -> list[Rehearsed]:
    with contender.setting():
        return launches_of(call, 0)
