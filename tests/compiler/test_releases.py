"""What differs between releases, as TI's documents for each give it, and its operator tests for 11.0."""

import re

import pytest

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import RELEASES
from mma_sim.compiler.support.rules import RULES_FILE, rules_for
from mma_sim.files import read_toml
from tests.compiler.builds import (
    GRID,
    IMAGE,
    chain,
    conv,
    erf_gelu,
    estimate_of,
    layer_norm,
    op,
    pool,
    resize,
    twice,
    weighted,
)

SHUFFLE = chain(op("Reshape", [1, 2, 4, 24, 24]), op("Transpose", perm=[0, 2, 1, 3, 4]), op("Reshape", list(IMAGE)))

# The releases, oldest first: + where the network offloads whole, and - where it does not.
VERDICTS = {
    "mean": ("-----+", op("ReduceMean", [2, 3])),
    "expand": ("-----+", op("Expand", [2, 8, 24, 24])),
    "hard swish": ("---+++", op("HardSwish")),
    "square root": ("---+++", op("Sqrt")),
    "unsqueeze": ("----++", op("Unsqueeze", [0])),
    "cosine": ("-----+", op("Cos")),
    "erf": ("----+-", op("Erf")),
    "maximum": ("---+-+", twice("Max")),
    "difference": ("-----+", twice("Sub")),
    "less a mean for each channel": ("++++++", weighted("Sub", 8, 1, 1)),
    "less a whole tensor": ("-----+", weighted("Sub", 8, 24, 24)),
    "quotient": ("----++", twice("Div")),
    "matrix product": ("-+++++", weighted("MatMul", 24, 4)),
    "matrix product with a batch before ones": ("-----+", weighted("MatMul", 4, 4), (2, 1, 1, 4, 4)),
    "softmax of a vector": ("++++++", op("Softmax"), (1, 10)),
    "softmax over width": ("-+++++", op("Softmax")),
    "softmax over height": ("----++", op("Softmax", axis=2)),
    "layer norm node": ("--++++", weighted("LayerNormalization", 24)),
    "decomposed layer norm": ("-+++++", layer_norm(-1)),
    "decomposed norm over channels": ("-----+", layer_norm(1)),
    "erf gelu": ("-+++++", erf_gelu),
    "channel shuffle": ("++++++", SHUFFLE),
    "transpose of 5 dimensions": ("--++++", op("Transpose", perm=[0, 2, 1, 3, 4]), (2, 2, 2, 2, 2)),
    "transpose": ("-+++++", op("Transpose", perm=[0, 2, 3, 1])),
    "transpose of the batch": ("----++", op("Transpose", perm=[1, 0, 2, 3]), (2, 8, 4, 4)),
    "width to the front": ("--+++-", op("Transpose", perm=[0, 5, 1, 2, 3, 4]), (1, 2, 2, 2, 2, 2)),
    "slice of rows": ("-+++++", op("Slice", [0], [4], [2])),
    "slice of two axes": ("--++++", op("Slice", [0, 0], [4, 4], [2, 3])),
    "concat of rows": ("-+++++", twice("Concat", axis=2)),
    "depthwise 5x5 s2": ("++++++", conv((5, 5), 2, group=8)),
    "depthwise 7x7 s2": ("--++++", conv((7, 7), 2, group=8)),
    "depthwise 1x1 s2": ("--++--", conv((1, 1), 2, group=8)),
    "depthwise 1x3": ("-----+", conv((1, 3), group=8)),
    "2x2 s2": ("--++++", conv((2, 2), 2)),
    "patches": ("-+++++", conv((4, 4), 4)),
    "unequal strides": ("-+----", conv((3, 3), [1, 2])),
    "padding wider than the input": ("++---+", conv((3, 3), dilation=25, pad=25)),
    "deconv 3x3": ("--++++", conv((3, 3), 2, pad=1, op="ConvTranspose")),
    "deconv 8x8": ("++----", conv((8, 8), 2, pad=3, op="ConvTranspose")),
    "average of pairs": ("+++++-", pool("AveragePool", [1, 2], [1, 2])),
    "large global pool": ("------", op("GlobalAveragePool"), (1, 8, 64, 64)),
    "resize x3": ("--++--", resize(1, 1, 3, 3)),
    "align corners": ("++++-+", resize(1, 1, 2, 2, coordinates="align_corners")),
    "depth to space by 3": ("----++", op("DepthToSpace", blocksize=3), (1, 9, 4, 4)),
    "maximum over height": ("--++++", op("ReduceMax", [2])),
    "gather of rows": ("-+++++", op("Gather", [0, 1], axis=1), (1, 5, 8)),
    "gather of channels": ("----++", op("Gather", [0, 1], axis=1)),
    "top k of rows": ("---+++", lambda net, x: net.op("TopK", x, [2], axis=2, outputs=2)),
    "nearest grid sample": ("--++++", op("GridSample", GRID, mode="nearest")),
    "bilinear grid sample": ("----++", op("GridSample", GRID)),
}


@pytest.mark.parametrize("case", VERDICTS)
def test_verdicts_by_release_and_the_release_that_cures_each(case):
    expected, *network = VERDICTS[case]
    plans = [estimate_of(*network, target="am68a", tidl=release).plan for release in RELEASES]
    assert "".join("-" if plan.fallbacks else "+" for plan in plans) == expected
    for age, plan in enumerate(plans):
        later = [release for release, verdict in zip(RELEASES, expected, strict=True) if verdict == "+"]
        cure = next((release for release in later if release in list(RELEASES)[age + 1 :]), None)
        cures = {why.cured_in for why in plan.fallbacks.values()}
        assert not cures or cure in cures


@pytest.mark.parametrize(
    ("build", "target", "expected"),
    [
        (op("Sigmoid"), "am67a", "--++++"),
        (op("Sigmoid"), "am62a", "++++++"),
        (op("DepthToSpace", blocksize=2), "am62a", "+---++"),
    ],
)
def test_small_socs_by_release(build, target, expected):
    estimates = [estimate_of(build, target=target, tidl=release) for release in RELEASES]
    assert "".join("+" if estimate.offloads_whole else "-" for estimate in estimates) == expected


@pytest.mark.parametrize("release", RELEASES)
def test_no_remedy_names_an_operator_that_the_release_lacks(release):
    table, by_op = read_toml(RULES_FILE)["rules"], rules_for(Deployment(tidl=release)).by_op
    lacking = {
        name for name, rules in by_op.items() if table[rules[0].name]["check"] == "never" and not rules[0].warning
    }
    for name, rules in by_op.items():
        for rule in rules[:1] if name in lacking else rules:
            named = set(re.findall(r"\w+", rule.remedy)) - set(table[rule.name]["ops"].split())
            assert not named & lacking, rule.name
