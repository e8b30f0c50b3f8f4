import json
import subprocess
import sys
from functools import cache
from itertools import product
from random import Random

import numpy as np
import pytest

import mma_sim
from mma_sim.analysis.budgets import Budget
from mma_sim.analysis.search import probing
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.search.cost_table import CostTable
from mma_sim.analysis.search.spaces import DEFAULT_SPACES, FullEstimates, search_space
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.support import rules
from mma_sim.designs import DESIGN_NAMES, resolved_options
from mma_sim.models import ModelOptions

NETWORK = """
from torch import nn

def build(width=8, depth=1):
    layers = [nn.Conv2d(3, width, 3, 2, 1)]
    for _ in range(depth):
        layers += [nn.Conv2d(width, width, 3, 1, 1), nn.ReLU()]
    return nn.Sequential(*layers)

def thinned(divisor):
    return build(128 // divisor, 2)

def with_a_gap(depth):
    return build(8 if depth == 7 else 64, depth)
"""

SMALL_LADDER = {"preset": "tiny", "blocks": "0,0,0,0,0"}
LADDER_SPACE = {"blocks.3": "0..3", "widths.4": "31,63", "output_level": "2,3"}
SPACES = {
    "mmanet": (
        {"level3_channels": "32,64", "level2_modules": "1..4", "level3_modules": "1..6", "level3_conv": "standard,dsc"},
        {"level4_modules": 1, "l4_aspp": False},
        {"target": "am62a"},
    ),
    "lmffnet": (
        {"m": "1..3", "n": "1..4", "attention": "pmca,none"},
        {},
        {"target": "am67a", "tidl": "8.6", "timing": "simulator"},
    ),
    "ladder": (LADDER_SPACE | {"blocks.5": "0..3", "residual": "true,false"}, SMALL_LADDER, {"bits": 16}),
}
TOTALS = (
    *("time_us", "board_time_us", "call_time_us", "arm_time_us", "copy_time_us", "macs", "parameters", "layer_count"),
    *("weight_bytes", "ddr_bytes", "l3_demand_bytes", "complete"),
    *("time_interval_us", "board_time_interval_us", "arm_time_interval_us", "call_time_interval_us"),
)


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    return tmp_path / "net.py"


def estimate(model, **options):
    return mma_sim.estimate(model, size="640x480", options=options)


def prober_of(space):
    prober = probing.SectionProber(FullEstimates(space, 1000), reserve=0)
    prober.probe()
    return prober


@pytest.mark.parametrize("design", SPACES)
def test_the_table_agrees_with_full_estimates_of_candidates_that_it_never_built(design):
    vary, fixed, settings = SPACES[design]
    space = search_space(design, vary, ModelOptions(options=fixed or {}), Deployment(**settings), None)
    prober = prober_of(space)
    table = CostTable(prober)
    unseen = [position for position in np.ndindex(table.shape) if position not in prober.built]
    chosen = Random(design).sample(unseen, min(len(unseen), 8))
    assert any(table.spills[position] for position in chosen) or design == "ladder"
    assert len(chosen) >= 3
    for position in chosen:
        summed, in_full = table.estimate_at(position), space.estimate(space.grid.point_at(position))
        for name in TOTALS:
            assert getattr(summed, name) == pytest.approx(getattr(in_full, name), rel=1e-9), (name, position)


@cache
def every_ladder(target):
    space = search_space("ladder", LADDER_SPACE, ModelOptions(options=SMALL_LADDER), Deployment(target), None)
    return {position: space.estimate(space.grid.point_at(position)) for position in np.ndindex(space.grid.shape)}


def largest_of(estimates, budget):
    """By trying all. A higher output level is a smaller network."""
    fitting = [position for position, each in estimates.items() if Candidate.of({}, each, budget).fits]
    kept = [a for a in fitting if sum(b[0] >= a[0] and b[1] >= a[1] and b[2] <= a[2] for b in fitting) == 1]
    return sorted((estimates[position].macs for position in kept), reverse=True)


@pytest.mark.parametrize(
    ("target", "budget_at"),
    [
        ("tda4vm", lambda middle: Budget(max_time_ms=middle.board_time_us / 1e3, min_layers=9)),
        ("am62a", lambda middle: Budget(max_latency_ms=middle.call_time_interval_us[1] / 1e3, confident=True)),
        ("am62a", lambda middle: Budget(fps=10, max_ddr_gb_per_s=middle.ddr_bytes / 1e8, max_weight_kb=400)),
    ],
)
def test_a_built_ins_largest_designs_are_those_that_trying_all_finds(target, budget_at):
    estimates = every_ladder(target)
    budget = budget_at(estimates[1, 0, 0])
    found = mma_sim.largest_designs("ladder", LADDER_SPACE, budget, options=SMALL_LADDER, target=target)
    assert [design.macs for design in found.designs] == largest_of(estimates, budget) != []
    assert found.exhaustive and found.used_table


def test_candidates_that_tidl_would_cut_in_two_are_estimated_in_full(monkeypatch):
    few_nodes = rules.rules_for(Deployment())._replace(max_nodes=40)
    for module in ("compiler.partition", "analysis.search.cost_table"):
        monkeypatch.setattr(f"mma_sim.{module}.rules_for", lambda deployment: few_nodes)
    estimates = [estimate("ladder", preset="tiny", blocks=[0, 0, count, 0, 0]) for count in range(1, 9)]
    first_cut = next(each for each in estimates if each.subgraph_count > 1)
    budget = Budget(max_latency_ms=0.999 * first_cut.call_time_us / 1e3)
    found = mma_sim.largest_designs("ladder", {"blocks.3": "1..8"}, budget, options=SMALL_LADDER)
    assert [design.macs for design in found.designs] == [estimates[estimates.index(first_cut) - 1].macs]
    assert found.exhaustive


def test_a_finalist_that_disagrees_with_the_table_corrects_it(monkeypatch):
    complete = probing.SectionProber.complete
    monkeypatch.setattr(probing.SectionProber, "_sweep", lambda *_: None)

    def skip_once(prober):
        monkeypatch.undo()
        assert probing.SectionProber.complete is complete

    monkeypatch.setattr(probing.SectionProber, "complete", skip_once)
    found = mma_sim.largest_designs("ladder", LADDER_SPACE, options=SMALL_LADDER)
    assert [design.macs for design in found.designs] == largest_of(every_ladder("tda4vm"), None)


def test_a_functions_largest_designs_are_those_that_trying_all_finds(net):
    grid = {(d, w): estimate(f"{net}:build", depth=d, width=w) for d, w in product(range(1, 7), (8, 32, 64, 96))}
    limit_us = 1.01 * grid[4, 32].board_time_us
    fitting = [point for point, result in grid.items() if result.board_time_us <= limit_us]
    largest = [(d, w) for d, w in fitting if sum(depth >= d and width >= w for depth, width in fitting) == 1]
    space, budget = {"depth": "1..6", "width": [96, 8, 32, 64]}, Budget(max_time_ms=limit_us / 1e3)
    for estimates, exhaustive in ((None, True), (20, False)):
        found = mma_sim.largest_designs(f"{net}:build", space, budget, estimates=estimates)
        assert [tuple(each.options.values()) for each in found.designs] == sorted(
            largest, key=lambda at: -grid[at].macs
        )
        assert found.exhaustive is exhaustive


def test_a_function_is_not_taken_to_grow_steadily(net):
    budget = Budget(max_weight_kb=1.01 * estimate(f"{net}:with_a_gap", depth=1).weight_bytes / 1024)
    found = mma_sim.largest_designs(f"{net}:with_a_gap", {"depth": "1..9"}, budget)
    assert {"depth": 7} in [design.options for design in found.designs]


def test_an_option_that_shrinks_a_network_is_searched_downward(net):
    budget = Budget(max_weight_kb=1.01 * estimate(f"{net}:thinned", divisor=3).weight_bytes / 1024)
    found = mma_sim.largest_designs(f"{net}:thinned", {"divisor": "1..8"}, budget)
    assert [each.options for each in found.designs] == [{"divisor": 3}]


def test_no_train_finds_lmffnets_depth_for_its_own_time(mmasim):
    limit_ms = mma_sim.estimate("lmffnet", size="160x120").board_time_us / 1e3
    arguments = ("search", "lmffnet", "--no-train", "--size", "160x120", "--set", "M=3", "--max-time-ms")
    report = json.loads(mmasim(*arguments, limit_ms, "--format", "json").stdout)
    assert [(design["n"], design["parameters"]) for design in report["designs"]] == [(8, 1_346_692)]
    assert report["exhaustive"] and report["estimated"] < report["candidates"] == 15
    assert "No design found fits" in mmasim(*arguments, 0.01, "--vary=n=1,2", status=1).stdout


def test_with_too_few_estimates_a_search_says_that_it_is_not_exhaustive(mmasim):
    result = mmasim("search", "ladder", "--no-train", "--estimates", 14, "--fps", 500)
    assert "output_level" in result.stdout and max(map(len, result.stdout.splitlines())) <= 100
    assert "Only 14 of the 54,000 candidates were estimated, so a larger design may fit" in result.stderr


def test_the_printed_options_build_the_first_design(mmasim):
    arguments = ("search", "ladder", "--no-train", "--set=preset=tiny", "--vary=blocks.3=0..4")
    (design,) = json.loads(mmasim(*arguments, "--format=json").stdout)["designs"]
    printed = mmasim(*arguments).stdout.partition("give:")[2].split()
    rebuilt = json.loads(mmasim("estimate", "ladder", *printed, "--format=json").stdout)
    assert rebuilt["board_time_us"] == design["board_time_us"]
    assert printed[-1].split(",")[2] == str(design["blocks.3"])


def test_with_no_budget_nothing_is_ruled_out(mmasim, net):
    arguments = ("search", f"{net}:build", "--no-train", "--vary=depth=1,9", "--size=1920x1080", "--tidl=10.0")
    (design,) = json.loads(mmasim(*arguments, "--format=json").stdout)["designs"]
    expected = mma_sim.estimate(f"{net}:build", size="1920x1080", options={"depth": 9}, tidl="10.0")
    assert (design["depth"], design["call_time_us"]) == (9, expected.call_time_us)
    assert "Budget" not in mmasim(*arguments).stdout


def test_every_design_with_options_has_a_default_space():
    with_options = {name for name in DESIGN_NAMES if resolved_options(name).keys() - {"classes", "head"}}
    assert DEFAULT_SPACES.keys() == with_options


def test_one_element_of_a_list_may_be_fixed():
    space = search_space("ladder", None, ModelOptions(options={"blocks.3": "1"}), Deployment(), None)
    assert (space.axes["blocks.3"], space.axes["blocks.4"]) == ((1,), (0, 1, 2, 3, 4))
    with pytest.raises(mma_sim.InputError, match="both fixed and varied"):
        mma_sim.largest_designs("ladder", {"blocks.3": "0..2"}, options={"blocks.3": 1})


def test_the_nearest_design_is_given_with_the_time_that_the_budget_limits(mmasim):
    result = mmasim("search", "ladder", "--no-train", "--vary", "preset=tiny,wide", "--max-latency-ms", 1, status=1)
    latency_ms = mma_sim.estimate("ladder", options={"preset": "tiny"}).call_time_us / 1e3
    assert f"latency of {latency_ms:.2f} ms" in " ".join(result.stdout.split())


def test_a_ladder_on_a_backbone_has_only_its_decoder_to_vary():
    space = search_space("ladder", None, ModelOptions(options={"encoder": "resnet18"}), Deployment(), None)
    assert list(space.axes) == ["decoder_width", "output_level"]


def test_a_search_without_training_needs_no_training_library():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['optuna', 'accelerate', 'torchvision', 'PIL', 'sqlalchemy']));"
        "from mma_sim.cli import main; main(['search', 'ladder', '--no-train', '--vary=blocks.3=0,1'])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "The largest designs of ladder" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lmffnet"], "give --data and --out"),
        (["lmffnet", "--no-train", "--trials=3"], "--trials has no use with --no-train"),
        (["lmffnet", "--no-train", "--compile"], "--compile has no use with --no-train"),
        (["lmffnet", "--no-train", "--teacher=best.pt"], "--teacher has no use with --no-train"),
        (["erfnet", "--no-train"], "erfnet has no options to search"),
        (["net.py:build", "--no-train"], "name the options of net.py:build to vary"),
        (["net.py:build", "--no-train", "--vary=widths.1=8,16"], "only a built-in design's lists"),
        (["lmfnet", "--no-train"], "did you mean 'lmffnet'"),
        (["lmffnet", "--no-train", "--vary=stage=1..2"], "did you mean 'stages'"),
        (["lmffnet", "--no-train", "--vary=m=0..2"], "m takes a whole number from 1"),
        (["lmffnet", "--no-train", "--vary=m=1..2", "--set=m=3"], "both fixed and varied"),
        (["lmffnet", "--no-train", "--vary=bits=8,16"], "cannot vary bits"),
        (["ladder", "--no-train", "--vary=blocks.0=0..2"], "are blocks.1 to blocks.5"),
        (["ladder", "--no-train", "--vary=block.3=0..2"], "did you mean 'blocks'"),
        (["ladder", "--no-train", "--vary=decoder_width.1=8,16"], "decoder_width is not a list"),
        (["ladder", "--no-train", "--vary=blocks.3=0,99"], "blocks takes 5 numbers from 0 to 32"),
        (["ladder", "--no-train", "--vary=blocks.3=0,1", "--vary=blocks=(0,0,1,1,1)"], "varied twice"),
        (["mmanet", "--no-train", *(f"--vary=level{level}_modules=1..99" for level in (2, 3, 4))], "over the limit"),
    ],
)
def test_a_search_that_cannot_work_is_refused(mmasim, arguments, message):
    assert message in mmasim("search", *arguments, status=2).stderr
