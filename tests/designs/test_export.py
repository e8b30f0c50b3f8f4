import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import mma_sim
from mma_sim.designs import DESIGN_NAMES, build_design, resolved_options
from mma_sim.designs.export import onnx_model
from mma_sim.parsing import Size
from mma_sim.training.checkpoints import Checkpoint, write_checkpoint
from tests.designs.helpers import SMALL_LMFFNET, SMALL_MMANET, assert_same_output, run_onnx

SMALL = ["--size", "64x48", *(f"--set={name}={value}" for name, value in SMALL_MMANET.items())]
NETWORK = "from torch import nn\ndef build(width=4):\n    return nn.Sequential(nn.Conv2d(3, width, 3), nn.ReLU())\n"


def _as_if_trained(name, options):
    """A design whose batch norms do something, so that a wrong folding shows."""
    torch.manual_seed(0)
    module = build_design(name, options)
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.running_mean.normal_(std=0.1)
            norm.running_var.uniform_(0.8, 1.25)
            norm.bias.data.normal_(std=0.1)
    return module


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [(name, SMALL_MMANET if name == "mmanet" else {}, (75, 101)) for name in DESIGN_NAMES]
    + [
        ("mmanet", SMALL_MMANET, (360, 480)),
        ("fastscnn", {}, (360, 480)),
        ("lmffnet", SMALL_LMFFNET | {"block": "ssnbt", "decoder": "erfnet"}, (40, 56)),
    ],
)
def test_onnxruntime_gives_pytorchs_result(name, options, size, tmp_path):
    module = _as_if_trained(name, {**options, "head": "resize"})
    mma_sim.export(module, tmp_path / "net.onnx", (1, 3, *size))
    onnx.checker.check_model(tmp_path / "net.onnx", full_check=True)
    assert_same_output(tmp_path / "net.onnx", module, torch.randn(1, 3, *size))


@pytest.mark.parametrize("bins", [1, 2, 3, 6, (7, None), (4, 30)])
def test_uneven_adaptive_pools_are_exact(bins):
    torch.manual_seed(0)
    pool = nn.AdaptiveAvgPool2d(bins)
    assert_same_output(onnx_model(pool, (1, 2, 15, 20)).SerializeToString(), pool, torch.randn(1, 2, 15, 20))


def test_attention_is_exported_as_its_operators():
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    assert_same_output(onnx_model(block, (1, 5, 8)).SerializeToString(), block, torch.randn(1, 5, 8))


def test_what_torchscripts_exporter_refuses_goes_to_the_newer_one_in_silence(capfd):
    torch.manual_seed(0)
    conv = nn.utils.parametrizations.spectral_norm(nn.Conv2d(2, 4, 3))
    model = onnx_model(conv, (1, 2, 8, 8))
    assert capfd.readouterr() == ("", "") and conv.training
    assert model.opset_import[0].version == 18
    assert_same_output(model.SerializeToString(), conv, torch.randn(1, 2, 8, 8))


def test_a_file_that_would_not_run_is_not_written(capfd, tmp_path):
    with pytest.raises(mma_sim.InputError, match="cannot export LSTM"):
        mma_sim.export(nn.LSTM(8, 4, proj_size=2), tmp_path / "net.onnx", (2, 5, 8))
    assert capfd.readouterr() == ("", "") and not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore")
def test_a_scripted_module():
    conv = torch.jit.script(nn.Conv2d(2, 4, 3))
    assert_same_output(onnx_model(conv, (1, 2, 8, 8)).SerializeToString(), conv, torch.ones(1, 2, 8, 8))


@pytest.mark.parametrize(
    ("model", "message"), [(None, "Module, not NoneType"), (nn.Conv2d(3, 4, 3, device="meta"), "no weights to export")]
)
def test_what_has_no_weights_to_write_is_refused(model, message, tmp_path):
    with pytest.raises(mma_sim.InputError, match=message):
        mma_sim.export(model, tmp_path / "net.onnx", size="8x8")


def test_weights_past_what_a_file_holds_are_refused():
    with pytest.raises(mma_sim.InputError, match="the weights take 4,294,967,296 bytes"):
        onnx_model(nn.Linear(2**15, 2**15, bias=False, device="meta"), (1, 2**15))


def test_the_file_has_the_form_that_tidl_takes(mmasim):
    mmasim("export", "mmanet", *SMALL, "--head", "argmax")
    model = onnx.load("mmanet.onnx")
    assert model.opset_import[0].version <= 18 and model.ir_version <= 9
    operators = {node.op_type for node in model.graph.node}
    assert operators == {"Conv", "Relu", "Add", "Concat", "AveragePool", "Resize", "ArgMax", "Constant"}
    values = {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    scales = [
        onnx.numpy_helper.to_array(values[node.input[2]]) for node in model.graph.node if node.op_type == "Resize"
    ]
    np.testing.assert_equal(scales, [[1, 1, 2, 2], [1, 1, 2, 2], [1, 1, 4, 4]])
    assert [value.name for value in model.graph.input] == ["image"]
    assert [side.dim_value for side in model.graph.output[0].type.tensor_type.shape.dim] == [1, 1, 48, 64]


def test_a_file_scores_as_its_design_does_with_or_without_weights(tmp_path):
    settings = {"size": "64x48", "options": SMALL_MMANET}
    full = mma_sim.export("mmanet", tmp_path / "full.onnx", **settings)
    bare = mma_sim.export("mmanet", tmp_path / "bare.onnx", weights=False, **settings)
    assert bare.stat().st_size < full.stat().st_size / 20
    expected = mma_sim.estimate("mmanet", **settings)
    for estimate in map(mma_sim.estimate, (full, bare)):
        assert (estimate.macs, estimate.layer_count) == (expected.macs, expected.layer_count)
        assert estimate.time_us == pytest.approx(expected.time_us, rel=0.01)


def test_exports_are_seeded_quiet_and_can_be_repeated(mmasim):
    state = torch.get_rng_state()
    result = mmasim("export", "MMANet", *SMALL)
    assert (result.stdout, result.stderr) == ("", "Wrote mmanet.onnx with untrained weights.\n")
    assert torch.equal(torch.get_rng_state(), state)
    first = Path("mmanet.onnx").read_bytes()
    mmasim("export", "mmanet", *SMALL, "--no-weights")
    torch.manual_seed(123)
    mmasim("export", "mmanet", *SMALL)
    assert Path("mmanet.onnx").read_bytes() == first
    assert [path.name for path in Path().iterdir()] == ["mmanet.onnx"]


def test_the_default_name_never_replaces_what_may_be_trained(mmasim):
    mmasim("export", "mmanet", *SMALL)
    tuned = onnx.load("mmanet.onnx")
    tuned.graph.initializer[0].raw_data = bytes(len(tuned.graph.initializer[0].raw_data))
    for content in (tuned.SerializeToString(), b"not ONNX at all"):
        Path("mmanet.onnx").write_bytes(content)
        assert "may hold trained weights" in mmasim("export", "mmanet", *SMALL, status=2).stderr
        assert Path("mmanet.onnx").read_bytes() == content
    mmasim("export", "mmanet", *SMALL, "-o", "mmanet.onnx")
    assert onnx.load("mmanet.onnx").graph.node


def test_a_function_in_a_file(mmasim):
    Path("net.py").write_text(NETWORK)
    for _ in range(2):
        mmasim("export", "net.py:build", "--input-shape", "2x3x8x8", "--set", "width=6")
    assert run_onnx("build.onnx", torch.zeros(2, 3, 8, 8)).shape == (2, 6, 6, 6)
    # The function may have loaded trained weights the last time.
    assert "may hold trained weights" in mmasim("export", "net.py:build", "--size", "8x8", status=2).stderr


def test_a_checkpoint_keeps_its_weights_size_and_classes(mmasim):
    options = resolved_options("mmanet", {**SMALL_MMANET, "classes": 2})
    module = _as_if_trained("mmanet", {**options, "head": "resize"})
    checkpoint = Checkpoint("mmanet", options, [], Size(56, 40), ("road", "sky"), 1, module.state_dict(), {})
    write_checkpoint(Path("best.pt"), checkpoint)
    mmasim("export", "best.pt", "--head", "resize")
    assert_same_output("best.onnx", module, torch.randn(1, 3, 40, 56))
    metadata = {entry.key: entry.value for entry in onnx.load("best.onnx").metadata_props}
    assert json.loads(metadata["class_names"]) == ["road", "sky"]
    assert "it is an input" in mmasim("export", ".", "-o", "best.pt", status=2).stderr
    assert "keeps the 'classes'" in mmasim("export", "best.pt", "--classes", "3", status=2).stderr


def test_a_module_is_left_as_it_was(tmp_path):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout().eval())
    mma_sim.export(module, tmp_path / "net.onnx", size="8x8")
    assert [layer.training for layer in module] == [True, True, False]
    assert module[1].num_batches_tracked == 0
    assert "forward" not in vars(module)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mmnet"], "did you mean 'mmanet'"),
        (["missing.pt"], "cannot read missing.pt"),
        (["fastscnn", "-o", "nowhere/net.onnx"], "does not exist"),
        (["fastscnn", "--model", "net.py:build"], "only to a checkpoint"),
        (["net.py:build"], "give --input-shape"),
        (["net.py:build", "--size", "8x8", "--input-shape", "1x3x8x8"], "not both"),
        (["net.py:build", "--size", "99999x99999"], "export takes up to"),
        (["net.py:build", "--input-shape", "1x5x8x8"], "cannot export Sequential for an input of 1x5x8x8"),
        (["net.py:build", "--size", "8x8", "-o", "net.py"], "it is an input"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(arguments, message, mmasim):
    Path("net.py").write_text(NETWORK)
    assert message in mmasim("export", *arguments, status=2).stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"net.py": NETWORK}
