"""Finding GPUs, for the commands that run on every device."""


class NoGpuError(Exception):
    """Says why CUDA is unavailable."""


def gpu_names() -> list[str]:
    try:
        from gpuidx._backends.cuda import runtime

        return runtime.device_names()
    except ImportError as error:
        raise NoGpuError(str(error)) from error
    except RuntimeError as error:
        raise NoGpuError(f"CuPy finds no GPU with a working driver ({error})") from error
