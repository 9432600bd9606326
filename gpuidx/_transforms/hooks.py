"""How a call finds its way here, though `import gpuidx` imports neither torch nor JAX."""

from typing import Any

from gpuidx._libraries.deferral import TRANSFORMED_CALLS
from gpuidx._ops import at, eager


def install() -> None:
    TRANSFORMED_CALLS.update(torch=_torch_call, jax=_jax_call)
    # Dynamo reads the function under this name in place of the one that has it. No call pays.
    for function, stand_in in (
        (eager.perform, _perform),
        (at.at, _at),
        (at.Selection.get, _get),
        (at.Selection._write, _write),
    ):
        vars(function)["_torchdynamo_inline"] = stand_in


def _torch_call(tensor: Any) -> Any:
    from gpuidx._transforms.torch_call import TorchCall

    return TorchCall(tensor)


def _jax_call(array: Any) -> Any:
    from gpuidx._libraries.jax import require_version

    require_version((0, 10), "traced arrays")
    from gpuidx._transforms.jax_call import JaxCall

    return JaxCall()


def _perform(*arguments: Any) -> Any:
    from gpuidx._transforms.dynamo import perform

    return perform(*arguments)


def _at(x: Any, /) -> Any:
    return at.At(x)


def _get(selection: Any, *, out: Any = None, **options: Any) -> Any:
    from gpuidx._transforms.dynamo import select

    return select(selection._x, selection._key, "get", out, out=out, **options)


def _write(selection: Any, function: str, updates: Any, mode: Any, out: Any, *folding: Any) -> Any:
    from gpuidx._transforms.dynamo import select

    arguments = function, updates, mode, out, *folding
    return select(selection._x, selection._key, "_write", out, *arguments)
