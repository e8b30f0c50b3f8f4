import pytest
import torch

import mma_sim
from mma_sim.reports.findings import finding_lines, offload_findings
from mma_sim.reports.time_columns import time_notes
from tests.compiler.builds import layer_ops
from tests.graphs.detectors import (
    DETECTORS,
    OTHERS,
    WITH_MORE_THAN_BOXES,
    Detector,
    ssd_with_segmentation,
    yolov5_with_nms,
)

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")

SHAPE = (1, 3, 64, 64)


def exported(module, folder):
    torch.onnx.export(module.eval(), (torch.zeros(SHAPE),), folder / "model.onnx", dynamo=False, opset_version=17)
    return mma_sim.estimate(folder / "model.onnx")


def captured(module, _):
    return mma_sim.estimate(module, SHAPE)


def detection_node(estimate):
    (node,) = (layer.layer.node for layer in estimate.layers if layer.op == "DetectionOutput")
    return node


def tail_ops(estimate):
    return [op for op in layer_ops(estimate) if op not in ("Conv", "Swish")]


@pytest.mark.parametrize("read", [exported, captured])
@pytest.mark.parametrize("name", DETECTORS)
def test_a_decode_tail_is_one_layer(name, read, tmp_path):
    _, *heads = DETECTORS[name]
    estimate = read(Detector(*DETECTORS[name]), tmp_path)
    assert tail_ops(estimate) == ["DetectionOutput"]
    assert (estimate.offloads_whole, estimate.subgraph_count, estimate.layer_count) == (True, 1, 3 + 3 * len(heads))
    writers = [estimate.graph.producers[head.name].op for head in detection_node(estimate).inputs]
    assert writers == ["Conv"] * 3 * len(heads)
    assert sum(len(layer.onnx_names) for layer in estimate.layers) == len(estimate.graph.nodes)


def test_nms_is_part_of_the_tail(tmp_path):
    estimate = exported(Detector(yolov5_with_nms, 24), tmp_path)
    assert (tail_ops(estimate), estimate.offloads_whole) == (["DetectionOutput"], True)
    assert "NonMaxSuppression" in [node.op for node in detection_node(estimate).parts]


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
    assert [why.rule for why in layer.fallbacks] == ["lone-nms"]


@pytest.mark.parametrize("name", WITH_MORE_THAN_BOXES)
def test_the_layer_never_swallows_what_it_cannot_make(name, tmp_path):
    estimate = exported(Detector(*WITH_MORE_THAN_BOXES[name]), tmp_path)
    assert "DetectionOutput" not in tail_ops(estimate)
    assert "No detection layer is assumed" in " ".join(finding_lines(estimate, in_full=False))
    with pytest.raises(mma_sim.InputError, match="key points or mask coefficients"):
        mma_sim.estimate(estimate.graph, detection_layer=True)


@pytest.mark.parametrize(
    ("settings", "has_layer", "is_said"),
    [
        ({}, True, True),
        ({"detection_layer": True}, True, False),
        ({"detection_layer": False}, False, False),
        ({"deny": ["Softmax"]}, False, False),
        ({"deny": ["Softmax"], "detection_layer": True}, True, False),
        ({"deny": ["levels.0.0"]}, True, True),
    ],
)
def test_when_the_layer_is_used_and_said(settings, has_layer, is_said):
    estimate = mma_sim.estimate(Detector(*DETECTORS["yolov8"]), SHAPE, **settings)
    assert ("DetectionOutput" in tail_ops(estimate)) == has_layer
    assert ("Softmax" in [layer.op for layer in estimate.layers if layer.on_arm]) != has_layer
    assert ("--no-detection-layer" in " ".join(finding_lines(estimate, in_full=False))) == is_said
    assert ("--no-detection-layer" in " ".join(offload_findings(estimate).notes)) == is_said
    assert ("--no-detection-layer" in " ".join(time_notes(mma_sim.compare(estimate).rows()))) == is_said
    assert estimate.to_dict()["detection_layer_assumed"] == is_said
