"""Each kind of advice against the same network built with the change made, and plans against every possible set."""

import csv
import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import pytest

import mma_sim
from mma_sim.compiler.releases import RELEASES
from mma_sim.cost_models.conv_forms import conv_matches
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.targets import load_target
from mma_sim.targets.constants import CONSTANTS
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import EditEffect, find_matches, without_clashes
from mma_sim.transforms.edits.neighbourhoods import PLACEHOLDER_OP
from mma_sim.transforms.redesigns import REDESIGNS
from mma_sim.transforms.redesigns.convolutions import TO_DSC, TO_STANDARD, with_other_forms
from mma_sim.transforms.redesigns.structure import TO_RELU
from mma_sim.transforms.rewrites import REWRITES
from mma_sim.transforms.rewrites.pools import CHAINS
from tests.transforms.redesign_cases import (
    PAIRS,
    activations,
    estimate,
    layer,
    layer_outline,
    residual_width,
    separable,
    start,
)
from tests.transforms.rewrite_cases import Net

TIGHT_L3 = replace(load_target("tda4vm"), l3_kb=64 * 32 * 32 * 1.5 / 1024)


@pytest.mark.parametrize("change", REDESIGNS, ids=lambda change: change.key)
def test_a_change_gives_the_network_that_a_designer_would_build(change):
    before, wanted = (estimate(PAIRS[change.key], changed) for changed in (False, True))
    network = IndexedNetwork(before)
    assert layer_outline(network.after(list(change.find(network)))) == layer_outline(wanted)
    assert wanted.offloads_whole and not change.exact


@pytest.mark.parametrize(("timing", "total"), [("board", "board_time_us"), ("simulator", "time_us")])
def test_a_saving_is_the_difference_of_two_whole_estimates(timing, total):
    before, after = estimate(activations, False, timing=timing), estimate(activations, True)
    suggestion = next(item for item in mma_sim.advise(before).suggestions if item.change == "relu")
    assert suggestion.saving_us == pytest.approx(getattr(before, total) - getattr(after, total))
    assert suggestion.call_saving_us == pytest.approx(before.call_time_us - after.call_time_us)
    assert (len(suggestion.sites), suggestion.macs_change, suggestion.lower_bound) == (3, 0, False)


def test_argmax_first_offloads_where_the_upsampling_did_not():
    def deeplab_head(net):
        scores = net.conv(net.input((1, 8, 33, 33)), 8, 21)
        net.op("ArgMax", net.op("Resize", scores, "", "", [1, 21, 513, 513], mode="linear"), axis=1)

    network = IndexedNetwork(estimate(deeplab_head))
    suggestion = next(item for item in mma_sim.advise(network.estimate).suggestions if item.change == "argmax-first")
    after = network.after([match.edit for match in suggestion.sites])
    assert [(tensor.shape, tensor.dtype) for tensor in after.graph.outputs] == [((1, 1, 33, 33), "uint8")]
    assert after.offloads_whole and not network.estimate.offloads_whole


@pytest.mark.parametrize("name", ["lmffnet", "espnetv2"])
def test_like_places_are_evaluated_as_each_is_alone(name):
    target = replace(TIGHT_L3, l3_kb=2048)
    plain = mma_sim.estimate(name, target=target)
    names = [item.name for item in plain.layers if item.op == "Conv"]
    arm_times_us = {item.name: 100 + index for index, item in enumerate(plain.layers) if item.on_arm and index % 2}
    settings = {"layers_16bit": names[::9], "weights_16bit": names[::7], "arm_times_us": arm_times_us}
    network = IndexedNetwork(mma_sim.estimate(name, target=target, **settings))
    changes = REDESIGNS + REWRITES
    singles = [replace(one, find=lambda _, edit=edit: [edit]) for one in changes for edit in one.find(network)]
    alone = [match.to_dict() for single in singles for match in find_matches(network, [single])]
    assert [match.to_dict() for match in find_matches(network, changes)][: len(alone)] == alone


def test_a_mean_is_not_respelled_as_the_product_that_tidl_makes_of_it():
    def build(net):
        net.op("ReduceMean", layer(net, net.input((1, 8, 7, 7)), 8, 1024), axes=[2, 3])

    network = IndexedNetwork(estimate(build))
    assert not [edit for change in REWRITES for edit in change.find(network)]


def test_matches_turn_into_the_other_form():
    before = estimate(separable, False)
    assert layer_outline(with_other_forms(before, conv_matches(before))) == layer_outline(estimate(separable, True))


@pytest.mark.parametrize("reader", ["output", "groups", "reshape"])
def test_channels_that_something_fixes_are_not_trimmed(reader):
    def build(net):
        x = start(net, 72)
        if reader == "groups":
            layer(net, layer(net, x, 72, 8, group=2), 8, 8)
        elif reader == "reshape":
            net.op("Tanh", net.op("Reshape", x, [1, 9, 8, 1024]))

    assert "channels" not in [item.change for item in mma_sim.advise(estimate(build)).suggestions]


def three_fallbacks(net):
    x = net.op("MaxPool", layer(net, net.input((1, 8, 64, 64)), 8, 32), kernel_shape=[5, 5], pads=[2] * 4, name="pool")
    x = layer(net, layer(net, layer(net, x, 32, 32), 32, 32, 9), 32, 32)
    layer(net, net.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), 32, 8)


def test_every_fallback_gets_advice_that_saves_latency():
    before = estimate(three_fallbacks)
    found = {item.change: item for item in mma_sim.advise(before).suggestions if item.fallbacks_removed}
    assert {key: item.exact for key, item in found.items()} == {
        "pool-chain": True,
        "listed-window": False,
        "arm-pad-form": False,
    }
    assert all(item.call_saving_us > max(item.saving_us, 0) and not item.lower_bound for item in found.values())
    assert found["arm-pad-form"].how == "Retrain with zero padding."


def test_removing_an_operator_of_unknown_work_saves_at_least_its_figure():
    def build(net):
        layer(net, net.op("Bernoulli", start(net, 8)), 8, 8)

    advice = mma_sim.advise(estimate(build), mma_sim.Budget(max_time_ms=1000))
    assert {item.change: item.lower_bound for item in advice.suggestions} == {"arm-unlisted": True, "argmax": False}
    assert advice.plan.spare_us > 0 and advice.plan.verdict.result == "unproven" and not advice.plan.meets_budget


def wide_pool(net, x):
    return net.op("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4)


def refused(net, x):
    return net.op("Hardmax", x)


PLACES = {
    "between subgraphs": lambda net: layer(net, wide_pool(net, start(net, 8)), 8, 8),
    "first": lambda net: layer(net, wide_pool(net, net.input((1, 8, 32, 32))), 8, 8),
    "last": lambda net: wide_pool(net, start(net, 8)),
    "beside a shortcut": lambda net: net.op("Add", x := start(net, 8), layer(net, wide_pool(net, x), 8, 8)),
    "after a fallback": lambda net: layer(net, wide_pool(net, refused(net, start(net, 8))), 8, 8),
    "before a fallback": lambda net: layer(net, refused(net, wide_pool(net, start(net, 8))), 8, 8),
    "between fallbacks": lambda net: refused(net, wide_pool(net, refused(net, start(net, 8)))),
    "beside a long skip": lambda net: net.op(
        "Add", x := start(net, 8), refused(net, layer(net, wide_pool(net, x), 8, 8))
    ),
}


@pytest.mark.parametrize("tidl", RELEASES)
@pytest.mark.parametrize("place", PLACES)
def test_a_neighbourhood_sees_the_calls_conversions_and_copies_of_a_fallback(place, tidl):
    network = IndexedNetwork(estimate(PLACES[place], tidl=tidl))
    (match,) = find_matches(network, [CHAINS])
    whole = EditEffect.between(network.estimate, network.after([match.edit]))
    assert [getattr(match, key) for key in EditEffect._fields] == pytest.approx(list(whole))
    assert match.fallbacks_removed == 1


def test_neighbouring_fallbacks_that_gain_only_together_are_one_match():
    def build(net):
        layer(net, net.op("Softmax", wide_pool(net, start(net, 8)), axis=1), 8, 8)

    names = [item.name for item in estimate(build).layers if item.on_arm]
    before = estimate(build, arm_times_us=dict.fromkeys(names, 1))
    matches = list(find_matches(IndexedNetwork(before), REWRITES))
    assert [(match.change.key, match.is_gain) for match in matches] == [
        ("pool-chain", False),
        ("respell", False),
        ("pool-chain+respell", True),
    ]
    assert [item.fallbacks_removed for item in mma_sim.advise(before, changes="exact").suggestions] == [2]


def test_the_nodes_that_are_estimated_grow_in_step_with_the_fallbacks(monkeypatch):
    def chain(net, count):
        x = first = start(net, 8)
        for index in range(count):
            x = net.op("Add", first, wide_pool(net, layer(net, layer(net, x, 8, 9 + index), 9 + index, 8)))

    def estimated_nodes(count):
        sizes = []
        monkeypatch.setattr(
            "mma_sim.transforms.edits.indexed_network.estimate_graph",
            lambda graph, *rest: sizes.append(len(graph.nodes)) or estimate_graph(graph, *rest),
        )
        before = estimate(chain, count)
        mma_sim.advise(before, mma_sim.Budget(max_latency_ms=0.05 * before.call_time_us / 1e3), changes="default")
        return sum(sizes)

    assert estimated_nodes(120) < 2.5 * estimated_nodes(60)


def test_a_denied_node_is_left_on_the_arm_cores():
    network = IndexedNetwork(estimate(three_fallbacks, deny=["pool"]))
    matches = [match for item in mma_sim.advise(network.estimate).suggestions for match in item.sites]
    assert any(match.fallbacks_removed for match in matches)
    assert network.after([match.edit for match in without_clashes(matches)]).plan.fallbacks.keys() == {"pool"}


def test_a_network_that_is_all_denied_gets_no_advice_about_the_mma():
    assert mma_sim.advise(estimate(residual_width, False)).suggestions
    assert not mma_sim.advise(estimate(residual_width, False, deny=["*"])).suggestions


def test_a_deny_list_that_names_nothing_nearby_changes_no_saving():
    def savings_us(**settings):
        network = IndexedNetwork(estimate(PLACES["between subgraphs"], **settings))
        return [match.call_saving_us for match in find_matches(network, [CHAINS])]

    assert savings_us(deny=[PLACEHOLDER_OP]) == savings_us() != []


def test_advice_on_a_fallback_names_the_release_that_cures_it():
    def build(net):
        layer(net, net.op("Cos", start(net, 8)), 8, 8)

    (suggestion,) = (
        item for item in mma_sim.advise(estimate(build, tidl="11.0")).suggestions if item.fallbacks_removed
    )
    assert suggestion.how.endswith("TIDL 11.02 supports it as it is.")


def test_a_rewrite_into_a_denied_operator_is_not_offered():
    def build(net):
        net.op("Transpose", layer(net, net.op("Softmax", start(net, 8), axis=1), 8, 8), perm=[0, 1, 3, 2])

    assert list(find_matches(IndexedNetwork(estimate(build)), REWRITES))
    assert not list(find_matches(IndexedNetwork(estimate(build, deny=["Transpose"])), REWRITES))


def test_a_neighbourhood_gets_no_detection_layer():
    def build(net):
        rows = net.op("Tanh", net.op("Reshape", start(net, 16), [1, 16, 1024]))
        rows = net.op("Tanh", net.op("Elu", net.op("MatMul", rows, net.weight(1024, 64))))
        net.conv(net.op("Reshape", rows, [1, 16, 8, 8]), 16, 12)

    def savings_us(**settings):
        return [match.call_saving_us for match in find_matches(IndexedNetwork(estimate(build, **settings)), [TO_RELU])]

    assert savings_us(detection_layer=True) == savings_us() != []


def test_suggestions_rank_by_the_time_that_the_budget_limits():
    before = estimate(three_fallbacks, arm_times_us={"pool": 1e6})

    def ranking(**limits):
        advice = mma_sim.advise(before, mma_sim.Budget(**limits) if limits else None)
        savings_us = [getattr(item, advice.to_dict()["ranked_by"]) for item in advice.suggestions]
        assert savings_us == sorted(savings_us, reverse=True)
        return advice.to_dict()["ranked_by"], advice.suggestions[0].change

    assert ranking() == ranking(max_latency_ms=1) == ranking(fps=30) == ("call_saving_us", "pool-chain")
    assert ranking(max_time_ms=0.01)[0] == ranking(max_time_ms=0.01, max_latency_ms=1e4)[0] == "saving_us"


def test_a_plan_offloads_what_overloads_the_arm_cores():
    plan = mma_sim.advise(estimate(three_fallbacks, arm_times_us={"pool": 1e6}), mma_sim.Budget(fps=2)).plan
    assert plan.meets_budget and "pool" in [match.edit.subject for match in plan.sites]


def test_a_plan_that_breaks_another_limit_does_not_meet_the_budget(mmasim):
    arguments = ("advise", "fastscnn", "--max-time-ms", 100, "--min-layers", 1000)
    plan = json.loads(mmasim(*arguments, "--format", "json").stdout)["plan"]
    assert (plan["meets_budget"], plan["verdict"]) == (False, "fail: layers") and plan["spare_us"] > 0
    assert "Its time fits" in mmasim(*arguments).stdout


def test_a_plan_adds_no_weights_past_their_limit():
    def build(net):
        x = net.conv(start(net, 64), 64, 64, 3, stride=2, group=16)
        for _ in range(4):
            x = net.conv(net.op("PRelu", x, net.weight(64, 1, 1)), 64, 64, 1)

    before = estimate(build)
    limit = mma_sim.Budget(max_time_ms=before.board_time_us / 1e3 - 0.001)
    free = mma_sim.advise(before, limit).plan
    assert (
        sum(match.weight_bytes_change for match in free.sites) == free.estimate.weight_bytes - before.weight_bytes > 0
    )
    assert mma_sim.advise(before, replace(limit, max_weight_kb=before.weight_bytes / 1024)).plan.meets_budget


def test_a_saving_names_the_weakly_known_constants_that_it_rests_on(mmasim, monkeypatch):
    name, constant = next(iter(CONSTANTS.items()))
    monkeypatch.setattr("mma_sim.analysis.advice.results.weak_constants", lambda *timelines: (name,))
    document = json.loads(mmasim("advise", "fastscnn", "--format", "json").stdout)
    assert document["suggestions"][0]["weak_constants"] == [name]
    text = " ".join(mmasim("advise", "fastscnn").stdout.split())
    assert "~" in text.partition("~ marks a rough saving")[0]
    explained = " ".join(mmasim("advise", "fastscnn", "--layers").stdout.split())
    assert (
        f"#{len(document['suggestions'])}: few published" in explained and f"{name} ({constant.meaning})" in explained
    )


def test_no_budget_gets_no_verdict(mmasim):
    assert not re.search("PASS|FAIL|Budget", mmasim("advise", "fastscnn").stdout)


def test_a_given_arm_time_counts_in_the_saving():
    def build(net):
        net.op("MaxPool", start(net, 8), kernel_shape=[5, 5], pads=[2] * 4, name="wide")

    savings_us = []
    for time_us in (1000, 5000):
        (suggestion,) = mma_sim.advise(estimate(build, arm_times_us={"wide": time_us})).suggestions
        assert not suggestion.lower_bound
        savings_us.append(suggestion.call_saving_us)
    assert savings_us[1] - savings_us[0] == pytest.approx(4000)


def wide_chain(net, is_separable):
    x, channels = start(net, 128), 128
    for outputs, kernel in ((192, 7), (128, 5), (256, 5), (128, 7), (192, 5)):
        if is_separable:
            x = layer(net, layer(net, x, channels, channels, kernel, group=channels), channels, outputs)
        else:
            x = layer(net, x, channels, outputs, kernel)
        channels = outputs
    layer(net, x, channels, 8)


def macs_given_up(matches):
    return [-match.macs_change for match in matches]


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5, 0.7, 0.95])
def test_the_plan_does_the_least_damage_of_any_set(share):
    network = IndexedNetwork(estimate(wide_chain, False))
    edits = [match.edit for match in find_matches(network, [TO_DSC])]
    assert len(edits) == 5
    results = [network.after(chosen) for count in range(6) for chosen in combinations(edits, count)]
    limit_us = (1 - share) * results[0].board_time_us + share * results[-1].board_time_us
    budget = mma_sim.Budget(max_time_ms=limit_us / 1e3)
    plan = mma_sim.advise(network.estimate, budget, changes="dsc", damage=macs_given_up).plan
    assert plan.meets_budget and plan.verdict.passed and not plan.has_time_to_spare
    assert plan.estimate.macs == max(result.macs for result in results if result.board_time_us <= limit_us)


def test_a_plan_takes_the_remedy_for_a_fallback_that_meets_the_budget():
    def gated(net, has_gate):
        x = layer(net, net.input((1, 8, 64, 64)), 8, 64)  # too large a plane for TIDL's global pool
        if has_gate:
            x = net.op("Mul", x, net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", x), 64, 64, 1)))
        layer(net, x, 64, 8)

    def plan(limit_us):
        budget = mma_sim.Budget(max_latency_ms=limit_us / 1e3)
        return mma_sim.advise(estimate(gated, True), budget, changes="exact,attention").plan

    loose, tight = plan(estimate(gated, True).call_time_us - 1), plan(estimate(gated, False).call_time_us + 0.1)
    assert [match.change.key for match in loose.sites + tight.sites] == ["pool-product", "attention"]
    assert loose.meets_budget and tight.meets_budget


def test_a_budget_out_of_reach_gets_the_closest_set():
    plan = mma_sim.advise(estimate(wide_chain, False), mma_sim.Budget(max_latency_ms=0.001), changes="dsc").plan
    closest = estimate(wide_chain, True)
    assert not plan.meets_budget
    assert plan.spare_us == pytest.approx(1 - closest.call_time_us)


def test_spare_time_buys_standard_convolutions():
    separable, standard = estimate(wide_chain, True), estimate(wide_chain, False)

    def plan(share, **limits):
        limit_us = (1 - share) * separable.board_time_us + share * standard.board_time_us
        return mma_sim.advise(separable, mma_sim.Budget(max_time_ms=limit_us / 1e3, **limits)).plan

    assert not plan(0).sites
    assert layer_outline(plan(1.001).estimate) == layer_outline(standard)
    half = plan(0.5)
    assert half.has_time_to_spare and half.verdict.passed and 0 < len(half.sites) < 5
    assert {match.change for match in half.sites} == {TO_STANDARD}
    assert len(plan(1.001, min_layers=separable.layer_count - 2).sites) == 2


@pytest.mark.parametrize("name", ["lmffnet", "cgnet", "espnetv2", "edanet", "fastscnn"])
def test_all_changes_together_leave_a_sound_graph(name):
    network = IndexedNetwork(mma_sim.estimate(name, target=replace(TIGHT_L3, l3_kb=2048)))
    changes = "default,input-size,uint8-input"
    graph = mma_sim.choose_changes(network.estimate, mma_sim.Budget(max_time_ms=0.01), changes=changes).estimate.graph
    known = {tensor.name: tensor for tensor in graph.inputs}
    for node in graph.nodes:
        assert all(known[tensor.name] == tensor for tensor in node.feature_inputs)
        if node.op == "Conv":
            assert node.inputs[0].shape[1] == node.inputs[1].shape[1] * node.attributes["group"]
            assert node.outputs[0].shape[1] == node.inputs[1].shape[0]
        known |= {tensor.name: tensor for tensor in node.outputs}
    assert [tensor.shape[:2] for tensor in graph.outputs] == [tensor.shape[:2] for tensor in network.graph.outputs]
    assert len({node.name for node in graph.nodes}) == len(graph.nodes)


@pytest.mark.parametrize("budget", [(), ("--max-time-ms", 7), ("--max-time-ms", 1), ("--max-time-ms", 100)])
def test_the_answer_fits_a_screen(mmasim, budget):
    lines = mmasim("advise", "lmffnet", *budget).stdout.splitlines()
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 100
    assert lines[1].startswith("Now: latency")


def test_changes_past_a_screen_are_counted(mmasim, tmp_path):
    net = Net()
    x = net.op("Tanh", net.input((1, 8, 256, 256)))
    branches = [
        net.op("Softmax", x, axis=1),
        net.op("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4),
        net.op("Pad", x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"),
        net.op("Clip", x, 1.0, 2.0),
        net.op("Pow", x, x),
        net.op("Concat", x, x, axis=0),
        net.op("ReduceMax", x, axes=[1]),
        net.op("ArgMax", x, axis=3),
        net.op("LayerNormalization", x, net.weight(256, 256), axis=2),
        *(net.op(op, x) for op in ("Sign", "Hardmax", "Ceil")),
        net.op("Pad", x, [0, 1, 0, 0, 0, 1, 0, 0]),
        net.conv(x, 8, 8, 9),
        net.conv(x, 8, 8, 4),
    ]
    path = net.save(tmp_path / "model.onnx", *branches)
    count = len(mma_sim.advise(path).suggestions)
    lines = mmasim("advise", path).stdout.splitlines()
    assert len(lines) <= 30
    assert lines[-1].startswith(f"--layers adds {count - 10} smaller change")
    assert f"{count}. " in mmasim("advise", path, "--layers").stdout


def test_json_and_csv_hold_the_ranking_and_the_plan(mmasim):
    budget = ("--max-time-ms", mma_sim.estimate("dabnet").board_time_us * 0.9 / 1e3)
    document = json.loads(mmasim("advise", "dabnet", *budget, "--format", "json").stdout)
    savings_us = [item["saving_us"] for item in document["suggestions"]]
    assert savings_us == sorted(savings_us, reverse=True)
    assert document["plan"]["meets_budget"] and document["plan"]["board_time_us"] <= budget[1] * 1e3
    rows = list(csv.DictReader(io.StringIO(mmasim("advise", "dabnet", *budget, "--format", "csv").stdout)))
    planned = [name for row in rows if row["planned_layers"] for name in row["planned_layers"].split("; ")]
    assert sorted(planned) == sorted(change["layer"] for change in document["plan"]["changes"])
    assert "with the least expected loss of accuracy" in mmasim("advise", "dabnet", *budget, "--layers").stdout


def test_a_budget_without_a_time_is_refused(mmasim):
    assert "limit on time" in mmasim("advise", "fastscnn", "--min-layers", 10, status=2).stderr


def test_advice_loads_no_heavy_library():
    code = "import sys, mma_sim; mma_sim.advise('fastscnn'); print(*{'numpy', 'onnx', 'torch'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
