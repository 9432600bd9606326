"""Says whether gpuidx keeps its promises on this machine's devices.

The exit status is 0 if every case that ran passed, 1 on a mismatch, and 2 if it could not run.
"""

import argparse
import re
import shlex
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from gpuidx._backends.cuda.discovery import NoGpuError, gpu_names
from gpuidx.conformance import _comparison, _peers, _report
from gpuidx.conformance._cases import Case
from gpuidx.conformance._devices import Cuda, Device, cpus
from gpuidx.conformance._selection import select, why_skipped, with_progress
from gpuidx.conformance._verdicts import judge

COMMAND = "python -m gpuidx.conformance"


class CannotRunError(Exception):
    pass


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(COMMAND, description=__doc__, allow_abbrev=False)
    target = parser.add_mutually_exclusive_group()
    target.add_argument(
        "--device", action="append", help="cpu, cuda or cuda:N (default: all that are found)"
    )
    target.add_argument(
        "--against", choices=_peers.NAMES, help="tabulate where this library's idioms differ"
    )
    parser.add_argument("-k", default="", metavar="WORDS", help="only cases named with all these")
    parser.add_argument("--large", action="store_true", help="add cases that reserve over 4 GiB")
    parser.add_argument("--repeat", type=int, metavar="N", help="run each case N times")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write a report")
    parser.add_argument("--list", action="store_true", help="print the cases' names, and run none")
    return parser


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return _run(options)
    except (CannotRunError, OSError) as why:
        print(f"{COMMAND}: {why}", file=sys.stderr)
        return 2


def _run(options: argparse.Namespace) -> int:
    repeat = (2 if options.against else 1) if options.repeat is None else options.repeat
    if repeat < 1:
        raise CannotRunError(f"--repeat must be 1 or more; got {repeat}")
    if options.large and options.against:
        raise CannotRunError("--large does not go with --against: each case would copy 4 GiB")
    if not (cases := select(options.k, options.large)):
        hint = "; some are under --large" if select(options.k, large=True) else ""
        raise CannotRunError(f"no case is named {options.k!r}{hint}")
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        raise CannotRunError(f"--json needs a file in a folder that exists; got {options.json}")
    results: dict[str, Any] = {"complete": False}
    try:
        if options.against:
            results["against"], status = _against(options.against, cases, repeat), 0
        else:
            status = _check_all(_devices(options.device), cases, repeat, results)
        results["complete"] = True
    finally:
        if options.json and (results["complete"] or "devices" in results):
            command = {"k": options.k, "large": options.large, "repeat": repeat}
            options.json.write_text(_report.as_json(command, results), "ascii")
    return status


def _check_all(
    devices: list[Device], cases: list[Case], repeat: int, results: dict[str, Any]
) -> int:
    """Fill `results` on the way, so that a run which is cut short still leaves a report."""
    if all(why_skipped(case, isinstance(d, Cuda)) for d in devices for case in cases):
        raise CannotRunError("every case that was selected was skipped")
    runs = results["devices"] = {}
    for device in devices:
        counts = dict.fromkeys(("passed", "failed", "skipped"), 0)
        run = runs[device.name] = {"hardware": device.hardware(), "counts": counts, "cases": {}}
        try:
            _check(device, cases, repeat, run)
        finally:
            _summarise(device, run)
    return int(any(run["counts"]["failed"] for run in runs.values()))


def _devices(names: list[str] | None) -> list[Device]:
    if names is None:
        try:
            return [*cpus(), *map(Cuda, range(len(gpu_names())))]
        except NoGpuError as why:
            print(f"CUDA is unavailable: {why}")
            return cpus()
    return [device for name in dict.fromkeys(names) for device in _named(name)]


def _named(name: str) -> list[Device]:
    if name == "cpu":
        return cpus()
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise CannotRunError(f"--device must be cpu, cuda or cuda:N; got {name!r}")
    count = _gpu_count()
    if match[1] and int(match[1]) >= count:
        raise CannotRunError(f"there is no {name}: the GPUs are cuda:0 to cuda:{count - 1}")
    return [Cuda(ordinal) for ordinal in ([int(match[1])] if match[1] else range(count))]


def _gpu_count() -> int:
    try:
        return len(gpu_names())
    except NoGpuError as why:
        raise CannotRunError(f"CUDA is unavailable: {why}") from None


def _check(device: Device, cases: list[Case], repeat: int, run: dict[str, Any]) -> None:
    if isinstance(device, Cuda):
        from gpuidx.conformance._compiling import compile_ahead

        if error := compile_ahead(cases, device.ordinal):
            print(f"{device.name}: kernels will compile one at a time ({error})", file=sys.stderr)
    for case in with_progress(device.name, cases):
        result = run["cases"][case.name] = _result(device, case, repeat)
        run["counts"][result["status"]] += 1


def _result(device: Device, case: Case, repeat: int) -> dict[str, str]:
    if why := why_skipped(case, isinstance(device, Cuda)):
        return {"status": "skipped", "reason": why}
    for run in range(1, repeat + 1):
        if (verdict := judge(case, device)).problem:
            problem = verdict.problem + (f" (on run {run}, and not before)" if run > 1 else "")
            rerun = f"{COMMAND} --device {device.flag} -k {shlex.quote(case.name)}"
            rerun += f" --repeat {repeat}" if repeat > 1 else ""
            print(f"FAILED {case.name} on {device.name}\n  {problem}\n  {rerun}", flush=True)
            return {"status": "failed", "digest": verdict.digest, "problem": problem}
    return {"status": "passed", "digest": verdict.digest}


def _summarise(device: Device, run: dict[str, Any]) -> None:
    counts = ", ".join(f"{count} {status}" for status, count in run["counts"].items())
    print(f"{device.name} ({run['hardware']}): {counts}")
    for why, count in Counter(r["reason"] for r in run["cases"].values() if "reason" in r).items():
        print(f"  {count} skipped: {why}")


def _against(name: str, cases: list[Case], repeat: int) -> dict[str, Any]:
    try:
        idioms = _peers.idioms_of(name)
    except ImportError as error:
        raise CannotRunError(f"--against {name} needs it installed: {error}") from None
    if name == "cupy":
        _gpu_count()
    findings = _comparison.findings(idioms.perform, with_progress(name, cases), repeat)
    examples: dict[tuple[str, str], str] = {}
    for case, (operation, status, detail) in findings.items():
        if status in ("differs", "varies"):
            examples.setdefault((operation, status), f"{case}: {detail}")
    print(f"{name} beside gpuidx's rules, which it does not promise to keep:\n")
    print(_comparison.tabulate(findings))
    print("\nThe first case of each row that differs or varies:" if examples else "")
    print(*sorted(examples.values()), sep="\n")
    return {"library": name, "cases": {case: each._asdict() for case, each in findings.items()}}


if __name__ == "__main__":
    # A run that is stopped at a time limit still writes its report.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
