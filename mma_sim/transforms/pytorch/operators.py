"""Each ONNX operator that a change can add, in torch: a function of the operands, and of the settings by name.

No setting holds the batch size or an image's size, unless the operator can mean nothing without it.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import isinf
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from mma_sim.graphs.graph import Node

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}
_INTERPOLATIONS = {"linear": ("linear", "bilinear", "trilinear"), "cubic": ("", "bicubic", "")}

# Their results share memory with their input, which a later in-place layer would then overwrite.
VIEW_OPS = frozenset({"Expand", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"})


def settings_of(node: Node) -> dict[str, Any]:
    """The keyword arguments of the node's function, as plain data."""
    old, new, found = node.inputs[0].shape, node.outputs[0].shape, node.attributes
    match node.op:
        case "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze":
            return {"shape": found.get("shape") if -1 in found.get("shape", ()) else _relative_shape(old, new)}
        case "Expand":
            dims = (1,) * (len(new) - len(old)) + old
            return {"shape": [after if after != before else 1 for before, after in zip(dims, new, strict=True)]}
        case "Slice":
            cuts = zip(found["axes"], found["starts"], found["ends"], found["steps"], strict=True)
            return {"cuts": [[axis, start, min(end - old[axis], 0), step] for axis, start, end, step in cuts]}
        case "Resize":
            scales = [after / before for before, after in zip(old[2:], new[2:], strict=True)]
            return {"scales": scales, "mode": found["mode"], "coordinates": found["coordinate_transformation_mode"]}
        case "Split":
            return {"sizes": [tensor.shape[found["axis"]] for tensor in node.outputs], "axis": found["axis"]}
        case "Clip":
            return {name: None if isinf(found[key]) else found[key] for name, key in (("low", "min"), ("high", "max"))}
        case "Cast":
            return {"dtype": node.outputs[0].dtype}
        case "ArgMax" | "ArgMin":
            return {"axis": found["axis"], "keepdims": found["keepdims"]}
    return dict(found)


def _relative_shape(old: Sequence[int], new: Sequence[int]) -> list[int]:
    """With 0 for the leading dimensions that stay, and -1 for the first that does not."""
    kept = next((axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    return [0] * kept + ([-1, *new[kept + 1 :]] if kept < len(new) else [])


def _reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape)])


def _expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    return x.expand([-1 if size == 1 and len(shape) - axis <= x.dim() else size for axis, size in enumerate(shape)])


def _slice(x: Tensor, cuts: Sequence[Sequence[int]]) -> Tensor:
    """Each end counts back from the tensor's own."""
    for axis, start, end, step in cuts:
        x = x[(slice(None),) * axis + (slice(start, end or None, step),)]
    return x


def _resize(x: Tensor, scales: Sequence[float], mode: str, coordinates: str) -> Tensor:
    if mode == "nearest":
        name = "nearest" if coordinates == "asymmetric" else "nearest-exact"
        return functional.interpolate(x, scale_factor=tuple(scales), mode=name)
    name = _INTERPOLATIONS[mode][len(scales) - 1]
    return functional.interpolate(x, None, tuple(scales), name, align_corners=coordinates == "align_corners")


def _pad(x: Tensor, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    pairs = list(zip(pads[: x.dim()], pads[x.dim() :], strict=True))
    amounts = [amount for pair in reversed(pairs if any(map(any, pairs[:2])) else pairs[2:]) for amount in pair]
    return functional.pad(x, amounts, _PAD_MODES[mode], value if mode == "constant" else None)


def _pool(kind: str) -> Callable[..., Tensor]:
    def pool(
        x: Tensor,
        kernel_shape: Sequence[int],
        strides: Sequence[int],
        pads: Sequence[int],
        dilations: Sequence[int],
        ceil_mode: int = 0,
        count_include_pad: int = 0,
    ) -> Tensor:
        rank = len(kernel_shape)
        if pads[:rank] != pads[rank:]:
            raise ValueError("torch's pools pad both sides alike")
        extra = {"dilation": dilations} if kind == "max" else {"count_include_pad": bool(count_include_pad)}
        function = getattr(functional, f"{kind}_pool{rank}d")
        return function(x, kernel_shape, strides, pads[:rank], ceil_mode=bool(ceil_mode), **extra)

    return pool


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, transA: int = 0, transB: int = 0) -> Tensor:
    return functional.linear(a.T if transA else a, b if transB else b.T, c)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes, keepdims: function(x, tuple(axes), keepdim=bool(keepdims))


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return functional.hardsigmoid(x) if (alpha, beta) == (1 / 6, 0.5) else (x * alpha + beta).clamp(0, 1)


def _layer_norm(x: Tensor, weight: Any, bias: Tensor | None = None, *, axis: int, epsilon: float = 1e-5) -> Tensor:
    return functional.layer_norm(x, x.shape[axis:], weight if isinstance(weight, Tensor) else None, bias, epsilon)


def _cast(x: Tensor, dtype: str) -> Tensor:
    return x.to(getattr(torch, dtype))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Pow": operator.pow,
    "MatMul": operator.matmul,
    "Max": lambda *operands: reduce(torch.maximum, operands),
    "Min": lambda *operands: reduce(torch.minimum, operands),
    "Gemm": _gemm,
    **{op: getattr(torch, op.lower()) for op in ("Abs", "Erf", "Exp", "Log", "Neg", "Sigmoid", "Sqrt", "Tanh")},
    "Relu": functional.relu,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "PRelu": lambda x, slopes: functional.prelu(x, slopes.flatten()),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": functional.hardswish,
    "Clip": lambda x, low, high: x.clamp(low, high),
    "Softmax": lambda x, axis: x.softmax(axis),
    "LayerNormalization": _layer_norm,
    "Identity": torch.clone,  # a copy, which exporters drop, so that a later in-place layer leaves the input alone
    "Cast": _cast,
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze", "Unsqueeze"), _reshape),
    "Expand": _expand,
    "Transpose": lambda x, perm: x.permute(perm),
    "Slice": _slice,
    "Pad": _pad,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Split": lambda x, sizes, axis: x.split(sizes, axis),
    "Resize": _resize,
    "MaxPool": _pool("max"),
    "AveragePool": _pool("avg"),
    "GlobalAveragePool": lambda x: getattr(functional, f"adaptive_avg_pool{x.dim() - 2}d")(x, 1),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "ReduceMax": _reduction(torch.amax),
    "ArgMax": lambda x, axis, keepdims: x.argmax(axis, bool(keepdims)),
    "ArgMin": lambda x, axis, keepdims: x.argmin(axis, bool(keepdims)),
}
