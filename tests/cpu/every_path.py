"""Runs the conformance cases on the build of the loops that is in the folder given."""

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
    problems = [
        f"{name} on {path.name}: {problem}"
        for name, case in CASES.items()
        for path in paths
        if (problem := judge(case, path).problem)
    ]
    print(*problems, f"{len(CASES)} cases on {len(paths)} paths: {len(problems)} failed", sep="\n")
    sys.exit(bool(problems))
