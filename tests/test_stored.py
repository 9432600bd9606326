"""What earlier releases wrote still opens, and each upgrade step gives what they gave."""

import io
import json
import lzma
import pickle
import re
from contextlib import suppress

import numpy as np
import pytest
import torch

import gpuidx.torch
from gpuidx._ops.groups import Group
from gpuidx._rules.modes import PAD
from gpuidx._transforms.text import VERSION, to_text
from gpuidx.conformance import Finding, _report
from gpuidx.conformance._verdicts import stored_digests
from gpuidx.graph import Spec
from tests.helpers import ROOT, assert_same_bits
from tests.stored.upgrades import UPGRADES
from tests.stored.write_0_2_0 import gradients_of

STORED = ROOT / "tests/stored"


def unpacked(name):
    return io.BytesIO(lzma.decompress((STORED / f"{name}.xz").read_bytes()))


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_pickles_load_and_new_ones_name_public_modules(version):
    stored = pickle.loads((STORED / f"records-{version}.pickle").read_bytes())
    again = pickle.dumps(stored, protocol=0)
    assert [line for line in again.splitlines() if b"gpuidx" in line and b"._" in line] == []
    for groups, spec, finding in stored, pickle.loads(again):
        assert (type(groups), type(finding)) == (gpuidx.Groups, Finding)
        assert_same_bits(groups.order, [1, 0, 2])
        assert_same_bits(groups.offsets, [0, 1, 1, 3])
        assert_same_bits(gpuidx.segment_reduce(np.array([1, 10, 100]), groups), [10, 0, 101])
        assert spec == Spec(("n", 3), "float32")
        assert finding == ("gather", "differs", "at [0]")


# The cases whose call is now refused, or now taken.
_GONE = re.compile(
    r"shape/segment_reduce/(no_segments|all_empty|inside)/raise/.*"
    r"|error/exact/(scatter\w*|segment_reduce)/(None|mul|min|max)"
    r"|at/(int/(huge_below|low|minus_one)|lists)/(get|add)/(pad|clip)(/beside_indices)?"
)


def test_a_report_can_be_compared_case_by_case():
    report, now = json.load(unpacked("report-0.2.0.json")), stored_digests()
    assert report["format"] == _report.FORMAT
    for run in report["devices"].values():
        then = {name: case["digest"] for name, case in run["cases"].items()}
        assert len(then) > 5000
        differing = [name for name, digest in then.items() if now.get(name) != digest]
        assert [name for name in differing if name in now or not _GONE.fullmatch(name)] == []


def saved_program(name):
    program = torch.export.load(unpacked(f"{name}-0.2.0.pt2")).module()
    return program, torch.load(unpacked("calls-0.2.0.pt"), weights_only=True)[name]


@pytest.mark.parametrize("name", ["samples", "defaults"])
def test_an_exported_program_gives_what_it_gave(name):
    program, calls = saved_program(name)
    for arguments, results in calls:
        for result, wanted in zip(program(*arguments), results, strict=True):
            assert_same_bits(result, wanted)


def test_an_exported_program_gives_the_gradients_that_it_gave():
    """Those of reads are now exact sums, so in these samples their last bits have moved."""
    moved = {"gather/batch", "gather_elements", "take_along_axis", "at", "at/two arrays"}
    program, [(arguments, _)] = saved_program("samples")
    stored = torch.load(unpacked("gradients-0.2.0.pt"), weights_only=True)
    assert sum(then is not None for _, then in stored) == 49
    for (name, then), now in zip(stored, gradients_of(program, arguments), strict=True):
        if name in moved:
            torch.testing.assert_close(now, then, rtol=0, atol=2**-22)
        elif then is not None:
            for pair in zip(now, then, strict=True):
                assert_same_bits(*pair)


def test_an_exported_program_keeps_its_checks():
    program, [((x, keys, *others, starts), _), _] = saved_program("defaults")
    with pytest.raises(IndexError, match=r"^scatter: indices\[0\] is \d+, but axis 0"):
        program(x, keys + len(x), *others, starts)
    with pytest.raises(ValueError, match=r"^segment_reduce: offsets may not decrease"):
        program(x, keys, *others, starts.flip(0))


def test_a_program_of_a_later_format_is_refused():
    text = json.loads(to_text("group", Group(3, PAD))[0]) | {"version": VERSION + 1}
    with pytest.raises(ValueError, match="saved by a later gpuidx"):
        torch.ops.gpuidx.call(json.dumps(text), [], [torch.tensor([1])])


@pytest.mark.parametrize("name", UPGRADES)
def test_an_upgrade_step_is_needed_and_gives_the_released_bits(name):
    with np.load(STORED / "results-0.2.0.npz") as results:
        released = results[name]
    assert_same_bits(UPGRADES[name].after(), released)
    with suppress(TypeError, ValueError):
        assert np.asarray(UPGRADES[name].before()).tobytes() != released.tobytes()
