"""Says what the steps of ci/gpu that are named on the command line lack on this machine."""

import importlib.util
import shutil
import sys
from pathlib import Path

ALWAYS = ("numpy", "array_api_compat", "cupy", "ml_dtypes", "pybind11", "setuptools")
PACKAGES = {
    "tests": (
        *("torch", "torch_geometric", "transformers", "jax", "onnx", "onnxruntime"),
        *("hypothesis", "pytest", "xdist"),
    ),
    "benchmarks": ("torch", "matplotlib"),
    "torch": ("torch", "torch_geometric", "expecttest"),
    "sweep": ("torch",),
}


def main(steps: list[str]) -> str | None:
    packages = {*ALWAYS, *(package for step in steps for package in PACKAGES.get(step, ()))}
    missing = sorted(name for name in packages if not importlib.util.find_spec(name))
    if "sanitizer" in steps and not shutil.which("compute-sanitizer"):
        missing.append("the program compute-sanitizer")
    if missing:
        return f"Missing: {', '.join(missing)}"
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from gpuidx._backends.cuda.discovery import NoGpuError, gpu_names

    try:
        print(*gpu_names(), sep="\n")
    except NoGpuError as why:
        return f"No GPU: {why}"
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
