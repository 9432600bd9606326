"""Importing CuPy, or saying how to get one that can launch the kernels."""

from typing import Any

# Earlier ones cannot pass a struct to a kernel.
_OLDEST = (14, 1)


def import_cupy(cuda_version: str | None = None) -> Any:
    """`cuda_version` is that of another library in the process. Its extra is then the only one
    that can be installed, since both pin the CUDA toolkit.
    """
    majors = [cuda_version.partition(".")[0]] if cuda_version else ["12", "13"]
    advice = "install " + " or ".join(f"gpuidx[cuda{major}]" for major in majors)
    try:
        import cupy
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"gpuidx runs on a GPU through CuPy, which is not installed; {advice}", name="cupy"
        ) from missing
    if tuple(map(int, cupy.__version__.split(".")[:2])) < _OLDEST:
        raise ImportError(
            f"gpuidx runs on a GPU through CuPy, and CuPy {cupy.__version__} is too old; {advice}",
            name="cupy",
        )
    return cupy
