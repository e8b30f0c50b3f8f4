"""Small ONNX files whose counts can be worked out by hand."""

from tests.onnx_builder import OnnxBuilder, value_info


def chain(path, layers=2, batch=1, names=()):
    """`layers` 3x3 convolutions of 32 channels at 160x120: 9,248 weight bytes and 614,400 map bytes each."""
    net = OnnxBuilder()
    x, weight = net.input((batch, 32, 120, 160)), net.weight(32, 32, 3, 3)
    for name in names or [f"conv{number}" for number in range(layers)]:
        x = net.op("Conv", x, weight, pads=[1] * 4, name=name)
    return net.save(path)


def with_arm_layers(path, count=1):
    """Convolutions, with a 5x5 max pool that TIDL refuses between each two."""
    net = OnnxBuilder()
    x = net.conv(net.input((1, 8, 32, 32)), 8, 8)
    for number in range(count):
        x = net.conv(net.op("MaxPool", x, kernel_shape=[5, 5], pads=[2] * 4, name=f"pool{number}"), 8, 8)
    return net.save(path)


def with_unknown_operator(path):
    """A convolution, then an operator of the user's own, whose work nothing can know."""
    net = OnnxBuilder()
    result = net.op("Mystery", net.conv(net.input((1, 8, 32, 32)), 8, 8), name="mystery", domain="custom")
    return net.save(path, value_info(result, (1, 8, 32, 32)))
