import pytest
import torch

import mma_sim
from tests.graphs.detectors import DETECTORS, OTHERS, Detector, ssd_with_segmentation, yolov5_with_nms

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")

SHAPE = (1, 3, 64, 64)


def exported(module, folder):
    torch.onnx.export(module.eval(), (torch.zeros(SHAPE),), folder / "model.onnx", dynamo=False, opset_version=17)
    return mma_sim.estimate(folder / "model.onnx")


def captured(module, _):
    return mma_sim.estimate(module, SHAPE)


def tail_ops(estimate):
    return [layer.op for layer in estimate.layers if layer.op not in ("Conv", "Swish")]


@pytest.mark.parametrize("read", [exported, captured])
@pytest.mark.parametrize("name", DETECTORS)
def test_a_decode_tail_is_one_layer(name, read, tmp_path):
    _, *heads = DETECTORS[name]
    estimate = read(Detector(*DETECTORS[name]), tmp_path)
    assert tail_ops(estimate) == ["DetectionOutput"]
    assert (estimate.complete, estimate.subgraph_count, estimate.layer_count) == (True, 1, 3 + 3 * len(heads))
    assert len(estimate.layers[-1].layer.inputs) == 3 * len(heads)
    assert sum(len(layer.onnx_names) for layer in estimate.layers) == len(estimate.graph.nodes)


def test_nms_is_part_of_the_tail(tmp_path):
    estimate = exported(Detector(yolov5_with_nms, 24), tmp_path)
    assert (tail_ops(estimate), estimate.complete) == (["DetectionOutput"], True)
    assert "NonMaxSuppression" in [node.op for node in estimate.layers[-1].layer.source_nodes]


def test_other_heads_beside_a_detector_keep_their_layers(tmp_path):
    estimate = exported(Detector(ssd_with_segmentation, 8, 6, 3), tmp_path)
    assert tail_ops(estimate) == ["ArgMax", "Sigmoid", "DetectionOutput"]


@pytest.mark.parametrize("name", OTHERS)
def test_raw_outputs_and_other_heads_are_not_tails(name):
    assert "DetectionOutput" not in tail_ops(captured(Detector(*OTHERS[name]), None))


def test_nms_with_no_head_before_it_stays_on_arm(tmp_path):
    exported(Detector(yolov5_with_nms, 24), tmp_path)
    graph = mma_sim.load_graph(tmp_path / "model.onnx")
    (nms,) = (node.name for node in graph.nodes if node.op == "NonMaxSuppression")
    (layer,) = mma_sim.estimate(graph, start=nms, end=nms).layers
    assert [why.rule for why in layer.refusals] == ["lone-nms"]
