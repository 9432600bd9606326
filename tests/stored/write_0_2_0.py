"""Wrote the files named 0.2.0 here. Run it from a checkout of that release, with it on the path.

The oldest torch that is tested should run it, since a saved program loads only in later ones.
"""

import io
import lzma
import pickle
import runpy
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

import gpuidx.torch
from gpuidx import at
from gpuidx.conformance import Finding
from gpuidx.conformance.__main__ import main as run_conformance
from gpuidx.graph import Spec
from tests.transforms.calls import SAMPLES

HERE = Path(__file__).parent


class EverySample(torch.nn.Module):
    def forward(self, *calls):
        pairs = zip(SAMPLES.values(), calls, strict=True)
        return tree_leaves([sample.function(*arrays) for sample, arrays in pairs])


class OldDefaults(torch.nn.Module):
    """Each of these calls now gives something else, or is refused."""

    def forward(self, x, keys, updates, small, starts):
        order, offsets = gpuidx.group(keys, x.shape[0] - 1, mode="drop")
        written = x.clone()
        return [
            gpuidx.scatter(x, keys, updates, reduction="add"),
            gpuidx.scatter(written, keys, updates, reduction="mean", out=written),
            gpuidx.segment_reduce(updates, offsets, indices=order),
            gpuidx.segment_reduce(small, starts, fill_value=7),
            gpuidx.segment_reduce(small, starts, reduction="mean"),
            gpuidx.segment_reduce(small > 0, starts),
            gpuidx.segment_argmax(small, starts),
            gpuidx.replace_slice(x, updates[:1], [x.shape[0]], [x.shape[0] + 1]),
            at(x)[keys, -1].set(9, mode="pad"),
        ]


def old_defaults_inputs(rows, count):
    random = np.random.default_rng(count)
    arrays = (
        random.standard_normal((rows, 3), np.float32),
        random.integers(0, rows, count),
        random.standard_normal((count, 3), np.float32),
        random.integers(100, 256, count, np.uint8),
        np.array([1, 4, 4, 9]),
    )
    return tuple(map(torch.from_numpy, arrays))


def save_program(name, module, calls, **options):
    """Beside it, keep the arguments and the results of some calls."""
    program = torch.export.export(module, calls[0], **options)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with tempfile.TemporaryFile() as file:
        torch.export.save(program, file)
        file.seek(0)
        (HERE / f"{name}-0.2.0.pt2.xz").write_bytes(lzma.compress(file.read()))
    return [(call, module(*call)) for call in calls]


def gradients_of(program, call):
    """For each result, its gradients; or None, where it has none."""
    leaves = tree_map(lambda t: t.detach().requires_grad_(t.is_floating_point()), call)
    floats = [leaf for leaf in tree_leaves(leaves) if leaf.requires_grad]

    def of_result(result):
        slopes = np.random.default_rng(0).standard_normal(result.shape, np.float32)
        options = {"retain_graph": True, "allow_unused": True}
        try:
            found = torch.autograd.grad(result, floats, torch.tensor(slopes), **options)
        except (RuntimeError, TypeError):
            return None
        return [each for each in found if each is not None]

    return [*map(of_result, program(*leaves))]


def save_gradients():
    """Those of the saved samples, by the name of the sample that gave each result."""
    with lzma.open(HERE / "samples-0.2.0.pt2.xz") as file:
        program = torch.export.load(io.BytesIO(file.read())).module()
    with lzma.open(HERE / "calls-0.2.0.pt.xz") as file:
        [(call, _)] = torch.load(io.BytesIO(file.read()))["samples"]
    names = [name for name, s in SAMPLES.items() for _ in tree_leaves(s.function(*s.arrays()))]
    with lzma.open(HERE / "gradients-0.2.0.pt.xz", "wb") as file:
        torch.save([*zip(names, gradients_of(program, call), strict=True)], file)


def main():
    assert gpuidx.__version__ == "0.2.0"
    records = (
        gpuidx.group([2, 0, 2], 3),
        Spec(("n", 3), "float32"),
        Finding("gather", "differs", "at [0]"),
    )
    (HERE / "records-0.2.0.pickle").write_bytes(pickle.dumps(records))

    upgrades = runpy.run_path(str(HERE / "upgrades.py"))["UPGRADES"]
    np.savez(HERE / "results-0.2.0.npz", **{name: each.before() for name, each in upgrades.items()})

    samples = tuple([*map(torch.from_numpy, s.arrays(0, "float32"))] for s in SAMPLES.values())
    sizes = [{0: torch.export.Dim.DYNAMIC}] * 4 + [None]
    sized = [old_defaults_inputs(5, 300), old_defaults_inputs(8, 200)]
    calls = {
        "samples": save_program("samples", EverySample(), [samples]),
        "defaults": save_program("defaults", OldDefaults(), sized, dynamic_shapes=sizes),
    }
    with lzma.open(HERE / "calls-0.2.0.pt.xz", "wb") as file:
        torch.save(calls, file)
    save_gradients()

    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        assert not run_conformance(["--device", "cpu", "--json", str(report)])
        (HERE / "report-0.2.0.json.xz").write_bytes(lzma.compress(report.read_bytes()))


if __name__ == "__main__":
    main()
