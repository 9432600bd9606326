"""Times gpuidx on NumPy arrays beside NumPy's own idioms, torch, ONNX Runtime and JAX."""

import sys
from functools import partial

import numpy as np
import torch

from bench import contest, report
from bench.contest import Contender, Pace
from bench.peers import jax
from bench.peers.numpy_like import NumPyLikePeer
from bench.peers.onnxruntime import OnnxRuntime
from bench.peers.torch import TorchPeer
from gpuidx._backends.cpu import settings
from gpuidx.conformance._calls import HostCall
from gpuidx.conformance._machine import processor

PACE = Pace(rounds=9, turn_seconds=0.02, idle_seconds=0.03, most_seconds=1.5)
ALONE, COMPILED = "gpuidx, NumPy alone", "gpuidx, Numba"
PEERS = ("NumPy", "torch", "ORT", "JAX")
RATIOS: report.Ratios = {
    "NumPy's idiom over NumPy alone": (["NumPy"], ALONE),
    "NumPy's idiom over Numba": (["NumPy"], COMPILED),
    "Fastest peer over Numba": (PEERS, COMPILED),
}


def contenders() -> list[Contender]:
    return [
        Contender(ALONE, contest.our_idiom, setting=partial(settings.override, numba=False)),
        Contender(COMPILED, contest.our_idiom, setting=partial(settings.override, numba=True)),
        Contender("NumPy", lambda call: call.run(NumPyLikePeer(np))),
        Contender(
            "torch", lambda call: call.run(TorchPeer()), lambda a: torch.from_numpy(a.copy())
        ),
        Contender("ORT", lambda call: call.run(OnnxRuntime())),
        *jax.contenders("cpu"),
    ]


def main(arguments: list[str] | None = None) -> int:
    options = report.parser(__doc__).parse_args(arguments)

    def hold(call: HostCall) -> report.Scores:
        pace = contest.QUICK if options.small else PACE
        return contest.hold(call, contest.right_answer(call), contenders(), pace)

    return report.run(options, "cpu", processor(), hold, RATIOS)


if __name__ == "__main__":
    sys.exit(main())
