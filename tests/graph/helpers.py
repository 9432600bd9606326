from functools import partial

import numpy as np

import gpuidx
from gpuidx import graph
from gpuidx.conformance._calls import call


def specs_of(arrays, named=False):
    def shape(number, array):
        return [f"n{number}_{axis}" for axis in range(array.ndim)] if named else array.shape

    return [graph.Spec(shape(number, array), array.dtype) for number, array in enumerate(arrays)]


def ops(program):
    return [node.op for node in program.nodes]


def exported(program):
    source = program.to_python()
    assert "gpuidx" not in source
    exec(source, names := {})
    return names["run"]


class _Keyed:
    """Turns `at(x)[key].add(updates)` back into a call with flat arguments."""

    def __init__(self, functions, x, key=()):
        self._functions, self._x, self._key = functions, x, key

    def __getitem__(self, key):
        return _Keyed(self._functions, self._x, key)

    def __getattr__(self, method):
        run = getattr(self._functions, f"at.{method}")
        return lambda *updates, **options: run(self._x, *updates, *self._key, **options)


class Compiling:
    """Takes gpuidx's place. It compiles each call with its arrays as inputs, and runs that."""

    Groups = gpuidx.Groups

    def __init__(self, prepare=lambda program: program, named=False):
        self._prepare, self._named = prepare, named
        self.at = partial(_Keyed, self)

    def __getattr__(self, function):
        def run(*args, out=None, **kwargs):
            given = {**dict(enumerate(args)), **kwargs}
            if isinstance(given.get(1), gpuidx.Groups):
                given["order"], given[1] = given[1]
            arrays = {
                key: each
                for key, each in given.items()
                if hasattr(each, "flags") and not np.isscalar(each)
            }

            def body(*traced):
                now = {**given, **dict(zip(arrays, traced, strict=True))}
                positional = [now.pop(position) for position in range(len(args))]
                return call(function, *positional, **now).run(gpuidx)

            specs = specs_of(arrays.values(), self._named)
            if self._named and function.endswith("_nd") and 1 in arrays:
                specs[1] = graph.Spec((*specs[1].shape[:-1], *args[1].shape[-1:]), specs[1].dtype)
            program = self._prepare(graph.compile(body, *specs))
            return program(*arrays.values(), **({} if out is None else {"out": out}))

        return run
