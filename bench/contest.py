"""Checks each contender's result, then times them in turns."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import gpuidx
from bench.peers import Run
from bench.peers.numpy_like import NumPyLikePeer
from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall

Clock = Callable[[Run, int], float]

# Sums in another order differ, and in float16 by much. A wrong idiom differs by more.
_PEER_TOLERANCE = 0.02


def host_clock(run: Run, calls: int, wait: Callable[[Any], Any] = id) -> float:
    start = time.perf_counter()
    for _ in range(calls - 1):
        run()
    wait(run())
    return time.perf_counter() - start


@dataclass(frozen=True)
class Contender:
    name: str
    idioms: Callable[[HostCall], Sequence[Run]]  # none if it has no such operation
    put: Callable[[HostArray], Any] = np.copy
    fetch: Callable[[Any], Any] = np.asarray  # to where the right answer is: NumPy or CuPy
    clock: Clock = host_clock
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext
    is_checked: bool = True
    own_answer: Callable[[HostCall], HostArray] | None = None  # if it is to differ from the others'

    @property
    def is_ours(self) -> bool:
        return self.name.startswith("gpuidx")


@dataclass(frozen=True)
class Pace:
    rounds: int
    turn_seconds: float  # a turn repeats a fast call for about this long
    idle_seconds: float  # between turns, for thread pools to stop spinning
    most_seconds: float  # for all the turns of a slow contender


QUICK = Pace(rounds=1, turn_seconds=0, idle_seconds=0, most_seconds=0)


@dataclass
class Score:
    turns: list[float] = field(default_factory=list)  # seconds a call
    same_bits_as_reference: bool | None = None
    same_bits_twice: bool | None = None
    problem: str | None = None

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.turns) if self.turns else None


class WrongResultError(Exception):
    pass


def with_options(call: HostCall, **options: Any) -> HostCall:
    return call._replace(kwargs={**call.kwargs, **options})


def our_idiom(call: HostCall, **options: Any) -> list[Run]:
    call = with_options(call, **options)
    # Reading the key is part of a call of `at`.
    return [partial(call.run, gpuidx) if call.function.startswith("at.") else call.bound(gpuidx)]


def sums_floats(call: HostCall) -> bool:
    usual = "add" if call.function == "segment_reduce" else None
    return call.kwargs.get("reduction", usual) == "add" and call.args[0].dtype.kind == "f"


def in_order(call: HostCall) -> list[Run]:
    """gpuidx with ``exact=False``, if that makes a difference."""
    return our_idiom(call, exact=False) if sums_floats(call) else []


def right_answer(call: HostCall, exact: bool = True) -> HostArray:
    """NumPy's first idiom adds in order. In float64 that is exact, for the workloads' values."""
    dtype = call.args[0].dtype
    if (weights := call.kwargs.get("weights")) is not None:
        x, offsets = call.args
        products = (x[call.kwargs["indices"]].T * weights).T
        call = call._replace(args=(products, offsets), kwargs={})
    least = np.float64 if exact and sums_floats(call) else np.float32
    wide = call.map_arrays(
        lambda a: a.astype(np.result_type(a, least) if a.dtype.kind == "f" else a.dtype)
    )
    return flattened(wide.run(NumPyLikePeer(np))[0](), np.asarray).astype(dtype)


def flattened(result: Any, fetch: Callable[[Any], Any]) -> Any:
    """Give a copy of a result, or of each part of a tuple, as one flat NumPy or CuPy array."""
    parts = result if isinstance(result, tuple) else (result,)
    return np.concatenate([fetch(part).reshape(-1) for part in parts])


def hold(
    call: HostCall, wanted: HostArray, contenders: Sequence[Contender], pace: Pace
) -> dict[str, Score]:
    """A contender that fails does not stop the others."""
    scores, ready = {}, []
    for contender in contenders:
        score = Score()
        try:
            with contender.setting():
                if not (idioms := contender.idioms(call.map_arrays(contender.put))):
                    continue
                run, seconds = _fastest(contender, idioms, pace)
                if contender.is_checked:
                    answer = contender.own_answer(call) if contender.own_answer else wanted
                    _check(contender, _twice(contender, call, idioms, run), answer, score)
            ready.append((contender, run, max(1, int(pace.turn_seconds / seconds)), score))
        except Exception as error:
            score.problem = f"{type(error).__name__}: {error}"
            print(f"  {contender.name}: {score.problem}", file=sys.stderr)
        scores[contender.name] = score
    for _ in range(pace.rounds):
        for contender, run, calls, score in ready:
            if calls * sum(score.turns) <= pace.most_seconds:
                time.sleep(pace.idle_seconds)
                with contender.setting():
                    score.turns.append(contender.clock(run, calls) / calls)
    return scores


def _fastest(contender: Contender, idioms: Sequence[Run], pace: Pace) -> tuple[Run, float]:
    def trial(run: Run) -> float:
        contender.clock(run, 1)
        seconds = contender.clock(run, 1)
        calls = int(pace.turn_seconds / seconds)
        return contender.clock(run, calls) / calls if calls else seconds

    return min(((run, trial(run)) for run in idioms), key=lambda pair: pair[1])


def _twice(contender: Contender, call: HostCall, idioms: Sequence[Run], run: Run) -> Iterator[Any]:
    """A fold in place changes its own input, so each of its results starts from new arrays."""
    accumulates = "out" in call.kwargs and call.kwargs.get("reduction")
    number = idioms.index(run)
    for _ in range(2):
        yield contender.idioms(call.map_arrays(contender.put))[number]() if accumulates else run()


def _check(contender: Contender, results: Iterator[Any], wanted: HostArray, score: Score) -> None:
    first, second = (flattened(result, contender.fetch) for result in results)
    wanted = wanted.reshape(-1)
    if (first.dtype, first.size) != (wanted.dtype, wanted.size):
        raise WrongResultError(f"it gave {first.size} items of {first.dtype}")
    score.same_bits_twice = _same_bits(first, second)
    score.same_bits_as_reference = _same_bits(first, wanted)
    if contender.is_ours:
        if not (score.same_bits_twice and score.same_bits_as_reference):
            raise WrongResultError("its bits are not the reference's")
    elif not score.same_bits_as_reference:
        error = float(np.abs(first.astype(np.float32) - wanted).max() / np.abs(wanted).max())
        if not error <= _PEER_TOLERANCE:
            raise WrongResultError(f"it is off by {error:.0%} of the largest value")


def _same_bits(first: HostArray, second: HostArray) -> bool:
    return bool(np.array_equal(first.view(np.uint8), second.view(np.uint8)))
