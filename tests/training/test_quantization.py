"""Scores as a SoC quantises, and the layers that gain from 16 bits."""

import json
import shlex

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import mma_sim
from mma_sim import Deployment
from mma_sim.compiler.passes import compile_graph
from mma_sim.cost_models.estimating import estimate_plan
from mma_sim.designs.export import onnx_model
from mma_sim.training.checkpoints import read_checkpoint, write_checkpoint
from mma_sim.training.mixed_precision import MAX_TRIALS, layer_gains
from mma_sim.training.quantization import Simulation, bits_of, grid_for


def simulated(module, images, target="tda4vm", **settings):
    model = onnx_model(module.eval(), (1, *images.shape[1:]))
    plan = compile_graph(mma_sim.load_graph(model), Deployment(target, **settings))
    return Simulation(model, plan, list(images)), plan


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randn(1, 3, 16, 16)


def uneven_norm(channels):
    norm = nn.BatchNorm2d(channels)
    norm.weight.data = torch.logspace(-1, 1, channels)
    return norm.eval()


@pytest.mark.parametrize(
    ("low", "high", "style", "expected"),
    [
        (-1, 3, "symmetric", (1 / 32, -128, 127)),
        (0.5, 3, "symmetric", (1 / 64, 0, 255)),
        (-1, 4.1, "asymmetric", (0.02, -50, 205)),
    ],
)
def test_a_grid_covers_its_range_and_zero(low, high, style, expected):
    grid = grid_for(low, high, 8, zero_point=style == "asymmetric", power_of_two=style == "symmetric")
    assert grid == pytest.approx(expected)


def test_a_fused_layer_is_rounded_once_with_its_batch_norm_folded(images):
    def rounded(values, levels):
        step = 2 ** (values.abs().max() / levels).log2().ceil()
        return (values / step).round() * step

    conv, norm = nn.Conv2d(3, 8, 3), uneven_norm(8)
    simulation, plan = simulated(nn.Sequential(conv, norm, nn.ReLU()), images)
    folded = nn.utils.fuse_conv_bn_eval(conv, norm)
    expected = rounded(functional.conv2d(rounded(images, 127), rounded(folded.weight, 127), folded.bias).relu(), 255)
    assert (simulation.network(bits_of(plan))(images) == expected).float().mean() > 0.999


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.ConvTranspose2d(3, 8, 2, 2), uneven_norm(8)],
        lambda: [uneven_norm(3), nn.Conv2d(3, 8, 1)],
    ],
)
def test_batch_norms_that_only_tidl_folds_are_folded_before_rounding(images, layers):
    module = nn.Sequential(*layers())
    simulation, plan = simulated(module, images)
    (layer,) = (name for part, name in bits_of(plan) if part == "weights")
    (norm,) = (part for part in module if isinstance(part, nn.BatchNorm2d))
    scales = (norm.weight / (1 + norm.eps) ** 0.5).detach().numpy()[:, None, None]
    folded = simulation.rounded_weights(layer, 8) * scales
    steps = folded / 2 ** np.ceil(np.log2(np.abs(folded).max() / 127))
    assert steps == pytest.approx(steps.round(), abs=1e-3) and len(bits_of(plan)) == 3


def test_a_scale_for_each_channel_saves_the_weak_ones(images):
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3, groups=8))
    for conv in module[::2]:
        conv.weight.data[0] /= 1000

    def weakest_channels(target):
        simulation, plan = simulated(module, images, target)
        return [simulation.rounded_weights(name, 8)[0].any() for part, name in bits_of(plan) if part == "weights"]

    assert (weakest_channels("tda4vm"), weakest_channels("am68a")) == ([False, True], [True, True])


def test_precisions_follow_the_deployment(images):
    def bits(**settings):
        return list(bits_of(simulated(module, images, **settings)[1]).values())

    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(392, 4))
    # The input, then each layer's weights and output. The pool keeps its input's values.
    assert bits() == [8, 8, 8, 8, 8]
    assert bits(layers_16bit="0") == [8, 16, 16, 8, 8]
    assert bits(weights_16bit="4") == [8, 8, 8, 16, 8]
    assert bits(bits=16) == [16] * 5
    assert bits(deny="*") == []


@pytest.mark.parametrize("name", ["erfnet", "cgnet"])
def test_16_bits_are_close_to_float_and_8_bits_less_so(name):
    torch.manual_seed(0)
    module, images = mma_sim.build_design(name, {"classes": 3}), torch.randn(1, 3, 32, 32)
    simulation, plan = simulated(module, images)
    exact = module(images).detach()
    coarse, fine = (simulation.network(dict.fromkeys(bits_of(plan), bits))(images) - exact for bits in (8, 16))
    assert 0 < 30 * fine.abs().mean() < coarse.abs().mean() < 0.2 * exact.abs().mean()


def test_the_one_fragile_layer_of_a_deep_network_is_found_in_few_runs(images, monkeypatch):
    convs = [nn.Conv2d(3, 3, 1, bias=False) for _ in range(2 * MAX_TRIALS)]
    for conv in convs:
        conv.weight.data = torch.eye(3).view(3, 3, 1, 1)
    convs[37].weight.data[0] *= 64  # the other channels lose six bits here
    convs[38].weight.data[0] /= 64
    simulation, plan = simulated(nn.Sequential(*convs), images, "am68a")
    runs, network = [], simulation.network
    monkeypatch.setattr(simulation, "network", lambda bits: runs.append(bits) or network(bits))
    best = layer_gains(simulation, estimate_plan(plan), images)[0]
    assert best.name == "37" and best.error_share > 0.5 and best.added_board_time_us > 0
    assert len(runs) <= MAX_TRIALS + 1


@pytest.fixture(scope="module")
def fragile(trained, tmp_path_factory):
    """The trained network with one channel 1,000 times as large inside, which changes nothing in floats."""
    checkpoint, path = read_checkpoint(trained.checkpoint), tmp_path_factory.mktemp("fragile") / "fragile.pt"
    for key in ("1.weight", "1.bias"):
        checkpoint.weights[key][0] *= 1000
    checkpoint.weights["4.weight"][:, 0] /= 1000
    write_checkpoint(path, checkpoint)
    return path


def test_the_printed_layers_restore_the_accuracy_and_deploy_takes_them(mmasim, tiny, fragile, tmp_path):
    def report(*more):
        return json.loads(mmasim(*arguments, "--format", "json", *more).stdout)

    arguments = ("evaluate", fragile, "--data", tiny.data, "--model", tiny.model, "--target", "am68a")
    first, option = report(), shlex.split(mmasim(*arguments).stdout.splitlines()[-1])
    mixed = first["mixed_precision"]
    assert option == ["--layers-16bit", mixed["layers_16bit"]] and mixed["layers"][0]["name"] == "0"
    assert first["miou_8bit"] + 20 < mixed["miou"] and first["board_time_us"] < mixed["board_time_us"]
    second = report(*option, "--no-suggest-16bit")
    assert (second["miou_8bit"], second["board_time_us"]) == (mixed["miou"], mixed["board_time_us"])
    assert report("--bits", 16)["miou_16bit"] == pytest.approx(first["miou"], abs=1)

    result = mma_sim.deploy(
        fragile, "out", target=Deployment("am68a", layers_16bit=option[1].split(",")), function=tiny.model
    )
    assert result.before.board_time_us == pytest.approx(mixed["board_time_us"])
    mmasim("deploy", fragile, "--model", tiny.model, "--target", "am68a", "-o", "folder", *option)
    options = json.loads((tmp_path / "folder/options.json").read_text())
    assert len(options["advanced_options:output_feature_16bit_names_list"].split(",")) == len(mixed["layers"])


def test_an_unknown_16_bit_layer_is_refused(mmasim, tiny, trained):
    arguments = ("evaluate", trained.folder, "--data", tiny.data, "--model", tiny.model, "--layers-16bit", "missing")
    assert "unknown layer 'missing'" in mmasim(*arguments, status=2).stderr


def test_a_layer_may_be_named_as_an_estimate_names_it(tiny, trained):
    def board_time_us(**names):
        return mma_sim.evaluate(
            trained.folder, tiny.data, function=tiny.model, quantized=False, **names
        ).estimate.board_time_us

    # "1" is the batch norm, which the export folds into the convolution "0".
    assert board_time_us(layers_16bit="1") == board_time_us(layers_16bit="0") > board_time_us()
