import json
import subprocess
import sys

import numpy as np
import pytest

from mma_sim.designs import DESIGN_NAMES, build_design, list_options, resolved_options
from mma_sim.errors import InputError


@pytest.mark.parametrize(
    ("option", "written", "value"),
    [
        ("l2_path", " False", False),
        ("l2_path", "no", False),
        ("l3_serial", 1, True),
        ("classes", "11", 11),
        ("classes", np.int64(11), 11),
        ("level4_dilations", "2,4,8", [2, 4, 8]),
        ("level4_dilations", "[2, 4]", [2, 4]),
        ("level4_dilations", 3, [3]),
        ("level4_conv", "DSC", "dsc"),
        ("size", "480×360", "480x360"),
        ("size", (480, 360), "480x360"),
    ],
)
def test_values_are_read_as_people_write_them(option, written, value):
    assert resolved_options("mmanet", {option.upper().replace("_", "-"): written})[option] == value


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mmanet", {"level4_module": 3}, "did you mean 'level4_modules'"),
        ("mmanet", {"level4_modules": 10**9}, "level4_modules takes a whole number from 1 to 100, not '1000000000'"),
        ("mmanet", {"level3_channels": 33}, "an even number"),
        ("mmanet", {"level4_dilations": "2,,4"}, "level4_dilations takes 1 to 8 numbers"),
        ("mmanet", {"level4_dilations": []}, "level4_dilations takes 1 to 8 numbers"),
        ("mmanet", {"l2_path": "maybe"}, "true or false"),
        ("mmanet", {"size": 640}, "WIDTHxHEIGHT"),
        ("lmffnet", {"m": 2.5}, "whole number"),
        ("lmffnet", {"m": True}, "whole number"),
        ("lmffnet", {"decoder": "unet"}, "mad, erfnet or none"),
        ("erfnet", {"activation": "relu"}, "ERFNet: unknown key 'activation'"),
        ("mmnet", {}, "did you mean 'mmanet'"),
    ],
)
def test_bad_options_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        build_design(name, options)


@pytest.mark.parametrize("name", DESIGN_NAMES)
def test_resolved_options_survive_storage_and_leave_nothing_open(name):
    options = resolved_options(name)
    assert "auto" not in options.values()
    assert resolved_options(name, json.loads(json.dumps(options))) == options


@pytest.mark.parametrize("name", DESIGN_NAMES)
def test_listed_defaults_can_be_typed_back(name):
    rows = list_options(name)
    assert resolved_options(name, {row["option"]: row["default"] for row in rows}) == resolved_options(name)


def test_the_command_lists_designs_and_options(mmasim):
    assert [row["design"] for row in json.loads(mmasim("designs", "--format", "json").stdout)] == list(DESIGN_NAMES)
    assert "m,3,a whole number from 1 to 100" in mmasim("designs", "LMFFNet", "--format", "csv").stdout
    assert "did you mean 'lmffnet'" in mmasim("designs", "lmfnet", status=2).stderr
    for name in DESIGN_NAMES:
        assert max(map(len, mmasim("designs", name).stdout.splitlines())) <= 100


def test_options_and_shipped_graphs_need_no_heavy_library():
    script = (
        "import sys; from mma_sim.designs import resolved_options, shipped_graph;"
        "resolved_options('mmanet'); shipped_graph('mmanet'); print({'torch', 'onnx'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
