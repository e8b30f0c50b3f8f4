"""The stored plan: it opens whole, finds its matches again, and is refused in one sentence when damaged."""

import json
from copy import deepcopy
from pathlib import Path

import pytest

import mma_sim
from mma_sim import ChangePlan, InputError, load_change_plan
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from tests.transforms.redesign_cases import PAIRS, estimate, layer_outline, segmenter
from tests.transforms.rewrite_cases import Net

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def document():
    return json.loads((STORED / "plan_version_2.json").read_text())


def test_a_version_1_plan_opens_as_a_module_record(tmp_path):
    plan = load_change_plan(STORED / "plan_version_1.json")
    assert plan == ChangePlan(module_record=json.loads((STORED / "plan_version_1.json").read_text()))
    plan.save(tmp_path / "again.json")
    assert load_change_plan(tmp_path / "again.json") == plan
    with pytest.raises(InputError, match="submodules only"):
        plan.matches(IndexedNetwork(estimate(segmenter)))


@pytest.mark.parametrize("target", ["tda4vm", "am68a"])
def test_a_version_2_plan_opens_whole_and_gives_the_same_network(document, target):
    plan, network = load_change_plan(STORED / "plan_version_2.json"), IndexedNetwork(estimate(segmenter, target=target))
    assert plan.to_dict() == document
    after = network.after([match.edit for match in plan.matches(network)])
    assert after.macs == 217_263_056
    assert plan.new_input_shapes == {"x": after.graph.inputs[0].shape} != plan.input_shapes


@pytest.mark.parametrize("key", PAIRS)
def test_each_change_is_found_again_from_its_file(key, tmp_path):
    before = estimate(PAIRS[key], False)
    plan = mma_sim.choose_changes(before, mma_sim.Budget(max_latency_ms=1e-3), changes=key)
    plan.change_plan.save(tmp_path / "plan.json")
    stored, network = load_change_plan(tmp_path / "plan.json"), IndexedNetwork(before)
    assert stored == plan.change_plan
    assert layer_outline(network.after([match.edit for match in stored.matches(network)])) == layer_outline(
        plan.estimate
    )
    assert plan.sites or key == "standard"  # which is slower here


def test_a_plan_for_another_network_or_size_is_refused(document):
    def other(net):
        net.op("Tanh", net.input((1, 3, 256, 256)))

    with pytest.raises(InputError, match="for an input of 1x3x256x256"):
        ChangePlan.from_dict(document).matches(IndexedNetwork(estimate(PAIRS["relu"], False)))
    with pytest.raises(InputError, match="for another network"):
        ChangePlan.from_dict(document).matches(IndexedNetwork(estimate(other)))


def test_steps_that_clash_are_refused(document):
    document["steps"].append(document["steps"][-1])
    with pytest.raises(InputError, match="two ways at once"):
        ChangePlan.from_dict(document).matches(IndexedNetwork(estimate(segmenter)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "too deeply"),
        ('{"steps": []}', "is not a plan"),
        ('[{"change": "dsc"}]', "entries like"),
        ('{"format_version": 3, "new": 1}', "upgrade mmasim"),
        ('{"format_version": 2, "input_shapes": {}}', "it lacks steps"),
        ('{"format_version": 2, "input_shapes": {}, "step": []}', "did you mean 'steps'"),
        (
            '{"format_version": 2, "input_shapes": {}, "steps": [{"change": "x", "subject": ""}]}',
            "step 1: this mmasim has no change",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_refused_by_name(text, message, tmp_path):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(InputError, match=rf"plan\.json.*{message}"):
        load_change_plan(tmp_path / "plan.json")


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield (*path, key)
        yield from places(item, (*path, key))


def test_no_wrong_value_gives_a_traceback(document):
    document["steps"] = list({step["change"]: step for step in document["steps"]}.values())
    network, wrong_values, refused = IndexedNetwork(estimate(segmenter)), (None, -1, "text", [], 10**30), 0
    for number, (*parents, key) in enumerate(places(document)):
        damaged = table = deepcopy(document)
        for parent in parents:
            table = table[parent]
        table[key] = wrong_values[number % len(wrong_values)]
        try:
            ChangePlan.from_dict(damaged).matches(network)
        except InputError:
            refused += 1
    assert refused > 30


def test_advise_writes_the_plan_and_never_over_its_model(mmasim, tmp_path):
    net = Net()
    segmenter(net)
    model = net.save(tmp_path / "model.onnx")
    printed = json.loads(mmasim("advise", model, "--max-time-ms", 1, "-o", "plan.json", "--format", "json").stdout)
    plan = load_change_plan("plan.json")
    assert [step.subject for step in plan.steps] == [change["layer"] for change in printed["plan"]["changes"]] != []
    assert plan.after.call_time_us == printed["plan"]["call_time_us"] < plan.before.call_time_us
    assert "it is an input" in mmasim("advise", model, "-o", model, status=2).stderr
    assert "With no budget" in mmasim("advise", model, "-o", "plan.json", "--changes", "relu").stdout
    assert {step.change for step in load_change_plan("plan.json").steps} == {"relu"}
