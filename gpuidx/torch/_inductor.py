"""`torch.compile(backend="gpuidx")`: Inductor, with the indexed writes kept in gpuidx."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any
from unittest import mock

import torch
from torch._inductor.output_code import CompiledFxGraph

from gpuidx.torch import _takeover

_PLAIN_WRITE = re.compile(r"ops\.aten\.(?:_unsafe_\w*?)?(scatter(?:_add|_reduce)?|index_put)_?\.")


def compile_graph(
    graph: Any, inputs: Any, *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """The back end. `mode` and `options` are Inductor's."""
    from torch._inductor import list_mode_options
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    from gpuidx.torch._twins import DECOMPOSITIONS

    patches = {**(list_mode_options(mode) if mode else {}), **(options or {})}
    table = {**select_decomp_table(), **DECOMPOSITIONS}
    # The caches do not see the table, and would give back a plain compile of the same function.
    config = torch.compiler.config
    with config.patch(cache_key_tag=f"{config.cache_key_tag} gpuidx"):
        return compile_fx(graph, inputs, config_patches=patches, decompositions=table)


@contextmanager
def warning_of_plain_graphs() -> Iterator[None]:
    """Only a graph's own call shows it, since it may have been compiled long before, or cached."""
    run = CompiledFxGraph.__call__

    def warn_and_run(graph: Any, inputs: Any) -> Any:
        if name := _plain_write_in(graph.inductor_post_grad_graph_str):
            _takeover.count_miss(
                "torch.compile",
                f"gpuidx does not cover a plain torch.compile, which has its own {name}: "
                'pass backend="gpuidx"',
            )
        return run(graph, inputs)

    with mock.patch.object(CompiledFxGraph, "__call__", warn_and_run):
        yield


@lru_cache(maxsize=4096)
def _plain_write_in(listing: str) -> str | None:
    found = _PLAIN_WRITE.search(listing)
    return found and found[1]
