"""Small networks for the compiler's tests. A build adds nodes to an OnnxBuilder, and returns its outputs."""

import mma_sim
from tests.onnx_builder import OnnxBuilder

IMAGE = (1, 8, 24, 24)


def model_of(build, shape=IMAGE, opset=19):
    net = OnnxBuilder(opset)
    outputs = build(net, net.input(shape))
    return net.model(*([outputs] if isinstance(outputs, str) else outputs))


def estimate_of(build, shape=IMAGE, opset=19, **settings):
    return mma_sim.estimate(model_of(build, shape, opset), **settings)


def layer_ops(estimate):
    """Without the conversions that TIDL adds."""
    return [layer.op for layer in estimate.layers if layer.kind != "convert"]


def broken_rules(estimate):
    return [why.rule for why in estimate.plan.fallbacks.values()]


def warned(estimate):
    return [why["rule"] for why in estimate.to_dict()["warnings"]]


def conv(kernel, stride=1, dilation=1, group=1, pad=0, op="Conv"):
    strides = stride if isinstance(stride, list) else [stride] * len(kernel)
    window = {"strides": strides, "dilations": [dilation] * len(kernel), "pads": [pad] * 2 * len(kernel)}
    return lambda net, x: net.op(op, x, net.weight(8, 8 // group, *kernel), group=group, **window)


def op(name, *constants, **attributes):
    return lambda net, x: net.op(name, x, *constants, **attributes)


def pool(name, kernel, strides, **attributes):
    return op(name, kernel_shape=kernel, strides=strides, **attributes)


def twice(name, **attributes):
    return lambda net, x: net.op(name, x, x, **attributes)


def weighted(name, *shape):
    return lambda net, x: net.op(name, x, net.weight(*shape))


def resize(*scales, mode="linear", coordinates="half_pixel", **attributes):
    scales = [float(scale) for scale in scales]
    return op("Resize", "", scales, mode=mode, coordinate_transformation_mode=coordinates, **attributes)


def chain(*builds):
    def build(net, x):
        for step in builds:
            x = step(net, x)
        return x

    return build


def erf_gelu(net, x):
    return net.op("Mul", net.op("Mul", x, net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0)), 0.5)


def gelu_halved_first(net, x):
    return net.op("Mul", net.op("Mul", x, 0.5), net.op("Add", net.op("Erf", net.op("Div", x, 2**0.5)), 1.0))


def silu(net, x):
    return net.op("Mul", x, net.op("Sigmoid", x))


def layer_norm(axis, exponent=2.0):
    def build(net, x):
        centred = net.op("Sub", x, net.op("ReduceMean", x, [axis]))
        variance = net.op("ReduceMean", net.op("Pow", centred, exponent), [axis])
        return net.op("Div", centred, net.op("Sqrt", net.op("Add", variance, 1e-5)))

    return build


def merge_patches(axes, channel_axis):
    def build(net, x):
        rows = [net.op("Slice", x, [start], [99], axes[:1], [2]) for start in (0, 1)]
        parts = [net.op("Slice", row, [start], [99], axes[1:], [2]) for row in rows for start in (0, 1)]
        return net.op("Concat", *parts, axis=channel_axis)

    return build


def scatter(name, indices, updates_shape, **attributes):
    return lambda net, x: net.op(name, x, indices, net.weight(*updates_shape), **attributes)


SAME = conv((3, 3), pad=1)
ON_ARM = op("Softsign")
ROW = (1, 1, 1, 8)
GRID = [[[[0.0, 0.0]]]]
