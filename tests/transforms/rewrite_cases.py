"""Random small models for the exact rewrites: for each kind, one function that draws a place where it may apply."""

import numpy as np
import onnx
import onnxruntime

from tests.onnx_builder import OnnxBuilder

TO_THE_END = 2**63 - 1


class Net(OnnxBuilder):
    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def image(self, channels, sides=(9, 12, 16)):
        return self.input((self.pick(1, 2), channels, self.pick(*sides), self.pick(*sides)))

    def window(self, x, channels, outputs, kernel, group=1, bias=None, **attributes):
        """A convolution of any window, padded to keep the size unless `pads` is given."""
        reach = [(side - 1) * step for side, step in zip(kernel, attributes.get("dilations", (1, 1)), strict=True)]
        attributes.setdefault("pads", [span // 2 for span in reach] + [span - span // 2 for span in reach])
        weights = [self.weight(outputs, channels // group, *kernel)]
        weights += [self.weight(outputs)] if (self.pick(True, False) if bias is None else bias) else []
        return self.op("Conv", x, *weights, group=group, **attributes)

    def batch_norm(self, x, channels):
        variance = self.constant(self.random.uniform(0.01, 2, channels))
        return self.op("BatchNormalization", x, *(self.weight(channels) for _ in range(3)), variance, epsilon=1e-2)

    def affine(self, x, channels):
        """Nothing, a batch norm, or a scale or shift."""
        op = self.pick("", "", "BatchNormalization", "Identity", "Add", "Sub", "Mul", "Div")
        if op in ("", "Identity", "BatchNormalization"):
            return x if not op else self.op(op, x) if op == "Identity" else self.batch_norm(x, channels)
        constant = self.constant(self.random.uniform(0.5, 2, self.pick((), (channels, 1, 1), (1, channels, 1, 1))))
        return self.op(op, x, constant) if op == "Div" or self.pick(True, False) else self.op(op, constant, x)

    def activation(self, x, op):
        if op != "Clip":
            return self.op(op, x) if op else x
        return self.op(op, x, min=0.0, max=0.1) if self.opset < 11 else self.op(op, x, 0.0, 0.1)

    def every_other(self, x, axes, starts, end=TO_THE_END):
        return self.op("Slice", x, starts, [end] * len(axes), axes, [2] * len(axes))


def series(net):
    first_groups, second_groups, dilation = net.pick(1, 2, 4), net.pick(1, 2, 4), net.pick(1, 2)
    first, second = net.pick(
        ((3, 3), (1, 1)), ((3, 1), (1, 3)), ((1, 5), (5, 1)), ((1, 1), (3, 3)), ((2, 2), (3, 3)), ((3, 3), (3, 3))
    )
    stride, pads = net.pick(1, 1, 2), {"pads": [0] * 4} if first == second or first == (2, 2) else {}
    x = net.window(net.image(4, (12, 15, 16)), 4, 8, first, first_groups, strides=[stride] * 2, **pads)
    pads = {"pads": [0] * 4} if first == second else {}
    x = net.window(net.affine(x, 8), 8, 4, second, second_groups, dilations=[dilation] * 2, **pads)
    return [net.affine(x, 4)]


def parallel(net):
    x, activations = net.image(3), net.pick(["Relu"] * 3, ["Clip"] * 3, [""] * 3, ["Relu", "Relu", "Sigmoid"])
    kernels, strides = net.pick([3, 3, 3], [1, 3, 5], [1, 1, 3]), [net.pick(1, 2)] * 2
    branches = [
        net.activation(net.affine(net.window(x, 3, width, (kernel, kernel), strides=strides), width), activation)
        for width, kernel, activation in zip((2, 5, 3), kernels, activations, strict=True)
    ]
    return net.pick(branches, [net.op("Concat", *branches, axis=1)])


def summed(net):
    x, dilations = net.image(4), [net.pick(1, 2)] * 2
    first = net.affine(net.window(x, 4, 4, net.pick((3, 3), (1, 3)), net.pick(1, 2, 4), dilations=dilations), 4)
    other = net.window(x, 4, 4, net.pick((1, 1), (3, 1), (5, 5)), net.pick(1, 2)) if net.pick(True, False) else x
    return [net.op("Add", *net.pick(tuple, reversed)([first, net.affine(other, 4)]))]


def groups(net):
    channels, count = net.pick((8, 4), (8, 8), (96, 12), (6, 3))
    return [net.window(net.image(channels), channels, channels * net.pick(1, 2), (3, 3), count)]


def odd_windows(net):
    kernel, strides = net.pick((4, 4), (6, 6), (3, 1), (2, 3), (3, 5)), [net.pick(1, 2)] * 2
    group, dilations = 4 if kernel == (3, 1) else net.pick(1, 4), [net.pick(1, 1, 2)] * 2
    return [net.window(net.image(4), 4, 4, kernel, group, strides=strides, dilations=dilations)]


def odd_strides(net):
    strides, kernel = net.pick((4, 4), (2, 1), (1, 3), (8, 8), (6, 2)), net.pick((7, 7), (3, 3), (4, 4))
    x = net.window(net.image(3, (17, 18, 23, 24)), 3, 4, kernel, strides=strides)
    return [net.activation(net.affine(x, 4), net.pick("", "Relu", "Clip"))]


def far_taps(net):
    dilations = [net.pick(5, 8)] * 2
    return [net.window(net.image(3, (4, 5, 7)), 3, 4, net.pick((3, 3), (5, 5)), dilations=dilations)]


def space_to_depth(net):
    x = net.input((1, 3, 8, 12))
    spelling = net.pick("operator", "shuffle", *(("slices", "two slices") if net.opset > 9 else ()))
    corners = [divmod(int(index), 2) for index in net.random.permutation(4)]
    if spelling == "operator":
        x = net.op("SpaceToDepth", x, blocksize=2)
    elif spelling == "shuffle":
        order = [0, *map(int, net.random.permutation([1, 3, 5])), 2, 4]
        x = net.op("Reshape", net.op("Transpose", net.op("Reshape", x, [1, 3, 4, 2, 6, 2]), perm=order), [1, 12, 4, 6])
    elif spelling == "slices":
        x = net.op("Concat", *(net.every_other(x, [2, 3], corner) for corner in corners), axis=1)
    else:
        x = net.op("Concat", *(net.every_other(net.every_other(x, [2], [i]), [3], [j]) for i, j in corners), axis=1)
    return [net.window(net.affine(x, 12), 12, 4, net.pick((1, 1), (3, 3)))]


def large_max_pools(net):
    x, kernel = net.op("Sub", net.image(2, (13, 16)), 5.0), net.pick(5, 7, 9)  # below zero, so that padding would show
    if net.pick(True, False):
        return [net.op("MaxPool", x, kernel_shape=[side] * 2, pads=[side // 2] * 4) for side in (3, kernel, 13)]
    kernel, stride = net.pick((kernel, 1), (kernel, 2), (kernel - 1, 2))
    pads = [int(pad) for pad in net.random.integers(0, (kernel + 1) // 2, 4)]
    return [net.op("MaxPool", x, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=pads)]


def tiling_pools(net):
    op, window = net.pick(("AveragePool", [4, 4]), ("MaxPool", [8, 8]), ("MaxPool", [3, 3]), ("MaxPool", [6, 4]))
    return [net.op(op, net.image(2), kernel_shape=window, strides=window)]


def wide_pools(net):
    x, op = net.image(3, (33, 40)), net.pick("GlobalAveragePool", "GlobalMaxPool", "AveragePool", "ReduceMax")
    if op == "AveragePool":
        return [net.op(op, x, kernel_shape=[16, 11], strides=[net.pick(16, 7), 11])]
    if op == "ReduceMax" and net.opset >= 18:
        return [net.op(op, x, [-1, 2], keepdims=net.pick(0, 1))]
    return [net.op(op, x, **({"axes": [2, 3], "keepdims": net.pick(0, 1)} if op == "ReduceMax" else {}))]


def repeated_pools(net):
    def shrunk(x, times):
        for _ in range(times):
            x = net.op("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        return x

    x = net.image(3)
    return [shrunk(x, times) for times in net.pick((1, 2, 3), (2, 2), (3, 1))]


def spellings(net):
    op = net.pick("Softmax", "Gemm", "Gemm", "Gather", "Mean", "Sum", "Max", "ArgMax")
    if op == "Gemm":
        turned = {"transA": net.pick(0, 1), "transB": net.pick(0, 1)}
        right = net.weight(4, 4) if net.pick(True, False) else net.input((4, 4), "y")
        return [net.op(op, net.input((4, 4)), right, net.weight(4, net.pick(1, 4)), alpha=0.5, beta=3.0, **turned)]
    x = net.image(3)
    if op == "Gather":
        return [net.op(op, x, net.pick(1, -1, [2]), axis=net.pick(2, 3))]
    if op in ("Softmax", "ArgMax"):
        return [net.op(op, x, axis=1, **({"keepdims": 0} if op == "ArgMax" else {}))]
    return [net.op(op, x, net.op("Relu", x), net.op("Tanh", x))]


def hard_swish(net):
    x = net.image(3)
    return [net.op("Mul", x, net.op("HardSigmoid", x, alpha=net.pick(1 / 6, 1 / 6, 0.2)))]


def short_pads(net):
    op, kernel = net.pick(("MaxPool", 3), ("MaxPool", 5), ("AveragePool", 3))
    window = {"kernel_shape": [kernel] * 2, "strides": [net.pick(1, 2)] * 2, "pads": [0, net.pick(0, 1), 1, 0]}
    counting = {"count_include_pad": net.pick(0, 1)} if op == "AveragePool" else {}
    return [net.op(op, net.op("Sub", net.image(2), 5.0), **window, **counting)]


def reduced(net, op, x, axes, keepdims=1):
    takes_an_input = net.opset >= (13 if op == "ReduceSum" else 18)
    return net.op(op, x, axes, keepdims=keepdims) if takes_an_input else net.op(op, x, axes=axes, keepdims=keepdims)


def means(net):
    if net.pick(True, False, False, False):
        return [net.op("GlobalAveragePool", net.input((2, 3, 1100)))]
    axes = net.pick([2, 3], [-1, -2], [1], [2], [3], [1, 3], [1, 2, 3])
    return [reduced(net, net.pick("ReduceMean", "ReduceSum"), net.image(3, (7, 36, 40)), axes, net.pick(0, 1))]


def gelu(net):
    x = net.image(3)
    if net.opset >= 20:
        return [net.op("Gelu", x), net.op("Gelu", x, approximate="tanh")]

    def either_way(op, one, other):
        return net.op(op, *net.pick(tuple, reversed)([one, other]))

    def halved(tensor):
        return either_way("Mul", tensor, 0.5) if net.pick(True, False) else net.op("Div", tensor, 2.0)

    erf = net.op("Erf", net.op("Div", x, 2**0.5) if net.pick(True, False) else either_way("Mul", x, 0.7071))
    return [
        net.pick(
            lambda: either_way("Mul", halved(x), either_way("Add", erf, 1.0)),
            lambda: either_way("Mul", x, halved(either_way("Add", erf, 1.0))),
            lambda: either_way("Mul", x, either_way("Add", halved(erf), 0.5)),
            lambda: either_way("Mul", x, either_way("Add", halved(erf), 0.4)),  # no GELU
        )()
    ]


def window_1d(net, x, channels, op, kernel, stride=1, pads=None, **attributes):
    window = {"kernel_shape": [kernel], "strides": [stride], "pads": pads or [0, 0], **attributes}
    if op.endswith("Pool"):
        return net.op(op, x, **window)
    weights = net.weight(channels, channels // attributes.get("group", 1), kernel)
    return net.op(op, x, weights, *[net.weight(channels)] * net.pick(0, 1), **window)


def chain_1d(net):
    x = first = net.input((net.pick(1, 2), 4, net.pick(200, 203)))
    kernel, group = net.pick(1, 2, 3, 4, 5), net.pick(1, 2, 4)
    reach = (kernel - 1) * (dilation := net.pick(1, 2))
    x = window_1d(net, x, 4, "Conv", kernel, pads=[reach, 0], dilations=[dilation], group=group)
    x = net.pick(
        lambda: net.op("Add", net.op("Relu", net.batch_norm(x, 4)), first),
        lambda: net.op("PRelu", net.op("Mul", x, net.op("Sigmoid", x)), net.weight(4, 1)),
        lambda: net.op("Sub", net.weight(1, 4, 1), x),
    )()
    middle = x = window_1d(net, x, 4, "Conv", net.pick(1, 3, 4), net.pick(1, 2, 3, 4), net.pick([0, 0], [1, 1]))
    op, counting = net.pick(("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}))
    x = window_1d(net, x, 4, op, *net.pick((2, 2), (4, 4), (3, 2, [1, 1]), (3, 1, [1, 1]), (5, 1, [2, 2])), **counting)
    kernel, pads, extra = net.pick((2, [0, 0], 0), (4, [1, 1], 0), (3, [1, 1], 1), (3, [1, 1], 0), (3, [0, 1], 0))
    x = window_1d(net, x, 4, "ConvTranspose", kernel, 2, pads, output_padding=[extra], group=net.pick(1, 4))
    return [middle, net.op("Concat", x, net.op("Tanh", x), axis=1)]


def repeats(net):
    x = net.input((2, 3, 6, 10))
    pooled = net.op("GlobalAveragePool", x)
    if net.opset < 13 or net.pick(True, False, False):
        spread = net.op("Expand", pooled, [2, 3, 6, 10])
    else:
        corners = net.pick("half_pixel", "align_corners", "asymmetric")
        mode = net.pick("nearest", "linear", "cubic")
        spread = net.op("Resize", pooled, "", "", [2, 3, 6, 10], mode=mode, coordinate_transformation_mode=corners)
    op = net.pick("Concat", "Mul", "Sub")
    return [net.op(op, spread, x, **({"axis": 1} if op == "Concat" else {}))]


def guarded_attention(net, mask_of):
    """`mask_of` gives the mask from the tokens."""
    x = net.input((1, 2, 6, 4))
    scores = net.op("Mul", net.op("MatMul", x, net.op("Transpose", x, perm=[0, 1, 3, 2])), 0.5)
    shares = net.op("Softmax", net.op("Add", scores, mask_of(x)) if mask_of else scores, axis=-1)
    return net.op("MatMul", net.op("Where", net.op("IsNaN", shares), 0.0, shares), x)


def computed_mask(net, x, fill):
    return net.op("Where", net.op("Greater", net.op("MatMul", x, net.weight(4, 6)), 0.3), 0.0, fill)


def causal_mask(net, hidden_diagonal=1):
    return net.constant(np.triu(np.full((6, 6), -np.inf), hidden_diagonal), np.float32)


def nan_guards(net):
    lowest = float(np.finfo(np.float32).min)
    mask_of = net.pick(None, lambda x: causal_mask(net), lambda x: computed_mask(net, x, lowest))
    return [guarded_attention(net, mask_of)]


def missing_operators(net):
    """Operators that only some releases take. Each draw keeps a third of them."""
    x = net.input((2, 4, 5, 6))
    y, per_channel = net.op("Tanh", x), net.weight(4, 1, 1)
    results = [net.op("Neg", x), net.op("Abs", x), net.op("Pow", x, net.pick(2.0, 3.0)), net.op("ArgMin", x, axis=1)]
    results.append(net.op("Sub", *net.pick((x, y), (per_channel, x), (x, net.weight(5, 6)))))
    results.append(net.op(net.pick("Max", "Min"), *net.pick((x, y), (x, 0.5), (-0.5, x), (x, 0.0))))
    results.append(net.op("InstanceNormalization", x, net.weight(4), net.weight(4), epsilon=0.01))
    results.append(
        net.op("DepthToSpace", x, blocksize=2, **({"mode": net.pick("DCR", "CRD")} if net.opset > 9 else {}))
    )
    if net.opset >= 13:
        results += [
            net.op("Unsqueeze", x, net.pick([0], [-1], [1, 3])),
            net.op("Clip", x, *net.pick((1.0, 2.0), ("", -1.0))),
        ]
        results.append(net.op("Slice", x, [1, 2], [4, TO_THE_END], [2, 3]))
    if net.opset >= 17:
        results += [net.op("HardSwish", x), net.op("LayerNormalization", x, net.weight(5, 6), net.weight(5, 6), axis=2)]
    first = net.pick(*range(3))
    return results[first::3]


CASES = {
    "gelu": [gelu, gelu],
    "1d-as-2d": [chain_1d],
    "broadcast": [repeats],
    "nan-guard": [nan_guards],
    "merge-series": [series],
    "merge-parallel": [parallel],
    "merge-sum": [summed],
    "join-groups": [groups],
    "pad-kernel": [odd_windows],
    "subsample": [odd_strides],
    "crop-kernel": [far_taps],
    "space-to-depth": [space_to_depth],
    "pool-chain": [large_max_pools, tiling_pools, short_pads],
    "pool-product": [wide_pools, means, means],
    "pool-once": [repeated_pools],
    "respell": [spellings, spellings, missing_operators],
    "hard-swish": [hard_swish],
}


def without_sizes(model):
    """A copy of `model` that takes inputs of any size."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    copy.graph.ClearField("value_info")
    for info in [*copy.graph.input, *copy.graph.output]:
        info.type.tensor_type.ClearField("shape")
    return copy


def outputs_of(model, shapes=None):
    """A file's or a ModelProto's outputs by name, from seeded inputs. It shares no code with the optimiser's check."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    session, random = onnxruntime.InferenceSession(source, options), np.random.default_rng(7)
    dtypes = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
    inputs = {
        info.name: random.normal(0, 2, shapes or info.shape).astype(dtypes[info.type]) for info in session.get_inputs()
    }
    return dict(zip((info.name for info in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_same_function(original, rewritten, shapes=None, tolerance=2e-5):
    expected, found = outputs_of(original, shapes), outputs_of(rewritten, shapes)
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=0, atol=tolerance * np.abs(values).max(), strict=True)
