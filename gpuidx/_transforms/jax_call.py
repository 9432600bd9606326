"""A call with an array that JAX traces. It becomes a JAX primitive, which carries gpuidx's."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.experimental.buffer_callback import buffer_callback
from jax.extend import core
from jax.interpreters import batching, mlir

from gpuidx._libraries.jax import JAX, check_dtype
from gpuidx._ops.arguments import Arguments
from gpuidx._ops.eager import perform
from gpuidx._ops.primitive import Checked, Primitive, Write
from gpuidx._rules.types import HostArray
from gpuidx._transforms import Algebra, Held, gradients, mapping
from gpuidx._transforms.call import TransformedCall
from gpuidx._transforms.jax_buffers import fill_buffers


class JaxCall(TransformedCall):
    library = JAX

    def own(self, name: str, array: Any) -> Held:
        check_dtype(name, array)
        if jax.dtypes.itemsize_bits(array.dtype) < 8:
            raise TypeError(f"{name} has dtype {array.dtype}, whose items XLA packs into bytes")
        return _held(array)

    def brought(self, name: str, array: HostArray) -> Any:
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
        is_exact = name not in ("x", "updates") and array.dtype.kind in "iu"
        if narrow is not array and not (is_exact and np.array_equal(narrow, array)):
            raise TypeError(f"{name} needs dtype {array.dtype}, but JAX's 64-bit types are off")
        return jnp.asarray(narrow)

    def bind(self, function: str, primitive: Primitive, operands: Any, out: Any) -> Sequence[Any]:
        if out is not None:
            raise TypeError("out cannot be used with traced JAX arrays; keep the result instead")
        return JaxAlgebra(function).results(primitive, *(each and each.array for each in operands))


def _held(array: Any) -> Held:
    return Held(array.shape, array.dtype, array)


class Application(NamedTuple):
    """All of a call but the values. JAX is given only the operands that are not None."""

    function: str
    primitive: Primitive
    is_given: tuple[bool, ...]

    def spread(self, given: Sequence[Any]) -> list[Any]:
        items = iter(given)
        return [next(items) if is_given else None for is_given in self.is_given]

    def results(self, *arrays: Any) -> list[Any]:
        operands = self.spread(arrays)
        described = self.primitive.results(self.primitive.plan(*operands), operands[0])
        narrowed = jax.dtypes.canonicalize_dtype
        return [jax.core.ShapedArray(shape, narrowed(dtype)) for shape, dtype in described]


class JaxAlgebra(Algebra):
    xp = jnp

    def results(self, primitive: Primitive, *arrays: Any) -> Sequence[Any]:
        given = [array for array in arrays if array is not None]
        call = Application(self.function, primitive, tuple(array is not None for array in arrays))
        if not jnp.issubdtype(call.results(*given)[0].dtype, jnp.inexact):
            return _CALL.bind(*map(jax.lax.stop_gradient, given), call=call)
        return (_differentiable(call, tuple(Held(a.shape, a.dtype, None) for a in given), *given),)

    def held(self, array: Any) -> Held:
        return _held(array)

    def astype(self, array: Any, dtype: Any) -> Any:
        return array.astype(dtype)

    def moved(self, array: Any, source: Any, target: Any) -> Any:
        return jnp.moveaxis(array, source, target)

    def identical(self, first: Any, second: Any) -> Any:
        bits = f"int{8 * first.dtype.itemsize}"  # XLA takes a subnormal for zero
        return first.view(bits) == second.view(bits)

    def each(self, primitive: Primitive, arrays: Any, mapped: Sequence[bool]) -> Sequence[Any]:
        def one(entry: list[Any]) -> Sequence[Any]:
            merged = (
                whole if part is None else part for whole, part in zip(arrays, entry, strict=True)
            )
            return self.results(primitive, *merged)

        return jax.lax.map(one, [a if m else None for a, m in zip(arrays, mapped, strict=True)])


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _differentiable(call: Application, described: Any, *arrays: Any) -> Any:
    return _CALL.bind(*arrays, call=call)[0]


def _forward(call: Application, described: Any, *primals: Any) -> tuple[Any, Any]:
    arrays = [primal.value for primal in primals]
    result = _differentiable(call, described, *arrays)
    saved = gradients.saved(call.primitive, call.spread([*map(_held, arrays)]), result)
    # Only arrays can be saved, so which gradients are wanted goes into the structure.
    return result, (saved, [() if primal.perturbed else None for primal in primals])


def _backward(call: Application, described: Any, residuals: Any, grad: Any) -> tuple[Any, ...]:
    kept, marks = residuals
    if isinstance(grad, SymbolicZero):
        return (None,) * len(marks)
    algebra, wanted = JaxAlgebra(call.function), [mark is not None for mark in call.spread(marks)]
    found = gradients.gradients(algebra, call.primitive, call.spread(described), kept, grad, wanted)
    return tuple(each for each, is_given in zip(found, call.is_given, strict=True) if is_given)


def _as_checked(arguments: Arguments, call: Application, arrays: Sequence[Any]) -> Checked:
    views = [
        arguments.first("x", arrays[0]),
        *(arguments.array("an operand", a) for a in arrays[1:]),
    ]
    return call.primitive, tuple(call.spread(views))


def _run_at_once(*arrays: Any, call: Application) -> Sequence[Any]:
    results = perform(call.function, _as_checked, None, call, [*map(jnp.asarray, arrays)])
    return results if isinstance(results, tuple) else (results,)


def _run_from_xla(*arrays: Any, call: Application) -> Sequence[Any]:
    # XLA then copies x only if it is needed afterwards.
    aliases = {0: 0} if isinstance(call.primitive, Write) else None

    def callback(context: Any, results: Any, *operands: Any) -> None:
        fill_buffers(call.function, call.primitive, context, results, call.spread(operands))

    return buffer_callback(callback, call.results(*arrays), input_output_aliases=aliases)(*arrays)


def _over_a_batch(arrays: Any, axes: Any, *, call: Application) -> tuple[Any, Any]:
    algebra = JaxAlgebra(call.function)
    results = mapping.mapped_results(
        algebra, call.primitive, call.spread(arrays), call.spread(axes)
    )
    return results, (0,) * len(results)


_differentiable.defvjp(_forward, _backward, symbolic_zeros=True)

_CALL = core.Primitive("gpuidx")
_CALL.multiple_results = True
_CALL.def_impl(_run_at_once)
_CALL.def_abstract_eval(lambda *arrays, call: call.results(*arrays))
mlir.register_lowering(_CALL, mlir.lower_fun(_run_from_xla))
batching.primitive_batchers[_CALL] = _over_a_batch
