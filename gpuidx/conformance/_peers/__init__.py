"""The cases in other libraries' own idioms."""

import importlib

from gpuidx.conformance._peers.idioms import Idioms

NAMES = ("numpy", "cupy", "torch", "jax")


def idioms_of(name: str) -> Idioms:
    library = importlib.import_module(name)
    if name == "torch":
        from gpuidx.conformance._peers.torch import TorchIdioms

        return TorchIdioms()
    if name == "jax":
        from gpuidx.conformance._peers.jax import JaxIdioms

        return JaxIdioms()
    from gpuidx.conformance._peers.numpy_like import NumPyLikeIdioms

    return NumPyLikeIdioms(library)
