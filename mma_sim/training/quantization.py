"""A network with its weights and activations rounded to 8 bits, simulated by onnxruntime's quantiser."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static
from torch import Tensor, nn

from mma_sim.designs.export import onnx_model
from mma_sim.training.metrics import Network


class _CalibrationImages(CalibrationDataReader):
    def __init__(self, images: Iterable[Tensor]) -> None:
        self.feeds = map(_feed, images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def quantized_model(module: nn.Module, input_shape: Sequence[int], images: Iterable[Tensor]) -> onnx.ModelProto:
    """`module` with batch norm folded and every layer's inputs rounded. `images`, each CxHxW, set the ranges.

    Weights are symmetric with one scale a layer (a depthwise layer: one a channel), since the TDA4VM lacks asymmetric
    per-channel quantisation. An activation's range is the mean of the images' extremes, so that one outlier does not
    coarsen it.
    """
    model = onnx_model(module, input_shape)
    shapes = {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}
    conv_weights = [node.input[1] for node in model.graph.node if node.op_type == "Conv"]
    depthwise = {name: [{"axis": 0}] for name in conv_weights if shapes.get(name, ())[1:2] == (1,)}
    with TemporaryDirectory() as folder, _warnings_hidden():
        quantize_static(
            model,
            Path(folder, "model.onnx"),
            _CalibrationImages(images),
            op_types_to_quantize=sorted({node.op_type for node in model.graph.node} - {"Constant"}),
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": depthwise},
        )
        return onnx.load(Path(folder, "model.onnx"))


def as_network(model: onnx.ModelProto) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Rounded values, float arithmetic: the integer kernels saturate on CPUs without VNNI, so results would vary by CPU.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda images: torch.cat([torch.from_numpy(session.run(None, _feed(image))[0]) for image in images])


def _feed(image: Tensor) -> dict[str, np.ndarray]:
    return {"image": image[None].contiguous().numpy()}


@contextmanager
def _warnings_hidden() -> Iterator[None]:
    """The quantiser logs advice about its own command line, to the root logger."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(level)
