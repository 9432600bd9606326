"""Where another implementation agrees with gpuidx's rules. A difference need not be its bug."""

import inspect
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall, Outcome, observe
from gpuidx.conformance._cases import Case
from gpuidx.conformance._devices import Cpu
from gpuidx.conformance._selection import select, why_skipped
from gpuidx.conformance._verdicts import expected, stored_digests

Perform = Callable[[HostCall], Any]
# Gives the options of a call that an implementation does not take.
Lacks = Callable[[HostCall], Collection[str]]

STATUSES = ("agrees", "NaN bits", "differs", "varies", "refuses", "no operation", "skipped")


class Finding(NamedTuple):
    """What one case showed.

    `status` is one of "agrees", "NaN bits" (which alone differ), "differs", "varies" (between
    runs), "refuses" (it raised where a result was due), "no operation" and "skipped".
    """

    operation: str  # the function, with its reduction
    status: str
    detail: str = ""


def compare(implementation: Any, *, words: str = "", repeat: int = 2) -> dict[str, Finding]:
    """Run the cases through another implementation, and give a finding for each by name.

    Parameters
    ----------
    implementation : module or object
        Has any of gpuidx's functions, with their signatures, on NumPy arrays. One that is missing
        or raises `NotImplementedError` counts as no operation. An option that a function lacks is
        left out, if the right result is the same without it; otherwise the case counts as no
        operation too. Errors are judged by type alone.
    words : str
        Only the cases whose names hold all these words.
    repeat : int
        How many times each case runs.
    """
    if type(repeat) is not int or repeat < 1:
        raise ValueError(f"compare: repeat must be a whole number from 1 up; got {repeat!r}")
    if not (cases := select(words)):
        raise ValueError(f"compare: no case is named {words!r}")

    def perform(call: HostCall) -> Any:
        if not hasattr(implementation, call.function.partition(".")[0]):
            raise NotImplementedError(call.function)
        if "order" in call.kwargs and not hasattr(implementation, "Groups"):
            raise NotImplementedError("Groups")
        return call.run(implementation)

    return findings(perform, cases, repeat, partial(_lacking_options, implementation))


def _lacking_options(implementation: Any, call: HostCall) -> Collection[str]:
    try:
        bound = call.bound(implementation)
        parameters = inspect.signature(bound.func).parameters
    except Exception:  # running the call will show it
        return ()
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return ()
    return [name for name in bound.keywords if name not in parameters]


def tabulate(findings: Mapping[str, Finding]) -> str:
    """Count the findings by operation and status, as a Markdown table."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for finding in sorted(findings.values()):
        counts[finding.operation][finding.status] += 1
    counts["all"] = sum(counts.values(), Counter())
    shown = [status for status in STATUSES if counts["all"][status]]
    rows = [["Operation", *shown], ["---", *["---:"] * len(shown)]]
    rows += [
        [name, *(str(each[status] or "") for status in shown)] for name, each in counts.items()
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def findings(
    perform: Perform, cases: Iterable[Case], repeat: int, lacks: Lacks = lambda call: ()
) -> dict[str, Finding]:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return {case.name: _finding(perform, lacks, case, repeat) for case in cases}


def _finding(perform: Perform, lacks: Lacks, case: Case, repeat: int) -> Finding:
    if why := why_skipped(case, on_gpu=False):
        return Finding("not run", "skipped", why)
    call = case.build()
    operation, lacking = _operation(call), lacks(call)
    if lacking and not _is_the_same_without(lacking, case):
        return Finding(operation, "no operation", ", ".join(f"{name}=" for name in lacking))
    first = observe(call.without(lacking), perform)
    if isinstance(first.error, NotImplementedError):
        return Finding(operation, "no operation", str(first.error))
    for _ in range(repeat - 1):
        if difference := observe(case.build().without(lacking), perform).difference_from(first):
            return Finding(operation, "varies", difference)
    if first.digest() == stored_digests()[case.name]:
        return Finding(operation, "agrees")
    right = expected(case.build())
    if not (difference := first.difference_from(right)):
        return Finding(operation, "agrees")
    if first.error and not right.error:
        return Finding(operation, "refuses", difference)
    is_nan_alone = not _without_nan_bits(first).difference_from(_without_nan_bits(right))
    return Finding(operation, "NaN bits" if is_nan_alone else "differs", difference)


def _is_the_same_without(options: Collection[str], case: Case) -> bool:
    outcome = observe(case.build().without(options), Cpu().perform)
    return outcome.digest() == stored_digests()[case.name]


def _operation(call: HostCall) -> str:
    reduction = None if call.error else call.kwargs.get("reduction")
    return f"{call.function} {reduction}" if reduction else call.function


def _without_nan_bits(outcome: Outcome) -> Outcome:
    def quiet(array: HostArray) -> HostArray:
        if array.dtype.kind == "c":
            return quiet(np.stack([array.real, array.imag]))
        is_float = "float" in array.dtype.name
        return (
            np.where(np.isnan(array), np.array(np.nan, array.dtype), array) if is_float else array
        )

    return Outcome(outcome.error, {name: quiet(array) for name, array in outcome.arrays.items()})
