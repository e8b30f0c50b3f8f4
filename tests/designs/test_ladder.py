import pytest
import torch

import mma_sim
from mma_sim.compiler.releases import RELEASES
from mma_sim.designs.export import onnx_model
from mma_sim.designs.options import LADDER_PRESETS
from mma_sim.targets import SOC_NAMES
from tests.designs.helpers import assert_same_output, convolutions, meta_design


def board_time_us(name, size, **options):
    return mma_sim.estimate(name, size=size, options={"classes": 11, **options}).board_time_us


@pytest.mark.parametrize("preset", LADDER_PRESETS)
@pytest.mark.parametrize("size", ["640x480", "480x360"])
def test_every_preset_offloads_whole_on_every_soc_and_release(preset, size):
    graph = mma_sim.load_graph("ladder", size=size, options={"preset": preset})
    estimates = {
        (soc, release): mma_sim.estimate(graph, target=soc, tidl=release) for soc in SOC_NAMES for release in RELEASES
    }
    assert [setting for setting, estimate in estimates.items() if not estimate.offloads_whole] == []


@pytest.mark.parametrize("size", ["640x480", "480x360"])
def test_the_presets_take_their_share_of_lmffnets_board_time(size):
    lmffnet_us = board_time_us("lmffnet", size)
    tiny, small = (board_time_us("ladder", size, preset=preset) / lmffnet_us for preset in ("tiny", "small"))
    assert tiny < small <= 1 / 6 < board_time_us("ladder", size) / lmffnet_us <= 0.3


def test_an_option_that_is_given_replaces_the_presets():
    module = meta_design("ladder", preset="tiny", widths="8,16,24,32,40", blocks="0,0,0,0,1", decoder_width=24)
    encoder, decoder = [8, 16, 24, 32, 40, 40, 40], [24, 24, 24, 24, 19]
    assert [conv.out_channels for conv in convolutions(module)] == encoder + decoder


@pytest.mark.parametrize("level", [1, 3, 5])
@pytest.mark.parametrize("encoder", ["none", "resnet18"])
def test_the_scores_are_at_the_output_level(level, encoder):
    graph = mma_sim.load_graph("ladder", size="256x128", options={"output_level": level, "encoder": encoder})
    assert graph.outputs[0].shape == (1, 19, 128 >> level, 256 >> level)


def test_an_export_at_an_odd_size_is_plain_and_computes_the_same():
    module, image = mma_sim.build_design("ladder", {"preset": "tiny"}), torch.randn(1, 3, 90, 116)
    model = onnx_model(module, image.shape)
    assert {node.op_type for node in model.graph.node} == {"Conv", "Relu", "Add", "Resize", "Pad", "Constant"}
    assert_same_output(model.SerializeToString(), module, image)


@pytest.mark.parametrize("residual", [True, False])
def test_fresh_blocks_pass_their_input_through(residual):
    torch.manual_seed(0)
    blocks = mma_sim.build_design("ladder", {"preset": "tiny", "residual": residual}).eval().encoder.level3.blocks
    features = torch.rand(1, 63, 8, 8)
    assert torch.cosine_similarity(blocks(features).flatten(), features.flatten(), dim=0) > 0.9
