"""The meta-architecture file, which tells TIDL where a detector's heads are. It is in protobuf's text format."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from google.protobuf.text_encoding import CEscape

from mma_sim.deploying.heads import Detector, DetectorLevel

META_ARCH_TYPES = {"YOLOv5": 6, "YOLOX": 6, "YOLOv8": 8}

_CODE_TYPES = {"YOLOv5": "CODE_TYPE_YOLO_V5", "YOLOX": "CODE_TYPE_YOLO_X", "YOLOv8": "CODE_TYPE_DIST2BBOX"}
_FRAMEWORKS = {"YOLOv5": "YOLOv5", "YOLOX": "MMDetection"}  # as TI's own files pair them
_MOST_DETECTIONS = 200


class _Word(str):
    """A value that is written without quotes."""


_Message: TypeAlias = "Sequence[tuple[str, str | float | _Message]]"


def meta_architecture_text(detector: Detector) -> str:
    name = detector.family.lower()
    shared: _Message = [
        ("name", name),
        ("in_width", detector.input_size.width),
        ("in_height", detector.input_size.height),
        ("detection_output_param", _detection_output(detector)),
        *(("output", output) for output in detector.outputs),
    ]
    if detector.family == "YOLOv8":
        kind, own = "caffe_ssd", _box_and_class_heads(detector.levels)
    else:
        levels = [("yolo_param", _yolo_level(level)) for level in detector.levels]
        kind, own = "tidl_yolo", [*levels, ("framework", _FRAMEWORKS[detector.family])]
    return "".join(_lines([("name", name), (kind, [*shared, *own])]))


def _detection_output(detector: Detector) -> _Message:
    return [
        ("num_classes", detector.classes),
        ("share_location", _Word("true")),
        ("background_label_id", -1),
        ("nms_param", [("nms_threshold", detector.nms_threshold), ("top_k", _MOST_DETECTIONS)]),
        ("code_type", _Word(_CODE_TYPES[detector.family])),
        ("keep_top_k", _MOST_DETECTIONS),
        ("confidence_threshold", detector.confidence_threshold),
    ]


def _box_and_class_heads(levels: Sequence[DetectorLevel]) -> _Message:
    boxes, classes = ([level.heads[index].name for level in levels] for index in (0, 1))
    return [
        *(("class_input", name) for name in classes),
        *(("box_input", name) for name in boxes),
        *(("head_param", [("input", name)]) for name in classes + boxes),
        ("score_converter", _Word("SIGMOID")),
    ]


def _yolo_level(level: DetectorLevel) -> _Message:
    """YOLOX has no anchors, and its file gives the stride in their place."""
    anchors = level.anchors or [(float(level.stride), float(level.stride))]
    return [
        ("input", level.heads[0].name),
        *(("anchor_width", width) for width, _ in anchors),
        *(("anchor_height", height) for _, height in anchors),
    ]


def _lines(message: _Message, indent: str = "") -> Iterator[str]:
    for key, value in message:
        if isinstance(value, _Word | int | float):
            yield f"{indent}{key}: {value}\n"
        elif isinstance(value, str):
            yield f'{indent}{key}: "{CEscape(value.encode(), as_utf8=False)}"\n'
        else:
            yield f"{indent}{key} {{\n"
            yield from _lines(value, indent + "  ")
            yield f"{indent}}}\n"
