"""Every edit that an exact rewrite offers keeps the function, whether or not it would gain."""

import onnx
import pytest

import mma_sim
from mma_sim.analysis.edits.edit import apply_edits
from mma_sim.analysis.edits.survey import Survey
from mma_sim.analysis.optimizer.onnx_file import OnnxFile
from mma_sim.analysis.rewrites import REWRITES
from mma_sim.analysis.rewrites.merges import IN_SERIES
from tests.analysis.rewrite_cases import CASES, Net, assert_same_function

DRAWS = 24
OPSETS = (9, 11, 13, 18, 21)


def outline(graph):
    return [(node.name, node.op, [tensor.shape for tensor in node.inputs + node.outputs]) for node in graph.nodes]


@pytest.mark.parametrize(("side", "pad", "merges"), [(12, 0, True), (13, 0, False), (12, 1, False)])
def test_a_padded_convolution_merges_only_with_windows_that_tile_the_input(side, pad, merges, tmp_path):
    net = Net()
    net.conv(net.conv(net.input((1, 3, side, side)), 3, 4, kernel=2, stride=2, pads=[pad] * 4), 4, 4)
    assert bool(list(IN_SERIES.find(Survey(mma_sim.estimate(net.save(tmp_path / "model.onnx")))))) == merges


@pytest.mark.parametrize("change", REWRITES, ids=lambda change: change.key)
def test_each_edit_keeps_the_function(change, tmp_path):
    made = 0
    for seed in range(DRAWS):
        net = Net(OPSETS[seed % len(OPSETS)], seed)
        path = net.save(tmp_path / "model.onnx", *net.pick(*CASES[change.key])(net))
        survey = Survey(mma_sim.estimate(path))
        for edit in change.find(survey):
            file = OnnxFile(survey.graph)
            if objection := file.objection(edit):
                assert objection.startswith(f"opset {net.opset} has no suitable"), (seed, objection)
                continue
            file.apply([edit])
            rewritten = file.finished()
            onnx.checker.check_model(rewritten, full_check=True)
            assert_same_function(path, rewritten)
            assert outline(file.graph_of(rewritten)) == outline(apply_edits(survey.graph, [edit])), seed
            made += 1
    assert made >= DRAWS // 5
