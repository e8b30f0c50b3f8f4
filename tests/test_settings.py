"""Every command and API function takes the same settings, and either honours each one or refuses it."""

import inspect
from collections import OrderedDict
from dataclasses import fields
from pathlib import Path
from typing import get_args

import click
import pytest
from torch import nn

import mma_sim
from mma_sim import Deployment, InputError
from mma_sim.cli import main
from mma_sim.compiler import passes
from mma_sim.compiler.deployment import DEPLOYMENT_READERS, DeploymentKeywords, as_options
from mma_sim.errors import option_name
from mma_sim.models import MODEL_OPTION_READERS, ModelKeywords, ModelOptions, OtherSettings, Settings
from tests.calibration.log_files import PERFSIM_FOOTER, perfsim_table
from tests.small_models import with_arm_layers

READING = {field.name for field in fields(ModelOptions)}
DEPLOYING = {field.name for field in fields(Deployment)}

# A value for each setting that is not its default. The network is conv0, pool0 and conv1 on 1x8x32x32.
VALUES = {
    "input_shape": (1, 8, 24, 40),
    "size": "40x24",
    "options": {"classes": 3},
    "start": ("pool0",),
    "end": ("pool0",),
    "function": "net.py:build",
    "target": "am62a",
    "bits": 16,
    "layers_16bit": ("conv0",),
    "weights_16bit": ("conv0",),
    "arm_times_us": {"pool0": 5.0},
    "tidl": "10.0",
    "timing": "simulator",
    "deny": ("Relu",),
    "arm_threads": 1,
    "detection_layer": False,
}
# The network is no design and no checkpoint, so these show that the setting got as far as its reader.
READER_REFUSALS = {"options": "only to a built-in design", "function": "only to a checkpoint"}


def module():
    layers = {"conv0": nn.Conv2d(3, 8, 3), "pool0": nn.MaxPool2d(5), "conv1": nn.Conv2d(8, 8, 3)}
    return nn.Sequential(OrderedDict(layers))


def on_module(function):
    def call(**settings):
        if "size" not in settings:
            settings["input_shape"] = (1, 3, 24, 40) if "input_shape" in settings else (1, 3, 32, 32)
        function(module(), **settings)

    return call


# Each API function, called on the network, and the settings that it refuses.
CALLS = {
    "adapt": (on_module(mma_sim.adapt), {"start", "end"}),
    "adapt_with_report": (on_module(mma_sim.adapt_with_report), {"start", "end"}),
    "plan_changes": (on_module(mma_sim.plan_changes), {"start", "end"}),
    "advise": (["a.onnx"], set()),
    "calibrate": (lambda **settings: mma_sim.calibrate("log.csv", model="a.onnx", **settings), set()),
    "check": (["a.onnx"], set()),
    "choose_changes": (["a.onnx"], set()),
    "choose_convs": (["a.onnx"], set()),
    "compare": (["a.onnx"], set()),
    "deploy": (["a.onnx", "out"], set()),
    "diff": (["a.onnx", "a.onnx"], set()),
    "estimate": (["a.onnx"], set()),
    "load_workloads": (["budget.toml"], set()),
    "optimize": (["a.onnx"], set()),
    "plot_layers": (["a.onnx"], set()),
    "profile": (["a.onnx", "log.csv"], set()),
    "report": (["a.onnx", "a.html"], set()),
    "sweep": (lambda **settings: mma_sim.sweep("a.onnx", sweep_over(settings), **settings), set()),
}
COMMANDS = {
    "adapt a.onnx -o out": {"start", "end"},
    "advise a.onnx": set(),
    "calibrate log.csv --model a.onnx": set(),
    "check a.onnx": set(),
    "check --budget budget.toml": set(),
    "choose-conv a.onnx": set(),
    "compare a.onnx a.onnx": set(),
    "deploy a.onnx -o out": set(),
    "diff a.onnx a.onnx": set(),
    "estimate a.onnx": set(),
    "optimize a.onnx": set(),
    "plot layers a.onnx -o a.svg": set(),
    "profile a.onnx log.csv": set(),
    "report a.onnx -o a.html": set(),
    "sweep a.onnx --vary": set(),
}
# The rest take a checkpoint, a design or no model, so they are held only to their signatures and refusals.
OTHER_FUNCTIONS = {
    "choose_conv": DEPLOYING,
    "depth_curves": DEPLOYING,
    "evaluate": READING | DEPLOYING,
    "export": READING,
    "largest_designs": READING | DEPLOYING,
    "load_graph": READING,
    "predict": READING,
    "search": READING | DEPLOYING,
    "validate": DEPLOYING,
}
# These use a setting's name for their own subject, such as the size to train at.
WITHOUT_SETTINGS = {"build_design", "load_target", "load_trained", "train"}


class HonouredError(Exception):
    """Ends a call as soon as it has compiled the network with the setting."""


def sweep_over(settings):
    return {"tidl": ["11.0"]} if "bits" in settings else {"bits": [8]}


def is_honoured(setting, graph, deployment):
    if setting in ("input_shape", "size"):
        return graph.inputs[0].shape[2:] == (24, 40)
    if setting in ("start", "end"):
        return [node.op for node in graph.nodes] == (["MaxPool", "Conv"] if setting == "start" else ["Conv", "MaxPool"])
    if setting == "target":
        return deployment.target.name == "am62a"
    return setting in DEPLOYING and getattr(deployment, setting) == VALUES[setting]


@pytest.fixture
def watch_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with_arm_layers("a.onnx")
    Path("log.csv").write_text(perfsim_table().replace(PERFSIM_FOOTER, ""))  # which would tie it to one SoC
    Path("budget.toml").write_text('fps = 1\n[[models]]\nmodel = "a.onnx"\nsize = "16x16"\ntidl = "9.2"')
    plan_class = passes.ExecutionPlan

    def watch(setting):
        def watched_plan(graph, deployment, *rest):
            if is_honoured(setting, graph, deployment):
                raise HonouredError
            return plan_class(graph, deployment, *rest)

        monkeypatch.setattr(passes, "ExecutionPlan", watched_plan)

    return watch


def outcome(call, *arguments, **keywords):
    try:
        return str(call(*arguments, **keywords))
    except HonouredError:
        return "honoured"
    except InputError as error:
        return str(error)


def expected(setting, refused):
    return f"leave out {option_name(setting)}" if setting in refused else READER_REFUSALS.get(setting, "honoured")


def keywords_of(function):
    names = set()
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            names.add(parameter.name)
        for typed_keywords in get_args(parameter.annotation) if parameter.kind is parameter.VAR_KEYWORD else ():
            names |= typed_keywords.__annotations__.keys()
    return names


def leaf_commands(group=main, prefix=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from leaf_commands(command, f"{name} ")
        else:
            yield prefix + name, command


def test_the_keywords_and_stored_keys_are_the_fields():
    assert {"input_shape", *ModelKeywords.__annotations__} == READING == {"function", *MODEL_OPTION_READERS}
    assert (
        {"target", *DeploymentKeywords.__annotations__} - {"deployment"} == DEPLOYING == {"target", *DEPLOYMENT_READERS}
    )
    assert {"input_shape", "target", *OtherSettings.__annotations__} == Settings.__annotations__.keys()
    assert VALUES.keys() == READING | DEPLOYING


def test_every_function_that_takes_a_setting_takes_its_whole_set():
    functions = {name: each for name in mma_sim.__all__ if inspect.isfunction(each := getattr(mma_sim, name))}
    subjects = READING | DEPLOYING | {"model", "models", "checkpoint"}
    taking = {name for name, function in functions.items() if keywords_of(function) & subjects}
    assert taking == {*CALLS, *OTHER_FUNCTIONS, *WITHOUT_SETTINGS}
    for name in sorted(
        taking - WITHOUT_SETTINGS - {"compare"}
    ):  # which takes several values of some, and so types its own
        assert keywords_of(functions[name]) >= OTHER_FUNCTIONS.get(name, READING | DEPLOYING), name


@pytest.mark.parametrize("name", CALLS)
def test_a_function_honours_or_refuses_each_setting(name, watch_for):
    how, refused = CALLS[name]
    call = how if callable(how) else lambda **settings: getattr(mma_sim, name)(*how, **settings)
    for setting, value in VALUES.items():
        watch_for(setting)
        assert expected(setting, refused) in outcome(call, **{setting: value}), setting
    watch_for("bits")
    assert outcome(call, target=Deployment("am68a"), bits=16) == "honoured"
    assert "did you mean 'bits'" in outcome(call, bit=16)


@pytest.mark.parametrize("name", CALLS)
def test_a_function_takes_a_chip_in_every_form(name, watch_for):
    how, _ = CALLS[name]
    call = how if callable(how) else lambda **settings: getattr(mma_sim, name)(*how, **settings)
    watch_for("target")
    Path("am62a.toml").write_text('base = "am62a"')
    for target in ("AM62A", "am62a.toml", Path("am62a.toml"), mma_sim.load_target("am62a"), Deployment("am62a")):
        assert outcome(call, target=target) == "honoured", target
    assert outcome(call, deployment=Deployment("am62a")) == "honoured"
    assert "a target must be a SoC's name" in outcome(call, target=62)


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_honours_or_refuses_each_setting(line, watch_for, mmasim):
    typed = {
        setting: as_options({setting: VALUES[setting]}) for setting in sorted(DEPLOYING | {"size", "start", "end"})
    }
    typed |= {"input_shape": "--input-shape 1x8x24x40", "options": "--classes 3", "function": "--function net.py:build"}
    for setting, option in typed.items():
        watch_for(setting)
        varied = ["tidl=11.0" if setting == "bits" else "bits=8"] if line.startswith("sweep") else []
        said = outcome(lambda *words: mmasim(*words, status=2).stderr, *line.split(), *varied, *option.split())
        assert expected(setting, COMMANDS[line]) in said, setting


def test_a_shared_option_is_the_same_in_every_command():
    commands = dict(leaf_commands())
    flags = {option_name(setting) for setting in VALUES.keys() - {"function", "options"}} | {"--set", "--function"}
    shared = {flag: each.to_info_dict() for each in commands["estimate"].params for flag in flags & {*each.opts}}
    differing = {
        f"{name} {flag}"
        for name, command in commands.items()
        for each in command.params
        for flag in flags & {*each.opts}
        if each.to_info_dict() != shared[flag]
    }
    several_values = {"compare --target", "compare --bits", "compare --tidl"}
    filters = {"validate --target", "validate --tidl"}
    own_meanings = {"train --size", "plot depth --size", "calibrate --function"}  # the last lacks its alias, --model
    assert differing == several_values | filters | own_meanings
    reading_any_model = {
        name for name, command in commands.items() if any("--end" in each.opts for each in command.params)
    }
    assert reading_any_model == {name for name in commands if any(line.startswith(f"{name} ") for line in COMMANDS)}


@pytest.mark.parametrize(
    ("name", "arguments", "honoured"),
    [
        ("choose_conv", ["40x30"], {"target", "bits", "tidl", "timing"}),
        ("depth_curves", [], {"target", "bits", "tidl", "timing"}),
        ("evaluate", ["run", "data"], {"size", "function", *DEPLOYING}),
        ("export", ["fastscnn"], {"input_shape", "size", "options", "function"}),
        ("largest_designs", ["lmffnet"], {"size", "options", *DEPLOYING}),
        ("search", ["lmffnet", "data", "out"], {"size", "options", *DEPLOYING}),
        ("predict", ["run", "image.png", "out"], {"size", "function"}),
        ("validate", [], {"target", "tidl"}),
    ],
)
def test_a_function_without_a_use_for_a_setting_refuses_it(name, arguments, honoured):
    for setting in sorted(OTHER_FUNCTIONS[name] - honoured):
        with pytest.raises(InputError, match=f"leave out {option_name(setting)}"):
            getattr(mma_sim, name)(*arguments, **{setting: VALUES[setting]})


def test_a_keyword_replaces_one_setting_of_an_estimate(tmp_path):
    path = with_arm_layers(tmp_path / "a.onnx")
    first = mma_sim.estimate(path, target="am68a", tidl="10.0", bits=16, size="40x24")
    assert mma_sim.estimate(first, bits=None) is first
    again = mma_sim.estimate(first, target="am62a", bits=8)
    assert again.to_dict() == mma_sim.estimate(path, target="am62a", tidl="10.0", size="40x24").to_dict()
    assert mma_sim.estimate(first, target=Deployment("am62a")).deployment == Deployment("am62a")
    with pytest.raises(InputError, match="fixed shapes"):
        mma_sim.estimate(first, size="64x64")
    with pytest.raises(InputError, match="two different Deployments"):
        mma_sim.estimate(path, target=Deployment("am62a"), deployment=Deployment("am68a"))


def test_a_keyword_replaces_one_setting_of_a_budget_files_entry(tmp_path):
    entry = 'model = "fastscnn"\ninput_shape = [1, 3, 64, 64]\noptions = { classes = 3, head = "resize" }\nbits = 16'
    (tmp_path / "b.toml").write_text(f"fps = 1\n[[models]]\n{entry}")
    [(listed, _)] = mma_sim.load_workloads(
        tmp_path / "b.toml", Deployment("am62a"), size="128x96", options={"classes": 5}
    )
    assert (listed.graph.outputs[0].shape, listed.deployment) == ((1, 5, 96, 128), Deployment("am62a", bits=16))


@pytest.mark.parametrize("setting", VALUES)
@pytest.mark.parametrize("value", [-1.5, [["x"]], object()], ids=["number", "lists", "object"])
def test_a_setting_of_the_wrong_type_is_bad_input(setting, value):
    with pytest.raises(InputError):
        mma_sim.estimate("fastscnn", **{setting: value})


def test_a_keyword_goes_to_the_listed_models_that_can_take_it(tmp_path):
    with_arm_layers(tmp_path / "a.onnx")
    (tmp_path / "b.toml").write_text('fps = 1\n[[models]]\nmodel = "a.onnx"\n[[models]]\nmodel = "fastscnn"')
    file, design = mma_sim.load_workloads(tmp_path / "b.toml", options={"classes": 5}, arm_times_us={"pool0": 7})
    assert (file.model.arm_time_us, design.model.graph.outputs[0].shape[1]) == (7, 5)
