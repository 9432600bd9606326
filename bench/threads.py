"""Whether threads ever slow a large flat add, whatever the pattern of its indices."""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np

from bench import contest
from bench.contest import Contender, Pace
from bench.peers.numpy_like import NumPyLikePeer
from bench.tables import markdown
from bench.workloads import Inputs
from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.compiled import describe_engine
from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall, call
from gpuidx.conformance._machine import processor

PACE = Pace(rounds=9, turn_seconds=0.02, idle_seconds=0.01, most_seconds=1)
UPDATES = 4_000_000
PLACES = {"1.3M": 1_300_000, "16M": 16_000_000}
NEIGHBOURS = 1000
PATTERNS: dict[str, Callable[[HostArray, int], HostArray]] = {
    "sorted": lambda drawn, _: np.sort(drawn),
    "local": lambda drawn, places: (np.sort(drawn) + drawn % NEIGHBOURS) % places,
    "random": lambda drawn, _: drawn,
}
EXACT, ORDERED = "gpuidx", "gpuidx, exact=False"
# A title, and the contenders whose times are divided.
SPEED_UPS = [
    ("Speed-up over one thread", f"{EXACT}, alone", EXACT),
    ("The same, `exact=False`", f"{ORDERED}, alone", ORDERED),
    ("Speed-up over `np.add.at`", "NumPy", EXACT),
    ("The same, `exact=False`", "NumPy", ORDERED),
]


def timed(made: HostCall, pace: Pace) -> list[str]:
    alone = partial(settings.override, threads=1)
    ordered_answer = partial(contest.right_answer, exact=False)
    entered = [
        Contender(EXACT, contest.our_idiom),
        Contender(f"{EXACT}, alone", contest.our_idiom, setting=alone),
        Contender(ORDERED, contest.in_order, own_answer=ordered_answer),
        Contender(f"{ORDERED}, alone", contest.in_order, setting=alone, own_answer=ordered_answer),
        Contender("NumPy", lambda given: given.run(NumPyLikePeer(np))),
    ]
    scores = contest.hold(made, contest.right_answer(made), entered, pace)
    if problems := [score.problem for score in scores.values() if score.problem]:
        raise SystemExit(problems[0])
    seconds = {name: score.seconds or 0 for name, score in scores.items()}
    ratios = (seconds[theirs] / seconds[ours] for _, theirs, ours in SPEED_UPS)
    return [f"{seconds[EXACT] * 1e3:.1f}", *(f"{ratio:.2f}" for ratio in ratios)]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny sizes: a test, not a timing")
    is_small = parser.parse_args(arguments).small
    make, pace, rows = Inputs(1, is_small), contest.QUICK if is_small else PACE, []
    for size, places in PLACES.items():
        x, updates = make.values(make.fixed(places)), make.values(make.fixed(UPDATES))
        for pattern, arrange in PATTERNS.items():
            indices = arrange(make.indices(len(x), len(updates)), len(x))
            made = call("scatter", x, indices, updates, reduction="add")
            rows.append([f"Into {size}, {pattern}", *timed(made, pace)])
    header = ["4M adds", "gpuidx, ms", *(title for title, *_ in SPEED_UPS)]
    print(f"{processor()}, {describe_engine()}\n\n{markdown(header, rows)}")


if __name__ == "__main__":
    main()
