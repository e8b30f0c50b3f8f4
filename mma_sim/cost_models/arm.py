"""What a layer does on the Arm cores, in floats under ONNX Runtime.

Arithmetic is shared between the threads. Reading and writing tensors is not: one core already fills its path to DDR.
"""

from collections.abc import Callable

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.plan import LayerTask
from mma_sim.cost_models.work import Counts, Work
from mma_sim.graphs.layers import Layer, LayerKind, Window

# The share of the arithmetic that stays on one thread. MobileNetV1 on A53s gains 3.2 times from four threads.
_SERIAL_SHARE = 0.1

# How often a layer reads and writes its tensors, where that is more than once.
_PASSES = {
    LayerKind.LOOKUP: 2,
    LayerKind.TRANSPOSE: 2,
    LayerKind.SOFTMAX: 3,
    LayerKind.NORM: 3,
    LayerKind.DETECTION: 12,
}


def arm_work(task: LayerTask, deployment: Deployment) -> Work:
    layer, threads = task.layer, deployment.arm_cores_used
    time_share = _SERIAL_SHARE + (1 - _SERIAL_SHARE) / threads
    arithmetic = _ARITHMETIC[layer.kind](layer) if layer.kind in _ARITHMETIC else {}
    shared = {item: count * time_share for item, count in arithmetic.items()}
    return Work(arm={"arm_layer": 1, "arm_value": _values_moved(layer), **shared})


def _values_moved(layer: Layer) -> int:
    read, written = (sum([tensor.elements for tensor in tensors]) for tensors in (layer.inputs, layer.outputs))
    if layer.kind is not LayerKind.COPY:
        return (read + written) * _PASSES.get(layer.kind, 1) + layer.weights
    node = layer.node
    only_reshapes = is_view(node) and node.feature_inputs[0].dtype == node.outputs[0].dtype
    return 0 if only_reshapes else min(read, written) + written


def _product(layer: Layer) -> Counts:
    return {"arm_mac": layer.macs}


def _conv(layer: Layer) -> Counts:
    """A matrix product of the weights and the input's windows, which are first unfolded unless they are 1x1."""
    node = layer.node
    if Window.of(node)[:4] == (1, 1, 1, 1):
        return _product(layer)
    # The unfolded matrix is the input's of a convolution, and the output's of a transposed one.
    group_channels = node.inputs[1].shape[0] // node.attributes.get("group", 1)
    return {"arm_mac": layer.macs, "arm_unfold": layer.macs / group_channels}


def _depthwise(layer: Layer) -> Counts:
    return {"arm_depthwise_mac": layer.macs}


def _value_by_value(layer: Layer) -> Counts:
    return {"arm_scalar": max([tensor.elements for tensor in layer.inputs + layer.outputs])}


_ARITHMETIC: dict[LayerKind, Callable[[Layer], Counts]] = {
    LayerKind.CONV: _conv,
    LayerKind.DECONV: _conv,
    LayerKind.DEPTHWISE: _depthwise,
    LayerKind.MATMUL: _product,
    LayerKind.POOL: _value_by_value,
    LayerKind.RESIZE: _value_by_value,
    LayerKind.ARGMAX: _value_by_value,
    LayerKind.SCALAR: _value_by_value,
}
