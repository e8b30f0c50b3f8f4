"""Small models to deploy, and readers for what `deploy` writes."""

import json
import re
from pathlib import Path

import onnxruntime

from tests.onnx_builder import OnnxBuilder

SHAPE = (1, 3, 32, 48)


def segmenter(classes=5, shape=SHAPE, opset=17):
    """Its nodes are named as PyTorch's exporter names those of the modules `stem`, `body` and `head`."""
    net = OnnxBuilder(opset, seed=1)
    x = net.op("Relu", net.conv(net.input(shape, "image"), 3, 8, name="/stem/conv/Conv"), name="/stem/act/Relu")
    x = net.op("Relu", net.conv(x, 8, 8, name="/body/conv/Conv"), name="/body/act/Relu")
    x = net.op("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4, name="/body/pool/MaxPool")
    net.conv(x, 8, classes, kernel=1, bias=False, name="/head/Conv")
    return net


def run(model, **inputs):
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"]).run(None, inputs)


def read_json(path):
    return json.loads(Path(path).read_text())


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def read_prototxt(path):
    """Protobuf's text format, as dictionaries of lists. A string keeps its quotes."""
    messages = [{}]
    for line in Path(path).read_text().splitlines():
        if opened := re.fullmatch(r" *(\w+) \{", line):
            messages[-1].setdefault(opened[1], []).append(inner := {})
            messages.append(inner)
        elif line.strip() == "}":
            messages.pop()
        else:
            key, value = re.fullmatch(r' *(\w+): ("(?:[^"\\]|\\.)*"|[A-Za-z_0-9]+|-?[\d.]+)', line).groups()
            messages[-1].setdefault(key, []).append(float(value) if re.fullmatch(r"-?[\d.]+", value) else value)
    (whole,) = messages
    return whole
