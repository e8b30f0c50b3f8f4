"""Networks for the tests of the page and the trace."""

from tests.onnx_builder import OnnxBuilder

MARKUP = (
    '</script><script>document.title="ran"</script>',
    "<img src=x onerror=\"document.title='ran'\"> & <!--<script>",
    "{{ 7 * 7 }} </style><b>é中",
)


def small_network(folder, file_name="small.onnx"):
    """stem, two branches named in markup, their sum, one layer that TIDL refuses, and a 1x1 convolution."""
    net = OnnxBuilder()
    stem = net.conv(net.input((1, 3, 128, 128), name=MARKUP[2]), 3, 32, stride=2, name="stem")
    dense = net.op("Relu", net.conv(stem, 32, 32, kernel=5, name=MARKUP[0]), name="fused_relu")
    depthwise = net.conv(stem, 32, 32, group=32, name=MARKUP[1])
    refused = net.op("Softplus", net.op("Add", dense, depthwise, name="sum"), name="softplus")
    return net.save(folder / file_name, net.conv(refused, 32, 8, kernel=1, name="head\n1"))


def deep_network(folder, layers):
    net = OnnxBuilder()
    x = net.input((1, 4, 32, 32))
    weights = net.weight(4, 4, 1, 1)
    for _ in range(layers // 2):
        x = net.op("Add", net.op("Conv", x, weights), x)
    return net.save(folder / "deep.onnx", x)


def dense_network(folder, layers):
    """Each step reads the outputs of all the steps before it."""
    net = OnnxBuilder()
    maps = [net.input((1, 4, 8, 8))]
    for step in range(1, layers // 2 + 1):
        maps.append(net.conv(net.op("Concat", *maps, axis=1), 4 * step, 4, kernel=1))
    return net.save(folder / "dense.onnx", maps[-1])
