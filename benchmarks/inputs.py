"""The ONNX files that the speed benchmark scores."""

import warnings
from pathlib import Path

import numpy as np
import onnx

from tests.onnx_builder import OnnxBuilder

MEASURED_FOLDER = Path(__file__).parents[1] / "measured_networks"
MEASURED_NETWORKS = (
    *("inception_v3", "mobilenet_v1", "mobilenet_v2", "regnetx_200mf", "regnetx_400mf", "resnet18", "squeezenet_v1_1"),
    *("yolox_nano_lite", "yolox_s_lite"),
)
OTHER_NETWORKS = ("resnet50", "efficientnet_b0", "densenet121", "convnext_tiny", "shufflenet_v2_x1_0")


def measured_networks(folder):
    """Some of the measured networks, with random weights filled in, which onnx-tool needs."""
    random = np.random.default_rng(0)
    for source in (MEASURED_FOLDER / f"{name}.onnx" for name in MEASURED_NETWORKS):
        model = onnx.load(source, load_external_data=False)
        for tensor in model.graph.initializer:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                values = 0.05 * random.standard_normal(tuple(tensor.dims), np.float32)
                tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
        onnx.save(model, folder / source.name)
        yield folder / source.name


def other_networks(folder):
    """Exports of torchvision networks that play no part in the project."""
    import torch
    import torchvision

    for name in OTHER_NETWORKS:
        module, path = torchvision.models.get_model(name).eval(), folder / f"{name}.onnx"
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, dynamo=False, opset_version=17)
        yield path


def synthetic_network(folder, layers, reach):
    """`layers` layers. With a reach, every second one joins that many earlier maps; with none, it is a chain."""
    net = OnnxBuilder()
    maps = [net.input((1, 8, "height", "width"))]
    while len(net.nodes) < layers:
        joined = maps[-reach:] if reach else maps[-1:]
        source = net.op("Concat", *joined, axis=1) if len(joined) > 1 else joined[0]
        maps.append(net.conv(source, 8 * len(joined), 8, kernel=1 if reach else 3))
    return net.save(folder / f"synthetic_{layers}_{reach}.onnx")
