"""Times each workload again with each tuning number halved and doubled."""

import argparse
import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

from bench import contest, report
from bench.contest import Contender, Pace
from bench.tables import markdown
from gpuidx._backends.cuda import tuning
from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._rehearsal import Rehearsed, launches_of

# The kernels are built for no more. The first is a limit of the arithmetic, and is never raised.
_MOST = {
    "narrow_offset_limit": 0,
    "few_longest": 1024,
    "narrow_span": 2048,
    "digit_bits": 9,
    "block_sort_keys": 4096,
    "rows_span": 1024,
    "sums_span": 2048,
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
    """The table is kept up to date, in case the run is cut short."""
    variants = [_with_change(default, name, value) for name, value in changes()]
    rows, has_failed = [], False
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / "sweep.md"
    for workload, call in report.calls(options, on_gpu=True):
        usual = _launches(default, call)
        differing = [each for each in variants if _launches(each, call) != usual]
        scores = contest.hold(call, answer(call), [default, *differing], pace)
        has_failed |= any(score.problem for score in scores.values())
        before = scores.pop(default.name).seconds
        for name, score in scores.items():
            gain = f"{before / score.seconds:.2f}" if before and score.seconds else score.problem
            rows.append([workload.name, name.removeprefix("gpuidx, "), gain])
        table = markdown(["Workload", "A change that alters its launches", "Speed-up"], rows)
        path.write_text(f"{table}\n")
    print(path.read_text())
    return has_failed


def _with_change(default: Contender, name: str, value: int) -> Contender:
    # One table for all turns, or each would begin by planning its call again.
    table = dataclasses.replace(tuning.current, **{name: value})
    setting = partial(mock.patch.object, tuning, "current", table)
    return dataclasses.replace(default, name=f"gpuidx, {name}={value}", setting=setting)


def _launches(contender: Contender, call: HostCall) -> list[Rehearsed]:
    with contender.setting():
        return launches_of(call, 0)
