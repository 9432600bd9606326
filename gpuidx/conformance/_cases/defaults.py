"""Twins of other cases, with the same inputs and none of the options that choose how to sum."""

import re

from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._cases.options import without_options
from gpuidx.conformance._cases.registry import CASES, DEFAULT, Case
from gpuidx.conformance._random import Random

_TWINNED = re.compile(
    r"fold/\w+/(add|mean)/(exclude_self/(typical|special)|tiles|segments)"
    r"|fold/(bool|u?int\d+)/mul/segments|fold/weighted/\w+/\w+/by_head/3/add|fold/bool_bytes/.*"
    r"|exact/\w+/(add|mean)/(cancelling|ties)|exact/operator/.*"
    r"|at/\w+/(add/raise|mean\w*/drop)"
)


def _twin(_: Random, case: Case) -> HostCall:
    return without_options(case.build())


def add_twins() -> None:
    for name in list(filter(_TWINNED.fullmatch, CASES)):
        case = CASES[name]
        CASES[DEFAULT + name] = Case(DEFAULT + name, _twin, (case,), case.tuning)
