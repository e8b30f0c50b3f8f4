"""torch operators that are several ONNX operators, written in the simpler operators that `mmasim export` gives.

Each takes the operator's arguments by their names in torch's schema. It returns NotImplemented for a case that needs
no expanding. Operators on constants alone are left whole, so the values of scale factors do not count here.
"""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch.nn import functional

from mma_sim.graphs.capture.fake_tensors import map_nested
from mma_sim.graphs.capture.shapes import Arguments, is_plain_recurrence, reduced_axes

_ONE_LAYER = -1.0  # no real dropout rate: marks a recurrent operator that is already expanded


def _linear(arguments: Arguments) -> Any:
    source, weight, bias = arguments.values()
    if source.dim() == 2 and weight.dim() == 2:
        return NotImplemented
    product = source @ weight.t()
    return product if bias is None else product + bias


def _attention(arguments: Arguments) -> Any:
    query, key, value, mask = (arguments[name] for name in ("query", "key", "value", "attn_mask"))
    if arguments.get("enable_gqa"):
        key, value = (part.repeat_interleave(query.size(-3) // part.size(-3), -3) for part in (key, value))
    root_of_scale = abs(arguments["scale"] or query.size(-1) ** -0.5) ** 0.5
    scores = (query * root_of_scale) @ (key.transpose(-2, -1) * root_of_scale)
    if arguments["is_causal"]:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores + (torch.where(mask, 0.0, -torch.inf).to(scores.dtype) if mask.dtype == torch.bool else mask)
    return scores.softmax(-1) @ value


def _group_norm(arguments: Arguments) -> Any:
    source, weight, bias = arguments["input"], arguments["weight"], arguments["bias"]
    groups = source.reshape(source.size(0), arguments["num_groups"], -1)
    result = torch.instance_norm(groups, None, None, None, None, True, 0.0, arguments["eps"], False).view(source.shape)
    per_channel = (-1, *[1] * (source.dim() - 2))
    result = result if weight is None else result * weight.view(per_channel)
    return result if bias is None else result + bias.view(per_channel)


def _rms_norm(arguments: Arguments) -> Any:
    source, weight = arguments["input"], arguments["weight"]
    mean_square = source.pow(2).mean(list(range(-len(arguments["normalized_shape"]), 0)), keepdim=True)
    result = source * (mean_square + (arguments["eps"] or torch.finfo(source.dtype).eps)).rsqrt()
    return result if weight is None else result * weight


def _variance(arguments: Arguments) -> Any:
    source = arguments["self"]
    axes = reduced_axes(arguments.get("dim"), source.dim())
    centred = source - source.mean(axes, keepdim=True)
    variance = (centred * centred).mean(axes, keepdim=arguments.get("keepdim", False))
    correction = arguments.get("correction", arguments.get("unbiased"))
    count = source.numel() // variance.numel()
    return variance if correction == 0 else variance * (count / max(count - (correction or 1), 1))


def _mean(arguments: Arguments) -> Any:
    return arguments["self"].mean(arguments.get("dim"), keepdim=arguments.get("keepdim", False))


def _extreme(value: Callable[..., Any], position: Callable[..., Any], arguments: Arguments) -> Any:
    if "other" in arguments:
        return NotImplemented
    if "dim" not in arguments:
        return value(arguments["self"])
    return value(*arguments.values()), position(*arguments.values())


def _flat_position(position: Callable[..., Any], arguments: Arguments) -> Any:
    source = arguments["self"]
    if arguments["dim"] is not None:
        return NotImplemented
    return position(source.flatten(), 0).view([1] * source.dim() * arguments["keepdim"])


def _clamp(arguments: Arguments) -> Any:
    result, low, high = arguments["self"], arguments.get("min"), arguments.get("max")
    if not torch.is_tensor(low) and not torch.is_tensor(high):
        return NotImplemented
    result = result if low is None else result.maximum(low)
    return result if high is None else result.minimum(high)


def _scaled_operand(combine: Callable[..., Any], arguments: Arguments) -> Any:
    if arguments.get("alpha", 1) == 1:
        return NotImplemented
    return combine(arguments["self"], arguments["other"] * arguments["alpha"])


def _rounded_quotient(arguments: Arguments) -> Any:
    dividend, divisor = arguments["self"], arguments["other"]
    return (dividend / divisor).floor().to(torch.result_type(dividend, divisor))


def _scaled(tensor: torch.Tensor, factor: float) -> torch.Tensor:
    return tensor if factor == 1 else tensor * factor


def _roll(arguments: Arguments) -> Any:
    result = arguments["self"]
    if not arguments["dims"]:
        return result.flatten().roll(arguments["shifts"], 0).view(result.shape)
    for shift, axis in zip(arguments["shifts"], arguments["dims"], strict=True):
        size = result.size(axis)
        shift %= size
        result = torch.cat([result.narrow(axis, size - shift, shift), result.narrow(axis, 0, size - shift)], axis)
    return result


def _channel_shuffle(arguments: Arguments) -> Any:
    source = arguments["self"]
    return source.unflatten(1, (arguments["groups"], -1)).transpose(1, 2).reshape(source.shape)


def _pixel_unshuffle(arguments: Arguments) -> Any:
    source, step = arguments.values()
    *batch, channels, height, width = source.shape
    cells = source.reshape(-1, channels, height // step, step, width // step, step).permute(0, 1, 3, 5, 2, 4)
    return cells.reshape(*batch, channels * step * step, height // step, width // step)


def _gelu(arguments: Arguments) -> Any:
    source = arguments["self"]
    if arguments["approximate"] == "tanh":
        gate = ((source + source * (source * source) * 0.044715) * (2 / torch.pi) ** 0.5).tanh()
    else:
        gate = (source / 2**0.5).erf()
    return source * (gate + 1) * 0.5


def _glu(arguments: Arguments) -> Any:
    value, gate = arguments["self"].chunk(2, arguments["dim"])
    return value * gate.sigmoid()


def _masked_index(arguments: Arguments) -> Any:
    indices = arguments["indices"]
    is_mask = [index is not None and index.dtype == torch.bool for index in indices]
    if not any(is_mask):
        return NotImplemented
    parts = [index.nonzero().unbind(1) if mask else [index] for index, mask in zip(indices, is_mask, strict=True)]
    return torch.ops.aten.index(arguments["self"], [index for part in parts for index in part])


def _einsum(arguments: Arguments) -> Any:
    """Three or more operands go two at a time, as torch takes them, so that each product's MACs are counted."""
    if len(arguments["tensors"]) <= 2:
        return NotImplemented
    return torch.ops.aten.einsum.default.decompose(**arguments)


def _recurrent(name: str, arguments: Arguments) -> Any:
    """A layer at a time, with the steps first. ONNX puts the directions before the batch, and torch after it."""
    if not is_plain_recurrence(arguments) or arguments["dropout"] == _ONE_LAYER:
        return NotImplemented
    depth, directions, steps_axis = (
        arguments["num_layers"],
        1 + arguments["bidirectional"],
        int(arguments["batch_first"]),
    )
    result, count = arguments["input"].transpose(0, steps_axis), len(arguments["params"]) // depth
    layer_states = []
    for layer in range(depth):
        own = slice(layer * directions, (layer + 1) * directions)
        result, *states = getattr(torch.ops.aten, name).input(
            **arguments
            | {"input": result, "params": arguments["params"][layer * count : (layer + 1) * count]}
            | {"hx": map_nested(itemgetter(own), torch.Tensor, arguments["hx"])}
            | {"num_layers": 1, "batch_first": False, "dropout": _ONE_LAYER, "train": False}
        )
        if directions > 1:
            steps, batch, _ = result.shape
            result = result.view(steps, directions, batch, -1).transpose(1, 2).reshape(result.shape)
        layer_states.append(states)
    return result.transpose(0, steps_axis), *map(torch.cat, zip(*layer_states, strict=True))


def _copy(arguments: Arguments) -> Any:
    target, source = arguments["self"], arguments["src"]
    return torch.as_tensor(source).to(target.dtype).expand(target.shape)


def _fill(arguments: Arguments) -> Any:
    return _copy({"self": arguments["self"], "src": arguments.get("value", 0)})


EXPANSIONS: dict[str, Callable[[Arguments], Any]] = {
    "linear": _linear,
    "scaled_dot_product_attention": _attention,
    "baddbmm": lambda a: _scaled(a["batch1"] @ a["batch2"], a["alpha"]) + _scaled(a["self"], a["beta"]),
    "addbmm": lambda a: _scaled((a["batch1"] @ a["batch2"]).sum(0), a["alpha"]) + _scaled(a["self"], a["beta"]),
    "addcmul": lambda a: a["self"] + _scaled(a["tensor1"] * a["tensor2"], a["value"]),
    "lerp": lambda a: a["self"] + (a["end"] - a["self"]) * a["weight"],
    "add": partial(_scaled_operand, torch.add),
    "sub": partial(_scaled_operand, torch.sub),
    "rsub": lambda a: (
        torch.full((), a["other"]) - a["self"] if not torch.is_tensor(a["other"]) else a["other"] - a["self"]
    ),
    "floor_divide": _rounded_quotient,
    "div": lambda a: _rounded_quotient(a) if a.get("rounding_mode") else NotImplemented,
    "ne": lambda a: ~(a["self"] == a["other"]),
    "rsqrt": lambda a: a["self"].sqrt().reciprocal(),
    "silu": lambda a: a["self"] * a["self"].sigmoid(),
    "gelu": _gelu,
    "mish": lambda a: a["self"] * functional.softplus(a["self"]).tanh(),
    "relu6": lambda a: functional.hardtanh(a["self"], 0.0, 6.0),
    "log_sigmoid": lambda a: a["self"].sigmoid().log(),
    "einsum": _einsum,
    **{name: partial(_recurrent, name) for name in ("gru", "lstm", "rnn_relu", "rnn_tanh")},
    "glu": _glu,
    "group_norm": _group_norm,
    "rms_norm": _rms_norm,
    "var": _variance,
    "std": lambda a: _variance(a).sqrt(),
    "var_mean": lambda a: (_variance(a), _mean(a)),
    "std_mean": lambda a: (_variance(a).sqrt(), _mean(a)),
    "norm": lambda a: torch.linalg.vector_norm(a["self"], a["p"] or 2, a.get("dim") or None, a.get("keepdim", False)),
    "max": partial(_extreme, torch.amax, torch.argmax),
    "min": partial(_extreme, torch.amin, torch.argmin),
    "argmax": partial(_flat_position, torch.argmax),
    "argmin": partial(_flat_position, torch.argmin),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": _clamp,
    "stack": lambda a: torch.cat([tensor.unsqueeze(a["dim"]) for tensor in a["tensors"]], a["dim"]),
    "unbind": lambda a: [part.squeeze(a["dim"]) for part in a["self"].split(1, a["dim"])],
    "roll": _roll,
    "channel_shuffle": _channel_shuffle,
    "pixel_unshuffle": _pixel_unshuffle,
    "index": _masked_index,
    "copy": _copy,
    "fill": _fill,
    "zero": _fill,
}

# Exact on constants too, and needed there: a product must be counted, a mask sets the result's shape, and a
# write must drop the old content.
ALWAYS_EXPANDED = frozenset({"baddbmm", "index", "copy", "fill", "zero"})
