"""Runs the conformance cases on the build of the loops in the folder given. Paths take turns."""

import itertools
import sys
from pathlib import Path

from gpuidx._backends.cpu.compiled import loops
from gpuidx.conformance._cases import CASES
from gpuidx.conformance._devices import Cpu
from gpuidx.conformance._verdicts import judge
from tests.helpers import CPU_PATHS

if __name__ == "__main__":
    assert Path(loops.__file__).parent.samefile(sys.argv[1]), loops.__file__
    paths = [Cpu(name, **changes) for name, changes in CPU_PATHS.items() if "compiled" in name]
    # A sanitizer would spend minutes on marking the gigabytes that the large cases only reserve.
    cases = [case for case in CASES.values() if not case.is_large]
    problems = [
        f"{case.name} on {path.name}: {problem}"
        for case, path in zip(cases, itertools.cycle(paths))
        if (problem := judge(case, path).problem)
    ]
    print(*problems, f"{len(problems)} of {len(cases)} cases failed", sep="\n")
    sys.exit(bool(problems))
