"""A run of the workloads: its options, its progress, and its JSON, table and chart."""

import argparse
import dataclasses
import json
import math
import platform
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bench.contest import Score
from bench.cpu_workloads import CPU_WORKLOADS
from bench.gpu_workloads import GPU_WORKLOADS
from bench.tables import markdown
from bench.workloads import WORKLOADS, Inputs, Workload, named
from gpuidx.conformance._calls import HostCall

Scores = dict[str, Score]
Results = dict[Workload, Scores]
# A column divides the time of the fastest of some contenders by that of one of ours.
Ratios = dict[str, tuple[Sequence[str], str]]

_PACKAGES = ("gpuidx", "numpy", "scipy", "cupy", "torch", "jax", "onnxruntime")


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("-k", default="", metavar="WORDS", help="only workloads named so")
    result.add_argument("--small", action="store_true", help="tiny sizes: a test, not a timing")
    result.add_argument("--output", type=Path, default=Path("reports"), metavar="FOLDER")
    return result


def calls(options: argparse.Namespace, on_gpu: bool) -> Iterator[tuple[Workload, HostCall]]:
    listed = [*WORKLOADS, *(GPU_WORKLOADS if on_gpu else CPU_WORKLOADS)]
    if not (workloads := named(options.k, listed)):
        sys.exit(f"No workload is named {options.k!r}.")
    for number, workload in enumerate(workloads, 1):
        print(f"[{number}/{len(workloads)}] {workload.name}", file=sys.stderr)
        yield workload, workload.build(Inputs(workload.gpu_growth if on_gpu else 1, options.small))


def run(
    options: argparse.Namespace,
    name: str,
    hardware: str,
    contest: Callable[[Workload, HostCall], Scores],
    ratios: Ratios,
) -> int:
    """Give the exit status. The JSON is kept up to date, in case the run is cut short."""
    results: Results = {}
    options.output.mkdir(parents=True, exist_ok=True)
    path = options.output / name
    try:
        for workload, call in calls(options, on_gpu=name == "gpu"):
            results[workload] = contest(workload, call)
            path.with_suffix(".json").write_text(_as_json(results, hardware, options.small))
    finally:
        versions = ", ".join(f"{package} {version}" for package, version in _versions().items())
        caveat = " Small sizes: these figures mean nothing." if options.small else ""
        large = {workload: s for workload, s in results.items() if workload.section != "small"}
        tables = f"{_table(large, ratios)}{_small_calls(results)}"
        text = f"{hardware}; {versions}.{caveat}\n\n{tables}\n{_notes(results)}"
        path.with_suffix(".md").write_text(text)
        print(text)
    _chart(large or results, ratios, hardware, path.with_suffix(".svg"))
    # A peer's wrong result is a finding about the peer. Any other problem is this project's.
    return any(
        score.problem and (who.startswith("gpuidx") or "WrongResult" not in score.problem)
        for scores in results.values()
        for who, score in scores.items()
    )


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules[name].__version__ for name in _PACKAGES if name in sys.modules}
    return {"Python": platform.python_version(), **loaded}


def _as_json(results: Results, hardware: str, is_small: bool) -> str:
    workloads = {
        workload.name: {
            who: {"seconds": score.seconds, **dataclasses.asdict(score)}
            for who, score in scores.items()
        }
        for workload, scores in results.items()
    }
    about = {"hardware": hardware, "versions": _versions(), "small": is_small}
    return json.dumps({**about, "workloads": workloads}, indent=1)


def _fastest(scores: Scores, names: Sequence[str]) -> tuple[float, str] | None:
    timed = [(s, who) for who in names if who in scores and (s := scores[who].seconds)]
    return min(timed, default=None)


def _ratio(scores: Scores, theirs: Sequence[str], ours: str) -> float | None:
    their_best, our_best = _fastest(scores, theirs), _fastest(scores, [ours])
    return their_best and our_best and their_best[0] / our_best[0]


def _duration(seconds: float) -> str:
    # Three digits would round anything past 999.5 to "1e+03".
    for scale, unit in (1e6, "µs"), (1e3, "ms"):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def _table(results: Results, ratios: Ratios) -> str:
    def cell(scores: Scores, theirs: Sequence[str], ours: str) -> str:
        if not (ratio := _ratio(scores, theirs, ours)) or not (best := _fastest(scores, theirs)):
            return ""
        return f"{ratio:.2f}" + (f" {best[1]}" if len(theirs) > 1 else "")

    our_names = list(dict.fromkeys(ours for _, ours in ratios.values()))
    rows = []
    for workload, scores in results.items():
        times = [_fastest(scores, [who]) for who in our_names]
        cells = [cell(scores, *pair) for pair in ratios.values()]
        rows.append([workload.name, *(_duration(t[0]) if t else "" for t in times), *cells])
    main = [scores for workload, scores in results.items() if workload.section == "main"]
    columns = [[r for s in main if (r := _ratio(s, *pair))] for pair in ratios.values()]
    # A mean over a few of the workloads would pass for one over all.
    means = [
        f"**{statistics.geometric_mean(each):.2f}**" if len(each) > len(main) / 2 else ""
        for each in columns
    ]
    if main:
        rows.insert(len(main), ["**Geometric mean of the above**", *[""] * len(our_names), *means])
    return markdown(["Workload", *our_names, *ratios], rows)


def _small_calls(results: Results) -> str:
    """These are judged by a difference of times, not by a ratio."""
    names = "gpuidx", "torch", "NumPy"
    rows = [
        [workload.name, *(_duration(scores[who].seconds or math.nan) for who in names)]
        for workload, scores in results.items()
        if workload.section == "small"
    ]
    return f"\n\n{markdown(['Small call', *names], rows)}" if rows else ""


def _notes(results: Results) -> str:
    lines = []
    for workload, scores in results.items():
        for who, score in scores.items():
            if score.problem:
                lines.append(f"- Not timed: {who} on {workload.name}. {score.problem}")
            elif score.same_bits_twice is False:
                lines.append(f"- Other bits on a second run: {who} on {workload.name}")
    return "".join(f"\n{line}" for line in lines) + "\n"


def _chart(results: Results, ratios: Ratios, title: str, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure((9, 1.8 + 0.24 * len(results)), layout="constrained")
    axes = figure.subplots()
    for (label, pair), marker in zip(ratios.items(), "osD^v<>", strict=False):
        points = [_ratio(scores, *pair) or float("nan") for scores in results.values()]
        axes.plot(points, [workload.name for workload in results], marker, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(title=title, xlabel="Their time over gpuidx's: right of 1, gpuidx is faster")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpuidx"}):
        figure.savefig(path, metadata={"Date": None})
