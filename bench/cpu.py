"""Times gpuidx on NumPy arrays beside NumPy's own idioms, torch, ONNX Runtime, JAX and SciPy."""

import sys
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from bench import contest, report
from bench.contest import Contender, Pace
from bench.cpu_workloads import CPU_WORKLOADS
from bench.peers import jax
from bench.peers.numpy_like import NumPyLikePeer
from bench.peers.onnxruntime import OnnxRuntime
from bench.peers.scipy import SciPyPeer
from bench.peers.torch import TorchPeer
from bench.workloads import Workload
from gpuidx._backends.cpu import settings
from gpuidx._backends.cpu.compiled import describe_engine
from gpuidx._rules.types import HostArray
from gpuidx.conformance._calls import HostCall, owner_of
from gpuidx.conformance._machine import processor

PACE = Pace(rounds=9, turn_seconds=0.02, idle_seconds=0.03, most_seconds=1.5)
OURS, ORDERED, ALONE = "gpuidx", "gpuidx, exact=False", "gpuidx without its compiled loops"
USUAL_PEERS = ("NumPy", "torch", "ORT", "JAX")
RATIOS: report.Ratios = {
    "Speed-up over the fastest peer": ((*USUAL_PEERS, "SciPy"), OURS),
    "The same, exact=False": ((*USUAL_PEERS, "SciPy"), ORDERED),
    "Speed-up over NumPy": (["NumPy"], OURS),
    "The same, without compiled loops": (["NumPy"], ALONE),
}


def laid_out_alike(array: HostArray) -> HostArray:
    owner = owner_of(array)
    offset = array.ctypes.data - owner.ctypes.data
    return np.ndarray(array.shape, array.dtype, owner.copy(), offset, array.strides)


def contenders(peers: Sequence[str]) -> list[Contender]:
    alone = partial(settings.override, compiled=False)
    ordered_answer = partial(contest.right_answer, exact=False)
    others = [
        Contender("NumPy", lambda call: call.run(NumPyLikePeer(np)), laid_out_alike),
        Contender(
            "torch", lambda call: call.run(TorchPeer()), lambda a: torch.from_numpy(a.copy())
        ),
        Contender("ORT", lambda call: call.run(OnnxRuntime())),
        Contender("SciPy", lambda call: call.run(SciPyPeer())),
        *jax.contenders("cpu"),
    ]
    return [
        Contender(OURS, contest.our_idiom, laid_out_alike),
        Contender(ORDERED, contest.in_order, laid_out_alike, own_answer=ordered_answer),
        Contender(ALONE, contest.our_idiom, laid_out_alike, setting=alone),
        *(peer for peer in others if peer.name in peers),
    ]


def main(arguments: list[str] | None = None) -> int:
    options = report.parser(__doc__).parse_args(arguments)

    def hold(workload: Workload, call: HostCall) -> report.Scores:
        entered = contenders(CPU_WORKLOADS.get(workload, USUAL_PEERS))
        pace = contest.QUICK if options.small else PACE
        return contest.hold(call, contest.right_answer(call), entered, pace)

    return report.run(options, "cpu", f"{processor()}, {describe_engine()}", hold, RATIOS)


if __name__ == "__main__":
    sys.exit(main())
