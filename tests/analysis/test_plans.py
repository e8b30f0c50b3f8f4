"""What a plan may use, which limits it honours, and how close it comes to them."""

from itertools import product

import pytest

import mma_sim
from mma_sim import Budget, InputError, choose_changes
from mma_sim.transforms.changes import CHANGES
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import EditEvaluator
from tests.transforms.redesign_cases import PAIRS, estimate, layer, segmenter, start


@pytest.fixture(scope="module")
def resnet(networks_folder):
    return mma_sim.estimate(networks_folder / "resnet18.onnx", size="640x480")


@pytest.fixture(scope="module")
def small():
    return estimate(segmenter)


def share_of(before, share, **limits):
    return Budget(max_time_ms=share * before.board_time_us / 1e3, **limits)


def keys(plan):
    return {match.change.key for match in plan.sites}


def widths(plan):
    """Each pruned group's old and new channels."""
    groups = IndexedNetwork(plan.before).prunable_groups
    channels = (item for match in plan.sites for item in match.edit.settings.get("channels", {}).items())
    return [(groups[writer][0].shape[1], width) for writer, width in channels]


@pytest.mark.parametrize("share", [0.9, 0.65, 0.58, 0.5])
def test_pruning_alone_ends_just_under_the_budget(resnet, share):
    plan = choose_changes(resnet, share_of(resnet, share), changes="prune,channels")
    assert plan.meets_budget and plan.estimate.board_time_us > 0.985 * share * resnet.board_time_us


def test_the_first_layers_are_not_gutted(resnet):
    kept = [(old, new / old) for old, new in widths(choose_changes(resnet, share_of(resnet, 0.5), changes="prune"))]
    assert min(share for old, share in kept if old == 64) > min(share for old, share in kept if old == 512)


@pytest.mark.parametrize(("target", "width"), [("tda4vm", 63), ("am68a", 64)])
def test_a_trim_leaves_room_for_the_bias_where_it_takes_a_row(target, width):
    before = estimate(lambda net: layer(net, start(net, 70), 70, 8), target=target)
    assert widths(choose_changes(before, changes="channels")) == [(70, width)]


def test_a_width_saves_time_in_the_layer_past_a_concatenation():
    def build(net):
        x = start(net, 16)
        layer(net, net.op("Relu", net.op("Concat", x, layer(net, x, 16, 128), axis=1)), 144, 16, 3)

    network = IndexedNetwork(estimate(build))
    (edit,) = CHANGES["prune"].find(network)
    saving_us = network.estimate.board_time_us - network.after([edit]).board_time_us
    assert EditEvaluator(network).evaluate(CHANGES["prune"], edit).saving_us == pytest.approx(saving_us)


@pytest.mark.parametrize("share", [0.8, 0.6, 0.45])
def test_widths_that_depend_on_each_other_are_chosen_nearly_as_well_as_by_trying_all(share):
    def chain(net):
        layer(net, layer(net, layer(net, start(net, 128), 128, 256, 3), 256, 192, 3), 192, 64, 3)

    def damage(matches):
        return [-match.weight_bytes_change for match in matches]

    network, change = IndexedNetwork(estimate(chain)), CHANGES["prune"]
    matches = [EditEvaluator(network).evaluate(change, edit) for edit in change.all_edits(network)]
    rivals = [
        [None, *(match for match in matches if match.edit.subject == writer)] for writer in network.prunable_groups
    ]
    sets = sorted((list(filter(None, chosen)) for chosen in product(*rivals)), key=lambda chosen: sum(damage(chosen)))
    limit_us = share * network.estimate.board_time_us
    best = next(chosen for chosen in sets if network.after([match.edit for match in chosen]).board_time_us <= limit_us)
    plan = choose_changes(network.estimate, share_of(network.estimate, share), changes="prune", damage=damage)
    assert plan.meets_budget and sum(damage(plan.sites)) <= 1.1 * sum(damage(best))


def test_damage_is_asked_once_about_each_match_and_steers_the_choice(small):
    asked = []

    def damage(matches):
        asked.extend((match.change.key, match.edit.subject, match.edit.what) for match in matches)
        return [0.01 if match.change.key == "blocks" else 1 for match in matches]

    budget = share_of(choose_changes(small, changes="exact").estimate, 0.85)
    plan = choose_changes(small, budget, damage=damage, changes="all")
    assert "blocks" in keys(plan) - keys(choose_changes(small, budget, changes="all"))
    assert len(asked) == len(set(asked)) and not any(CHANGES[key].exact for key, *_ in asked)


@pytest.mark.parametrize("values", [[], [float("nan")], [-1]])
def test_a_damage_that_makes_no_sense_is_refused(small, values):
    with pytest.raises(InputError, match="damage must give"):
        choose_changes(small, share_of(small, 0.6), damage=lambda matches: values * len(matches))


def test_an_obstacle_leaves_a_match_out_and_says_why(small):
    budget = share_of(choose_changes(small, changes="exact").estimate, 0.7)
    assert "relu" in keys(choose_changes(small, budget))
    plan = choose_changes(small, budget, obstacle=lambda match: "it is shared" if match.change.key == "relu" else None)
    assert plan.meets_budget and "relu" not in keys(plan)
    assert {(item.change, item.reason) for item in plan.change_plan.left_out} == {("relu", "it is shared")}


@pytest.mark.parametrize(("model", "keep", "prefix"), [("fastscnn", "context", "context."), (None, "conv1*", "conv1")])
def test_kept_layers_keep_their_weights(small, model, keep, prefix):
    before = mma_sim.estimate(model) if model else small

    def weights(graph):
        kept = (node for node in graph.nodes if (node.module_path or node.name).startswith(prefix))
        return {node.name: [tensor.shape for tensor in node.inputs if tensor.constant] for node in kept}

    free, plan = (choose_changes(before, share_of(before, 0.01), keep=names, changes="default") for names in ((), keep))
    assert plan.sites and weights(plan.estimate.graph) == weights(before.graph) != weights(free.estimate.graph)


def test_unknown_names_are_refused(small):
    with pytest.raises(InputError, match="did you mean 'prune'"):
        mma_sim.advise(small, changes="prunes")
    with pytest.raises(InputError, match="submodule or node to keep 'head'"):
        mma_sim.advise(small, keep="head")


def test_the_interface_changes_only_when_asked_for_or_needed():
    before = estimate(PAIRS["argmax"], False)
    tight = Budget(max_latency_ms=0.6 * before.call_time_us / 1e3)
    needed, impossible = choose_changes(before, tight), choose_changes(before, Budget(max_latency_ms=1e-3))
    assert needed.meets_budget and needed.needs_new_interface and not needed.needs_training
    assert "uint8 labels" in needed.interface_changes[0]
    assert not impossible.interface_changes and not choose_changes(before, tight, changes="default").meets_budget
    assert {"argmax", "argmax-first"} <= {item.change for item in mma_sim.advise(before).suggestions}


def test_a_lever_that_is_asked_for_is_used_where_it_does_less_harm(small):
    budget = Budget(max_latency_ms=0.8 * choose_changes(small, changes="exact").estimate.call_time_us / 1e3)
    plain, asked = choose_changes(small, budget), choose_changes(small, budget, changes="default,argmax")
    assert plain.meets_budget and not plain.interface_changes
    assert "argmax" in keys(asked) and not asked.needs_new_interface and asked.estimate.macs > plain.estimate.macs


def test_a_plan_leaves_no_fallback_even_where_the_budget_would_allow_one(small):
    plan = choose_changes(small, share_of(small, 0.99))
    assert not small.offloads_whole and plan.estimate.offloads_whole and plan.meets_budget


@pytest.mark.parametrize(
    ("limit", "figure", "unit"),
    [("max_weight_kb", "weight_bytes", 1024), ("max_l3_kb", "l3_demand_bytes", 1024)],
)
def test_a_plan_meets_the_other_limits_too(resnet, limit, figure, unit):
    wanted = 0.6 * getattr(resnet, figure)
    plan = choose_changes(resnet, share_of(resnet, 0.95, **{limit: wanted / unit}), changes="default")
    assert plan.meets_budget and 0.7 * wanted < getattr(plan.estimate, figure) <= wanted


def test_a_plan_meets_a_limit_on_ddr_traffic(resnet):
    plan = choose_changes(resnet, Budget(fps=10, max_ddr_gb_per_s=0.7 * 10 * resnet.ddr_bytes / 1e9))
    assert plan.sites and plan.meets_budget


def test_a_plan_keeps_the_layers_that_the_budget_asks_for(resnet):
    assert "blocks" in keys(choose_changes(resnet, share_of(resnet, 0.5)))
    assert choose_changes(resnet, share_of(resnet, 0.5, min_layers=resnet.layer_count)).meets_budget


def test_a_transformer_keeps_its_attention():
    def block(net):
        x = net.input((1, 4, 64, 32))
        weights = net.op("Softmax", net.op("MatMul", x, net.op("Transpose", x, perm=[0, 1, 3, 2])), axis=-1)
        net.op("Add", x, net.conv(net.op("MatMul", weights, x), 4, 4, 1))

    network = IndexedNetwork(estimate(block))
    assert not [edit for key in ("attention", "blocks") for edit in CHANGES[key].all_edits(network)]


def test_smaller_inputs_keep_the_aspect_ratio_and_the_stride(resnet, networks_folder):
    network = IndexedNetwork(resnet)
    edits = CHANGES["input-size"].all_edits(network)
    assert len(edits) == 4
    for edit in edits:
        width, height = edit.settings["width"], edit.settings["height"]
        assert width % 32 == 0 == height % 32 and width / height == pytest.approx(4 / 3, rel=0.04)
        read_again = mma_sim.estimate(networks_folder / "resnet18.onnx", size=(width, height))
        assert network.after([edit]).call_time_us == read_again.call_time_us


def test_a_smaller_input_is_used_though_it_needs_a_rewrite_to_offload(small):
    (suggestion,) = mma_sim.advise(small, changes="input-size").suggestions
    assert suggestion.fallbacks_removed < 0
    budget = share_of(choose_changes(small, changes="exact").estimate, 0.7)
    plan = choose_changes(small, budget, changes="exact,input-size")
    assert plan.meets_budget and plan.estimate.offloads_whole and plan.estimate.graph.inputs[0].shape[2] > 128


def test_a_size_that_weights_fix_is_left_alone():
    def classifier(net):
        x = layer(net, net.input((1, 3, 64, 64)), 3, 4, 3, stride=2)
        net.op("Gemm", net.op("Flatten", x), net.weight(4096, 10))

    assert not CHANGES["input-size"].all_edits(IndexedNetwork(estimate(classifier)))
