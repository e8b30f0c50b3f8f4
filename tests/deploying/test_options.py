"""options.json."""

from pathlib import Path

import onnx
import pytest

import mma_sim
from mma_sim import Deployment, InputError
from tests.deploying.folders import read_json, segmenter
from tests.onnx_builder import OnnxBuilder

FEATURES_16BIT = "advanced_options:output_feature_16bit_names_list"
WEIGHTS_16BIT = "advanced_options:params_16bit_names_list"


@pytest.fixture
def options_for(tmp_path):
    def deployed(model, **settings):
        mma_sim.deploy(model, tmp_path, target=Deployment(**settings))
        return read_json(tmp_path / "options.json")

    return deployed


@pytest.mark.parametrize(("target", "bits", "scale_type"), [("tda4vm", 8, 1), ("am62a", 16, 4), ("am68a", 8, 4)])
def test_the_plain_options(target, bits, scale_type, options_for):
    assert options_for(segmenter().model(), target=target, bits=bits) == {
        "artifacts_folder": "artifacts",
        "tensor_bits": bits,
        "accuracy_level": 1,
        "max_num_subgraphs": 16,
        "advanced_options:calibration_frames": 20,
        "advanced_options:calibration_iterations": 10,
        "advanced_options:quantization_scale_type": scale_type,
        "advanced_options:add_data_convert_ops": 3,
    }


@pytest.mark.parametrize("name", ["stem", "stem.conv", "/stem/conv/Conv", "t0", "t1"])
def test_a_16bit_layer_is_named_by_the_output_of_its_last_node(name, options_for):
    options = options_for(segmenter().model(), layers_16bit=name, weights_16bit=["head", "body.conv"])
    assert options[FEATURES_16BIT] == "t1"
    assert sorted(options[WEIGHTS_16BIT].split(",")) == ["t3", "t5"]


def test_16bit_names_follow_the_rewrites(options_for, tmp_path):
    names = options_for(segmenter().model(), layers_16bit="body")[FEATURES_16BIT].split(",")
    writers = {node.output[0]: node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert [writers[name] for name in names] == ["Relu", "MaxPool", "MaxPool"]


def test_a_layer_on_the_arm_cores_is_on_no_16bit_list(options_for):
    assert FEATURES_16BIT not in options_for(segmenter().model(), layers_16bit="head", deny="/head/Conv")


@pytest.mark.parametrize(
    ("deny", "types", "names"),
    [
        (["Rel*"], "Relu", None),
        (["/stem/*"], None, "/stem/conv/Conv,/stem/act/Relu"),
        (["Relu", "/head/Conv"], "Relu", "/head/Conv"),
        (["/body/pool/MaxPool"], None, "/body/pool/MaxPool"),
        (["/body/pool/*", "relu"], "Relu", "/body/pool/MaxPool"),
        (["*"], "Conv,Relu,MaxPool", None),
    ],
)
def test_the_deny_list_has_no_patterns(deny, types, names, options_for):
    options = options_for(segmenter().model(), deny=deny)
    assert (options.get("deny_list:layer_type"), options.get("deny_list:layer_name")) == (types, names)


def test_a_denied_node_without_a_name_of_its_own_gets_one(options_for, tmp_path):
    net = OnnxBuilder()
    x = net.conv(net.conv(net.input((1, 3, 8, 8)), 3, 4, name=""), 4, 4, name="twin")
    net.op("Relu", net.op("Tanh", net.op("Relu", x), name="twin"))
    assert options_for(net.model(), deny=["t0", "twin#2"])["deny_list:layer_name"] == "t0,twin#2"
    ops = {node.name: node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}
    assert (ops["t0"], ops["twin#2"]) == ("Conv", "Tanh")


def test_a_name_that_would_break_a_list_is_refused(options_for):
    net = segmenter()
    net.nodes[0].name = "stem,first"
    with pytest.raises(InputError, match="cannot hold the name 'stem,first'"):
        options_for(net.model(), deny="stem*")


def test_a_qdq_model_keeps_its_scales(options_for, tmp_path):
    path = Path(__file__).parents[1] / "onnx_cases" / "qdq_conv.onnx"
    assert options_for(path)["advanced_options:prequantized_model"] == 1
    before, after = ([node.op_type for node in onnx.load(each).graph.node] for each in (path, tmp_path / "model.onnx"))
    assert sorted(after) == sorted(before)
