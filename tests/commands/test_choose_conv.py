import json
import subprocess
import sys

import pytest

import mma_sim
from tests.onnx_builder import OnnxBuilder
from tests.small_models import chain, with_arm_layers

MI = 2**20


def network(path, first_form, second_form):
    """A wide map that suits a DSC, and then a tiny one that suits a standard convolution."""
    net = OnnxBuilder()
    x = net.input((1, 32, 120, 160))
    for form in (first_form, second_form):
        x = net.conv(net.op("Relu", net.conv(x, 32, 32, group=32)), 32, 32, 1) if form == "dsc" else net.conv(x, 32, 32)
        x = net.op("Relu", x)
        for _ in range(3):
            x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    return net.save(path)


def test_the_forms_have_the_macs_of_the_papers_table_1(mmasim):
    result = json.loads(mmasim("choose-conv", "--size", "80X60", "--format", "json").stdout)
    macs = {form: figures["macs"] / MI for form, figures in result["candidates"].items()}
    assert macs == pytest.approx({"standard": 168.75, "dsc": 21.39, "idsc": 21.39, "cp": 39.26}, abs=0.01)
    standard = result["candidates"]["standard"]
    assert standard["layers_per_budget"] == 8000 // standard["time_us"]
    assert result == mma_sim.choose_conv((80, 60)).to_dict()


def test_the_least_saving_decides(mmasim):
    saving = mma_sim.choose_conv("160x120", 32).choice.saving
    options = ["choose-conv", "--size", "160x120", "--channels", 32, "--min-saving"]
    assert "Choose separable: the separable form saves" in mmasim(*options, saving - 0.01).stdout
    assert "Choose standard: the separable form saves only" in mmasim(*options, f"{100 * saving + 1}%").stdout


def test_a_form_that_tidl_refuses_is_never_chosen():
    forms = mma_sim.choose_conv("160x120", 256, stride=3, min_saving=0)
    refused = [form for form in ("standard", "dsc") if not forms.candidates[form].offloads_whole]
    assert refused == ["dsc"]
    assert (forms.decision, forms.reason) == ("standard", "the separable form would fall back to the Arm cores")


def test_the_total_is_that_of_the_network_built_the_other_way(mmasim):
    result = json.loads(mmasim("choose-conv", network("old.onnx", "standard", "dsc"), "--format", "json").stdout)
    assert [(match["form"], match["decision"]) for match in result["sites"]] == [
        ("standard", "dsc"),
        ("dsc", "standard"),
    ]
    old, new = mma_sim.estimate("old.onnx"), mma_sim.estimate(network("new.onnx", "dsc", "standard"))
    assert result["saving_us"] == pytest.approx(old.time_us - new.time_us)
    assert result["after"]["macs"] == new.macs
    assert (
        "Changing 2 of 2 convolutions (1 to separable, 1 to standard) saves" in mmasim("choose-conv", "old.onnx").stdout
    )
    assert "Nothing to change" in mmasim("choose-conv", "new.onnx").stdout


def test_with_a_model_the_size_is_that_of_its_input(mmasim):
    result = json.loads(mmasim("choose-conv", chain("a.onnx"), "--size", "64x48", "--format", "json").stdout)
    assert {match["size"] for match in result["sites"]} == {"64x48"}


def test_the_rule_keeps_to_simulator_time_and_shows_the_boards(mmasim):
    arguments = ("choose-conv", "--size", "80x60", "--tidl", "10.0")
    result = json.loads(mmasim(*arguments, "--timing", "board", "--format", "json").stdout)
    standard, dsc = (result["candidates"][form] for form in ("standard", "dsc"))
    assert result["saving"] == 1 - dsc["time_us"] / standard["time_us"]
    assert result["board_saving"] == 1 - dsc["board_time_us"] / standard["board_time_us"]
    assert result["tidl"] == "10.0"
    assert result == mma_sim.choose_conv("80x60", tidl="10.0").to_dict()
    text = mmasim(*arguments).stdout
    assert f"{dsc['board_time_us']:,.1f}" in text
    assert max(map(len, text.splitlines())) <= 100


def test_convolutions_on_the_arm_cores_are_judged_at_the_networks_precision(mmasim):
    def matches(*options):
        return json.loads(mmasim("choose-conv", chain("a.onnx"), *options, "--format", "json").stdout)["sites"]

    assert matches("--deny", "conv0") == matches()


def test_a_fallback_is_named(mmasim):
    assert "pool0" in mmasim("choose-conv", with_arm_layers("arm.onnx")).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--size 80x60"),
        ("--size 80", "WIDTHxHEIGHT"),
        ("--size 80x60 --min-saving 15", "share from 0 to 1"),
        ("--size 80x60 --budget-ms nan", "time budget"),
        ("--size 80x60 --out-channels 2000000", "at most 1,000,000"),
        ("--size 80x60 --start conv", "--start applies only with a MODEL"),
        ("mmanet --channels 32", "--channels applies only without a MODEL"),
    ],
)
def test_bad_options_get_a_message(mmasim, arguments, message):
    assert message in mmasim("choose-conv", *arguments.split(), status=2).stderr


def test_one_shape_needs_no_heavy_library():
    code = (
        "import sys; from mma_sim.cli import main; main(['choose-conv', '--size', '80x60'], standalone_mode=False); "
        "sys.exit(sorted({'numpy', 'onnx', 'rich', 'matplotlib', 'pandas', 'torch'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
