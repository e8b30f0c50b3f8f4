"""The meta-architecture file."""

import numpy as np
import onnx
import pytest
import torch

import mma_sim
from mma_sim import Deployment, InputError
from mma_sim.deploying.heads import detection_task
from tests.deploying.folders import read_json, read_prototxt, run, segmenter
from tests.graphs import detectors
from tests.graphs.detectors import CLASSES, DETECTORS, STRIDES, Detector

SHAPE = (1, 3, 64, 96)
IMAGE = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
META_FILE, META_TYPE = "object_detection:meta_layers_names_list", "object_detection:meta_arch_type"
YOLOV5_HEAD = 3 * (CLASSES + 5)


def bare(maps):
    return tuple(head for heads in maps for head in heads)


def concatenated(maps):
    return tuple(torch.cat(heads, 1) for heads in maps)


def concatenated_after_sigmoids(maps):
    return tuple(torch.cat((boxes, found.sigmoid(), classes.sigmoid()), 1) for boxes, found, classes in maps)


def deployed(folder, tail, *head_channels, **settings):
    """The result, and the raw heads of each level for IMAGE."""
    module = Detector(tail, *head_channels)
    result = mma_sim.deploy(module, folder, SHAPE, Deployment(**settings))
    module.tail = lambda maps: [[head.detach().numpy() for head in heads] for heads in maps]
    return result, module(torch.from_numpy(IMAGE))


def assert_tensors_hold(folder, quoted_names, expected):
    model = onnx.load(folder / "model.onnx")
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name.strip('"')) for name in quoted_names)
    for found, wanted in zip(run(model, image=IMAGE), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def assert_common_form(folder, message, classes, code_type, meta_type):
    assert (message["in_width"], message["in_height"]) == ([96], [64])
    (output,) = message["detection_output_param"]
    assert output == {
        "num_classes": [classes],
        "share_location": ["true"],
        "background_label_id": [-1],
        "nms_param": [{"nms_threshold": [0.45], "top_k": [200]}],
        "code_type": [code_type],
        "keep_top_k": [200],
        "confidence_threshold": [0.3],
    }
    options = read_json(folder / "options.json")
    assert (options[META_FILE], options[META_TYPE]) == ("model.prototxt", meta_type)


def test_yolov5(tmp_path):
    result, levels = deployed(tmp_path, *DETECTORS["yolov5"])
    (yolo,) = read_prototxt(tmp_path / "model.prototxt")["tidl_yolo"]
    assert_common_form(tmp_path, yolo, CLASSES, "CODE_TYPE_YOLO_V5", 6)
    assert [(level["anchor_width"], level["anchor_height"]) for level in yolo["yolo_param"]] == [
        ([1, 3, 5], [2, 4, 6])
    ] * 3
    assert_tensors_hold(tmp_path, [level["input"][0] for level in yolo["yolo_param"]], [head for (head,) in levels])
    assert yolo["output"] == ['"output"']
    assert [level.stride for level in result.detector.levels] == list(STRIDES)


def test_yolov5s_anchors_are_in_pixels_however_the_tail_spells_them(tmp_path):
    def tail(maps):
        rows = []
        for (x,), stride in zip(maps, STRIDES, strict=True):
            centre, size, scores = detectors.by_anchor(x).sigmoid().split((2, 2, CLASSES + 1), 4)
            in_cells = torch.tensor([1.25, 1.5, 2, 3.75, 4, 2.5]).view(1, 3, 1, 1, 2)
            boxes = (centre * 2 + (detectors.grid_of(x) - 0.5)) * stride, size * size * (4 * in_cells) * stride
            rows.append(torch.cat((*boxes, scores), 4).view(1, -1, CLASSES + 5))
        return torch.cat(rows, 1)

    result, _ = deployed(tmp_path, tail, YOLOV5_HEAD)
    assert result.detector.levels[0].anchors == ((10, 12), (16, 30), (32, 20))
    assert result.detector.levels[2].anchors == ((40, 48), (64, 120), (128, 80))


def test_the_graphs_own_suppression_gives_the_threshold(tmp_path):
    deployed(tmp_path, detectors.yolov5_with_nms, YOLOV5_HEAD)
    (yolo,) = read_prototxt(tmp_path / "model.prototxt")["tidl_yolo"]
    assert yolo["detection_output_param"][0]["nms_param"][0]["nms_threshold"] == [0.5]
    assert yolo["output"] == [f'"{output.name}"' for output in onnx.load(tmp_path / "model.onnx").graph.output]


@pytest.mark.parametrize(
    ("tail", "classes", "asked"), [(detectors.yolov8, CLASSES, None), (bare, CLASSES, True), (concatenated, 64, True)]
)
def test_yolov8(tail, classes, asked, tmp_path):
    _, levels = deployed(tmp_path, tail, 64, classes, detection_layer=asked)
    (ssd,) = read_prototxt(tmp_path / "model.prototxt")["caffe_ssd"]
    assert_common_form(tmp_path, ssd, classes, "CODE_TYPE_DIST2BBOX", 8)
    assert_tensors_hold(tmp_path, ssd["box_input"], [boxes for boxes, _ in levels])
    assert_tensors_hold(tmp_path, ssd["class_input"], [scores for _, scores in levels])
    assert [head["input"][0] for head in ssd["head_param"]] == ssd["class_input"] + ssd["box_input"]
    assert ssd["score_converter"] == ["SIGMOID"]


@pytest.mark.parametrize(
    ("tail", "classes", "asked"),
    [
        (detectors.yolox, 4, None),
        (bare, CLASSES, True),
        (concatenated, 1, True),
        (concatenated_after_sigmoids, 4, True),
    ],
)
def test_yolox(tail, classes, asked, tmp_path):
    result, levels = deployed(tmp_path, tail, 4, 1, classes, detection_layer=asked)
    (yolo,) = read_prototxt(tmp_path / "model.prototxt")["tidl_yolo"]
    assert_common_form(tmp_path, yolo, classes, "CODE_TYPE_YOLO_X", 6)
    params = yolo["yolo_param"]
    assert [(level["anchor_width"], level["anchor_height"]) for level in params] == [([n], [n]) for n in STRIDES]
    assert_tensors_hold(tmp_path, [level["input"][0] for level in params], [np.concatenate(each, 1) for each in levels])
    assert detection_task(result.after.plan)


@pytest.mark.parametrize(("tail", "asked"), [(detectors.yolox, None), (bare, True)])
def test_yolox_heads_are_concatenated_once(tail, asked, tmp_path):
    result, _ = deployed(tmp_path, tail, 4, 1, CLASSES, detection_layer=asked)
    again = mma_sim.deploy(tmp_path / "model.onnx", tmp_path / "again", target=Deployment(detection_layer=asked))
    assert again.detector.head_names == result.detector.head_names


@pytest.mark.parametrize(
    ("detector", "settings", "reason"),
    [
        (DETECTORS["ssd"], {}, "not those of YOLOv5"),
        ((bare, YOLOV5_HEAD), {"detection_layer": True}, "does not hold their anchors"),
    ],
)
def test_a_detector_that_cannot_be_described_is_estimated_without_the_layer(detector, settings, reason, tmp_path):
    result, _ = deployed(tmp_path, *detector, **settings)
    assert not (tmp_path / "model.prototxt").exists()
    assert not {META_FILE, META_TYPE} & read_json(tmp_path / "options.json").keys()
    assert reason in result.notes[0]
    assert not detection_task(result.before.plan)
    without = mma_sim.estimate(tmp_path / "model.onnx", **{**settings, "detection_layer": False})
    assert result.after.call_time_us == without.call_time_us
    assert read_json(tmp_path / "settings.json")["deployment"]["detection_layer"] == "no"


@pytest.mark.parametrize("settings", [{"detection_layer": False}, {"deny": "Softmax"}])
def test_a_tail_that_is_to_run_node_by_node_gets_no_file(settings, tmp_path):
    result, _ = deployed(tmp_path, *DETECTORS["yolov8"], **settings)
    assert META_FILE not in read_json(tmp_path / "options.json")
    assert not detection_task(result.after.plan)


def test_mask_coefficients_are_not_given_up_for_the_detection_layer(tmp_path):
    def with_coefficients(maps):
        boxes_and_scores = detectors.yolov8([heads[:2] for heads in maps])
        return torch.cat((boxes_and_scores, torch.cat([heads[2].flatten(2) for heads in maps], 2)), 1)

    result, _ = deployed(tmp_path, with_coefficients, 64, CLASSES, 32)
    assert "decoded at 8 bits" in result.notes[0]
    assert not (tmp_path / "model.prototxt").exists()
    assert not detection_task(result.after.plan)


def test_raw_heads_can_be_cut_off_to_get_the_file(tmp_path):
    module = Detector(*DETECTORS["yolov5_with_raw_maps"])
    assert mma_sim.deploy(module, tmp_path, SHAPE).detector is None
    assert mma_sim.deploy(module, tmp_path, SHAPE, end="output").detector.family == "YOLOv5"


def test_a_second_run_leaves_no_stale_file(tmp_path):
    deployed(tmp_path, *DETECTORS["yolov8"])
    assert (tmp_path / "model.prototxt").exists()
    mma_sim.deploy(segmenter().model(), tmp_path)
    assert not (tmp_path / "model.prototxt").exists()


def test_a_heads_name_stays_text(tmp_path):
    model = onnx.load(mma_sim.export(Detector(bare, 64, CLASSES), tmp_path / "net.onnx", SHAPE))
    (writer,) = [node for node in model.graph.node if node.output[0] == "output"]
    writer.output[0] = model.graph.output[0].name = 'a"\n}\\'
    mma_sim.deploy(model, tmp_path, target=Deployment(detection_layer=True))
    assert read_prototxt(tmp_path / "model.prototxt")["caffe_ssd"][0]["box_input"][0] == r'"a\"\n}\\"'


def test_a_detector_gives_no_labels(tmp_path):
    with pytest.raises(InputError, match="is a detector"):
        mma_sim.deploy(
            Detector(bare, 64, CLASSES), tmp_path, SHAPE, Deployment(detection_layer=True), uint8_labels=True
        )
