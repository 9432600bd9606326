"""`at` on the CPU, beside the NumPy expression and the named function that do the same."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import gpuidx
from bench import contest
from bench.contest import Contender, Pace
from bench.peers import Run
from bench.tables import markdown
from gpuidx import at
from gpuidx._backends.cpu.compiled import describe_engine
from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import call
from gpuidx.conformance._machine import processor

PACE = Pace(rounds=9, turn_seconds=0.02, idle_seconds=0.01, most_seconds=1)


class Job(NamedTuple):
    name: str
    ours: Run
    numpy: Run
    named: Run | None = None


def _on_a_copy(x: HostArray, write: Callable[..., Any], *arguments: Any) -> Run:
    def run() -> HostArray:
        write(result := x.copy(), *arguments)
        return result

    return run


def _reading(name: str, x: HostArray, key: Any, named: Run | None = None) -> Job:
    def numpys() -> HostArray:
        result = x[key]
        return result.copy() if np.may_share_memory(result, x) else result

    return Job(name, lambda: at(x)[key].get(), numpys, named)


def _adding(name: str, x: HostArray, key: Any, updates: Any, named: Run | None = None) -> Job:
    return Job(name, lambda: at(x)[key].add(updates), _on_a_copy(x, np.add.at, key, updates), named)


def _setting(name: str, x: HostArray, key: Any, updates: Any) -> Job:
    numpys = _on_a_copy(x, np.ndarray.__setitem__, key, updates)
    return Job(name, lambda: at(x)[key].set(updates), numpys)


def jobs(side: int) -> Iterator[Job]:
    """`x` is a square of float32, and most lists hold half as many indices as it has items.

    Its values are whole numbers, so that NumPy's sums are exact too.
    """
    random = np.random.default_rng(0)
    x, count = random.integers(-999, 999, (side, side)).astype(np.float32), side * side // 2
    rows = random.integers(side, size=side)
    i, j = random.integers(side, size=(2, count))
    flat, places, values = x.reshape(-1), i * side + j, x.reshape(-1)[:count]
    cube, few = (
        x.reshape(side // 8, 64, side // 8),
        random.integers(side // 8, size=(2, count // 64)),
    )

    def pairs() -> HostArray:
        return np.stack([i, j], axis=-1)

    yield _reading("`x[i]`, rows", x, rows, lambda: gpuidx.gather(x, rows))
    yield _reading("`x[:, i]`", x, np.s_[:, rows], lambda: gpuidx.gather(x, rows, axis=1))
    yield _reading("`x[i]`, items", flat, places, lambda: gpuidx.gather(flat, places))
    yield _reading("`x[i, j]`", x, (i, j), lambda: gpuidx.gather_nd(x, pairs()))
    yield _reading("`x[i[:, None], j]`", x, np.ix_(rows, rows))
    steps = [None, 1], [None, None], [-1, 2]
    yield _reading("`x[::-1, 1::2]`", x, np.s_[::-1, 1::2], lambda: gpuidx.strided_slice(x, *steps))
    yield _adding(
        "`x[i]`, add rows", x, rows, x, lambda: gpuidx.scatter(x, rows, x, reduction="add")
    )
    yield _adding(
        "`x[i, j]`, add",
        x,
        (i, j),
        values,
        lambda: gpuidx.scatter_nd(x, pairs(), values, reduction="add"),
    )
    yield _adding("`x[i, :, j]`, add", cube, np.s_[few[0], :, few[1]], values.reshape(-1, 64))
    yield _setting("`x[i, ::2]`, set", x, np.s_[rows, ::2], 0)
    chance = random.random(x.shape)
    for share in 0.01, 0.5, 0.99:
        yield _reading(f"`x[mask]`, {share:.0%} true", x, chance < share)
        yield _setting(f"`x[mask] = 0`, {share:.0%} true", x, chance < share, 0)


def compared(job: Job, pace: Pace) -> list[str]:
    def contender(name: str, run: Run) -> Contender:
        return Contender(name, lambda _: [run])

    entries = {"gpuidx": job.ours, "NumPy": job.numpy, "gpuidx, named": job.named}
    entered = [contender(name, run) for name, run in entries.items() if run]
    scores = contest.hold(call(job.name), job.numpy().reshape(-1), entered, pace).values()
    if problems := [score.problem for score in scores if score.problem]:
        raise SystemExit(f"{job.name}: {problems[0]}")
    ours, *others = (score.seconds or 0 for score in scores)
    ratios = [f"{other / ours:.2f}" for other in others]
    return [job.name, f"{ours * 1e3:.1f}", *ratios, ""][:4]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="shrink the inputs, to try it out")
    is_small = parser.parse_args(arguments).small
    pace, side = (contest.QUICK, 32) if is_small else (PACE, 2048)
    header = ["Key", "`at`, ms", "Speed-up over NumPy", "Over the named function"]
    rows = [compared(job, pace) for job in jobs(side)]
    print(f"{processor()}, {describe_engine()}\n\n{markdown(header, rows)}")


if __name__ == "__main__":
    main()
