"""Builds the CPU's compiled loops. Everything else about the package is in pyproject.toml."""

import os
import shlex
from glob import glob

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import setup

ParallelCompile().install()

# A module of its own, so that it is found even where a clone's gpuidx/ hides the installed one.
loops = Pybind11Extension(
    "_gpuidx_loops",
    sorted(glob("kernels/cpu/*.cpp")),
    depends=sorted(glob("kernels/**/*.h", recursive=True)),
    cxx_std=17,
    extra_compile_args=[
        "-O3",
        "-ffp-contract=off",  # on Arm, compilers would fuse a multiply and an add
        "-fno-trapping-math",  # lets a choice between two sums become a vector instruction
        "-fno-strict-aliasing",
        *shlex.split(os.environ.get("CXXFLAGS", "")),  # last, so that they win
    ],
    # Without a compiler the install still succeeds, and NumPy does the work.
    optional=os.environ.get("GPUIDX_COMPILED") != "1",
)
setup(ext_modules=[loops])
