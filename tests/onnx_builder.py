"""Small ONNX models for tests.

net = OnnxBuilder()
x = net.input((1, 3, 8, 8))
y = net.op("Relu", net.conv(x, 3, 16, kernel=3))
path = net.save(tmp_path / "model.onnx", y)
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class OnnxBuilder:
    def __init__(self, opset=17, seed=0, prefix=""):
        """`prefix` keeps the names of a subgraph's builder apart from those of the graph around it."""
        self.opset, self.prefix = opset, prefix
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, shape, name="x", dtype="float32"):
        self.inputs.append(value_info(name, shape, dtype))
        return name

    def constant(self, values, dtype=None, name=None):
        """An initializer. Python floats become float32, and Python ints int64."""
        array = np.asarray(values, dtype)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        name = name or f"{self.prefix}constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape, name=None):
        return self.constant(self.random.normal(0, 0.1, shape), np.float32, name)

    def op(self, op, *inputs, name=None, outputs=1, domain="", **attributes):
        """Add a node and return its output's name, or a list of them. An input that is no name becomes a constant."""
        name = f"{self.prefix}{op.lower()}{len(self.nodes)}" if name is None else name
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        results = [f"{self.prefix}t{len(self.nodes)}" + (f"_{index}" if index else "") for index in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, name, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def conv(self, x, in_channels, out_channels, kernel=3, stride=1, group=1, bias=True, **attributes):
        """A square two-dimensional convolution, padded to keep the size unless `pads` or `auto_pad` is given."""
        if "auto_pad" not in attributes:
            attributes.setdefault("pads", [kernel // 2] * 4)
        weights = [self.weight(out_channels, in_channels // group, kernel, kernel)]
        weights += [self.weight(out_channels)] if bias else []
        return self.op("Conv", x, *weights, kernel_shape=[kernel] * 2, strides=[stride] * 2, group=group, **attributes)

    def graph(self, *outputs):
        """Each output is a name or a `value_info`. With none, it is the last node's first."""
        outputs = outputs or [self.nodes[-1].output[0]]
        infos = [onnx.ValueInfoProto(name=output) if isinstance(output, str) else output for output in outputs]
        return helper.make_graph(self.nodes, self.prefix or "test", self.inputs, infos, self.initializers)

    def model(self, *outputs):
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *[helper.make_opsetid(domain, 1) for domain in domains]]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)

    def save(self, path, *outputs):
        """Write the model with its outputs' types filled in, as an exporter would."""
        onnx.save(onnx.shape_inference.infer_shapes(self.model(*outputs)), path)
        return path


def value_info(name, shape, dtype="float32"):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
