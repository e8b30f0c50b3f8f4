"""The designs against their published descriptions."""

import pytest
import torch
from torch import nn

from mma_sim.designs import DESIGN_NAMES, build_design, shipped_graph
from tests.designs.helpers import SMALL_LMFFNET, SMALL_MMANET, convolutions, mac_count, meta_design, parameter_count

# Counted on the reference code (Efficient-Segmentation-Networks, and LMFFNet's own), with 19 classes at 640x480.
CHECKSUMS = [
    ("cgnet", {}, 496_306, 3_962_311_680),
    ("cgnet", {"activation": "relu", "attention": False}, 442_028, 3_962_265_600),
    ("contextnet", {}, 876_563, 984_388_384),
    ("dabnet", {}, 756_643, 5_988_504_000),
    ("dabnet", {"activation": "relu"}, 752_090, 5_988_504_000),
    ("edanet", {}, 689_485, 5_175_523_200),
    ("erfnet", {}, 2_064_191, 15_588_480_000),
    ("fastscnn", {}, 1_138_051, 982_550_624),
    ("espnetv2", {}, 724_410, 1_960_460_400),
    ("espnetv2", {"activation": "relu"}, 715_059, 1_960_460_400),
    ("lmffnet", {}, 1_346_692, 9_578_410_688),
    ("lmffnet", {"activation": "relu"}, 1_342_630, 9_578_410_688),
    ("lmffnet", {"m": 4, "n": 10}, 1_346_692 + 30_464 + 2 * 120_320, 9_578_410_688 + 575_692_800 + 2 * 572_928_000),
]


@pytest.mark.parametrize(("name", "options", "parameters", "macs"), CHECKSUMS)
def test_checksums(name, options, parameters, macs):
    module = meta_design(name, **options)
    assert (parameter_count(module), mac_count(module)) == (parameters, macs)


def _twice(*dilations):
    return [dilation for dilation in dilations for _ in range(2)]


@pytest.mark.parametrize(
    ("name", "dilations"),
    [
        ("cgnet", [2] * 3 + [4] * 21),
        ("dabnet", _twice(2, 2, 2, 4, 4, 8, 8, 16, 16)),
        ("edanet", _twice(2, 2, 2, 2, 4, 4, 8, 8, 16, 16)),
        ("erfnet", _twice(2, 4, 8, 16, 2, 4, 8, 16)),
        ("espnetv2", [2, 3, 4] * 6 + [2, 3] * 8),
        ("lmffnet", [2, 2, 2, 4, 4, 8, 8, 16, 16, 32, 32]),
        ("mmanet", [4] * 14 + [2, 4] * 34 + [6, 12, 18] * 2),
    ],
)
def test_dilations(name, dilations):
    found = [max(node.attributes["dilations"]) for node in shipped_graph(name).nodes if node.op == "Conv"]
    assert [dilation for dilation in found if dilation > 1] == dilations


@pytest.mark.parametrize(
    ("name", "scale", "resize_modes"),
    [
        ("mmanet", 4, {"half_pixel"}),
        ("lmffnet", 4, {"half_pixel"}),
        ("cgnet", 8, set()),
        ("dabnet", 8, set()),
        ("edanet", 8, set()),
        ("erfnet", 1, set()),
        ("contextnet", 8, {"align_corners"}),
        ("fastscnn", 8, {"align_corners"}),
        ("espnetv2", 2, {"align_corners"}),
    ],
)
def test_scores_come_before_the_last_resize(name, scale, resize_modes):
    graph = shipped_graph(name)
    assert [output.shape for output in graph.outputs] == [(1, 19, 480 // scale, 640 // scale)]
    modes = {node.attributes["coordinate_transformation_mode"] for node in graph.nodes if node.op == "Resize"}
    assert {mode.removeprefix("pytorch_") for mode in modes} == resize_modes


def test_dense_blocks_put_their_new_channels_first():
    block = build_design("edanet").stage2.blocks[0].eval()
    x = torch.rand(1, 60, 4, 4)
    assert torch.equal(block(x)[:, 40:], x)


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, SMALL_MMANET if name == "mmanet" else {}) for name in DESIGN_NAMES]
    + [
        ("mmanet", SMALL_MMANET | change)
        for change in [
            {"l2_path": False, "l3_path": False, "l3_long_path": False, "l4_long_path": False},
            {"l3_aspp": False, "l4_aspp": False, "l3_serial": True, "l4_serial": True},
            {"entry1_conv": "dsc", "level2_conv": "standard", "level3_conv": "standard", "level4_conv": "dsc"},
            {"level1_channels": 5, "level2_channels": 7, "level3_channels": 18, "level4_channels": 33},
        ]
    ]
    + [
        ("lmffnet", SMALL_LMFFNET | change)
        for change in [
            {"block": "bottleneck", "attention": "se", "stages": 4},
            {"block": "dab", "attention": "none", "decoder": "none", "stages": 1},
            {"block": "ssnbt", "short_connection": False, "decoder": "erfnet", "stages": 3},
            {"block": "erfnet", "long_connection": False, "dilation": False},
            {"ffm": False, "stages": 1},
        ]
    ],
)
def test_every_weight_trains_at_an_odd_size(name, options):
    torch.manual_seed(0)
    module = build_design(name, {**options, "classes": 5, "head": "resize"})
    scores = module(torch.randn(2, 3, 45, 67))
    assert scores.shape == (2, 5, 45, 67)
    loss = nn.functional.cross_entropy(scores, torch.randint(5, (2, 45, 67)))
    loss.backward()
    assert loss < 2  # chance is ln 5 = 1.6
    assert [key for key, weight in module.named_parameters() if weight.grad is None] == []
    assert all(weight.grad.isfinite().all() for weight in module.parameters())


def test_argmax_head_gives_the_best_class_of_each_pixel():
    image = torch.rand(1, 3, 32, 40)
    outputs = []
    for head in ("resize", "argmax"):
        torch.manual_seed(0)
        outputs.append(build_design("mmanet", {**SMALL_MMANET, "head": head}).eval()(image))
    assert torch.equal(outputs[1], outputs[0].argmax(1, keepdim=True))


@pytest.mark.parametrize(
    ("options", "removed"),
    [
        # PMCA: a 2x2 depthwise kernel, two linear layers and one slope, at 64 and at 128 channels.
        ({"attention": "se"}, 4 * 64 + 4 * 128),
        ({"attention": "none"}, 4 * 64 + 2 * 64 * 8 + 1 + 4 * 128 + 2 * 128 * 16 + 1),
        ({"decoder": "none"}, 19_901 - 259 * 19),
    ],
)
def test_lmffnet_ablations_remove_their_part(options, removed):
    assert parameter_count(meta_design("lmffnet", **options)) == 1_346_692 - removed


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({"long_connection": False}, [128, 256]),
        ({"short_connection": False}, [67, 131]),
        ({"stages": 4}, [131, 259, 515, 1027]),
    ],
)
def test_lmffnet_fuses_what_is_connected(options, widths):
    assert [stage.fuse.mix.in_channels for stage in meta_design("lmffnet", **options).stages] == widths


def test_lmffnet_dilation_can_be_turned_off():
    assert {conv.dilation for conv in convolutions(meta_design("lmffnet", dilation=False))} == {(1, 1)}
