"""For each redesign, one function that builds a small network as it was, or as a designer would change it."""

from onnx import TensorProto

import mma_sim
from mma_sim.graphs.onnx_reader import graph_from_proto
from tests.transforms.rewrite_cases import Net


def estimate(build, *arguments, **settings):
    net = Net()
    build(net, *arguments)
    return mma_sim.estimate(graph_from_proto(net.model(), "net"), **settings)


def layer(net, x, channels, outputs, kernel=1, **attributes):
    return net.op("Relu", net.conv(x, channels, outputs, kernel, **attributes))


def start(net, channels):
    return layer(net, net.input((1, 8, 32, 32)), 8, channels)


def separable(net, is_separable):
    x = start(net, 256)
    x = layer(net, layer(net, x, 256, 256, 5, group=256), 256, 256) if is_separable else layer(net, x, 256, 256, 5)
    layer(net, x, 256, 8)


def factorised(net, changed):
    x = start(net, 16)
    for kernel in [(3, 3)] if changed else [(3, 1), (1, 3)]:
        x = net.op("Relu", net.window(x, 16, 16, kernel, dilations=[2 if side > 1 else 1 for side in kernel]))


def residual_width(net, changed):
    width = 63 if changed else 72
    x = start(net, width)
    x = net.op("Add", x, layer(net, net.batch_norm(layer(net, x, width, width, 3, group=width), width), width, width))
    x = net.op("Concat", x, layer(net, "x", 8, 16), axis=1)
    x = net.op("Flatten", net.op("GlobalAveragePool", x))
    net.op("Gemm", x, net.weight(70, width + 16), transB=1)


def activations(net, changed):
    def hard_swish(x):
        return net.op("Mul", x, net.op("Div", net.op("Clip", net.op("Add", x, 3.0), 0.0, 6.0), 6.0))

    x = net.input((1, 8, 32, 32))
    for activation in (
        lambda x: net.op("PRelu", x, net.weight(8, 1, 1)),
        lambda x: net.op("Mul", x, net.op("Sigmoid", x)),
        hard_swish,
    ):
        x = net.conv(x, 8, 8)
        x = net.op("Relu", x) if changed else activation(x)


def attention(net, changed):
    x = start(net, 16)
    if not changed:
        gate = net.op("Sigmoid", net.conv(layer(net, net.op("GlobalAveragePool", x), 16, 4), 4, 16, 1))
        x = net.op("Mul", x, gate)
    parts = [layer(net, x, 16, 16), layer(net, x, 16, 16, 3)]
    if not changed:
        pooled = layer(net, net.op("GlobalAveragePool", x), 16, 16)
        parts.append(net.op("Resize", pooled, "", [1.0, 1.0, 32.0, 32.0], mode="linear"))
    layer(net, net.op("Concat", *parts, axis=1), 16 * len(parts), 8)


def injection(net, changed):
    stem = layer(net, net.input((1, 3, 64, 64)), 3, 16, 3, stride=2)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.op("Concat", stem, net.conv(stem, 16, 3, 1) if changed else net.op("AveragePool", "x", **window), axis=1)


def pruned(net, changed):
    width = 96 if changed else 128
    layer(net, layer(net, layer(net, net.input((1, 8, 32, 32)), 8, width), width, width, 3), width, 8)


def upsampled(net, x, factor):
    return net.op("Resize", x, "", [1.0, 1.0, float(factor), float(factor)], mode="linear")


def decoder(net, changed):
    skip, width = start(net, 40), 40 if changed else 80
    x = upsampled(net, layer(net, layer(net, skip, 40, 48, 3, stride=2), 48, width), 2)
    net.conv(layer(net, net.op("Concat", x, skip, axis=1), width + 40, width, 3), width, 8)


def stage(net, changed):
    x = start(net, 16)
    for _ in range(1 if changed else 2):
        x = net.op("Relu", net.op("Add", net.conv(layer(net, x, 16, 16, 3), 16, 16), x))
    net.conv(x, 16, 8)


def dilated(net, changed):
    stride, dilation = (2, 1) if changed else (1, 2)
    x = layer(net, net.input((1, 3, 64, 64)), 3, 16, 3, stride=2)
    branch = net.op("Relu", net.window(x, 16, 32, (3, 3), strides=[stride] * 2, dilations=[dilation] * 2))
    x = net.op("Add", net.window(branch, 32, 32, (3, 3), dilations=[dilation] * 2), net.conv(x, 16, 32, 1, stride))
    pooled = upsampled(net, layer(net, net.op("GlobalAveragePool", x), 32, 8), 32 // stride)
    x = net.op("Concat", net.window(x, 32, 8, (3, 3), dilations=[3 * dilation] * 2), pooled, axis=1)
    upsampled(net, net.conv(x, 16, 5, 1), 2 * stride)


def small_input(net, changed):
    x = skip = layer(net, net.input((1, 3, 48, 96) if changed else (1, 3, 64, 128)), 3, 8, 3, stride=2)
    x = upsampled(net, layer(net, layer(net, x, 8, 16, 3, stride=2), 16, 8, 3, stride=2), 4)
    net.conv(net.op("Add", x, skip), 8, 5)


def byte_input(net, changed):
    x = net.input((1, 3, 32, 32))
    if changed:
        net.inputs[0].type.tensor_type.elem_type = TensorProto.UINT8
        x = net.op("Cast", x, to=TensorProto.FLOAT)
        x = net.op("Mul", net.op("Add", x, net.weight(1, 3, 1, 1)), net.weight(1, 3, 1, 1))
    layer(net, x, 3, 8)


def labels(net, scores):
    return net.op("Cast", net.op("ArgMax", scores, axis=1), to=TensorProto.UINT8)


def scores_or_labels(net, changed):
    scores = upsampled(net, net.conv(net.input((1, 8, 32, 32)), 8, 19), 4)
    return labels(net, scores) if changed else scores


def head(net, changed):
    x = net.conv(net.input((1, 8, 32, 32)), 8, 19)
    if changed:
        labels(net, x)
    else:
        net.op("ArgMax", upsampled(net, x, 4), axis=1)


PAIRS = {
    "dsc": separable,
    "standard": lambda net, changed: separable(net, not changed),
    "square": factorised,
    "channels": residual_width,
    "prune": pruned,
    "decoder-width": decoder,
    "blocks": stage,
    "relu": activations,
    "attention": attention,
    "image-reads": injection,
    "output-stride": dilated,
    "input-size": small_input,
    "uint8-input": byte_input,
    "argmax": scores_or_labels,
    "argmax-first": head,
}


def segmenter(net):
    """With most of what a plan can change, and a pool that is too large for TIDL."""
    x = skip = net.op("HardSwish", net.conv(net.input((1, 3, 256, 256)), 3, 32, stride=2))
    x = net.op("Relu", net.batch_norm(net.conv(x, 32, 72, stride=2), 72))
    for _ in range(2):
        branch = net.op("PRelu", net.window(x, 72, 96, (3, 3), dilations=[2, 2]), net.weight(96, 1, 1))
        branch = net.op("Mul", branch, net.op("Sigmoid", net.conv(net.op("GlobalAveragePool", branch), 96, 96, 1)))
        x = net.op("Add", x, net.conv(layer(net, branch, 96, 96, 3, group=96), 96, 72, 1))
    pooled = net.op("Resize", layer(net, net.op("GlobalAveragePool", x), 72, 48), "", "", [1, 48, 64, 64])
    x = layer(net, net.op("Concat", layer(net, x, 72, 48, 3), pooled, layer(net, x, 72, 40), axis=1), 136, 64)
    x = net.op("Concat", net.op("Resize", x, "", "", [1, 64, 128, 128], mode="linear"), skip, axis=1)
    upsampled(net, net.conv(layer(net, x, 96, 48, 3), 48, 6, 1), 2)


def layer_outline(estimate):
    return [(item.op, item.output_shape, item.macs, item.weight_bytes, item.cycles) for item in estimate.layers]
