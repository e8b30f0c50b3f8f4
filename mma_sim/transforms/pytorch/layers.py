"""The submodule that stands for an edit's new nodes. It is built from plain data, so that a record can rebuild it.

The data is a list of layers, each with its `name`, `op`, `settings`, `operands` and number of `results`. An operand is
the index of a value (the submodule's arguments, then each layer's results), a `number`, or a tensor's `shape`,
with its `values` if they are fixed and few.
"""

import json
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeAlias

import torch
from torch import nn

from mma_sim.graphs.graph import Node, Tensor
from mma_sim.graphs.names import UniqueNames
from mma_sim.transforms.pytorch.operators import FUNCTIONS, VIEW_OPS, settings_of

LayerSpec: TypeAlias = dict[str, Any]

_MAX_WEIGHT_VALUES = 2**28  # a stored record must not be able to fill the memory
_TORCH_LAYERS = ("Conv", "ConvTranspose", "BatchNormalization")
_TENSOR_NAMES = ("weight", "bias", "running_mean", "running_var")  # of a layer's constants, in ONNX's order


class Operator(nn.Module):
    """An ONNX operator that torch has no layer for. Its arguments are the operands that are not constant."""

    def __init__(self, op: str, settings: Mapping[str, Any], operands: Sequence[Any], *, copies: bool) -> None:
        super().__init__()
        self.op, self.settings, self.operands, self.copies = op, dict(settings), list(operands), copies
        for name, operand in zip(_TENSOR_NAMES, filter(is_tensor, operands), strict=False):
            values = torch.zeros(operand["shape"]) + torch.tensor(operand.get("values", 0.0))
            setattr(self, name, nn.Parameter(values) if operand["trained"] else nn.Buffer(values))

    def forward(self, *features: torch.Tensor) -> Any:
        given, names = iter(features), iter(_TENSOR_NAMES)
        operands = [
            next(given) if isinstance(each, int) else getattr(self, next(names)) if is_tensor(each) else each["number"]
            for each in self.operands
        ]
        result = FUNCTIONS[self.op](*operands, **self.settings)
        if self.op == "Split":
            return tuple(part.clone() for part in result)
        return result.clone() if self.copies else result

    def extra_repr(self) -> str:
        return ", ".join([self.op, *(f"{name}={value}" for name, value in self.settings.items())])


class Subgraph(nn.Module):
    """Layers that are not a chain."""

    def __init__(self, layers: Mapping[str, nn.Module], reads: Sequence[Sequence[int]], outputs: Sequence[int]) -> None:
        super().__init__()
        self.reads, self.outputs = dict(zip(layers, reads, strict=True)), list(outputs)
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs: torch.Tensor) -> Any:
        values = list(inputs)
        for name, reads in self.reads.items():
            result = getattr(self, name)(*[values[index] for index in reads])
            values += result if isinstance(result, tuple) else [result]
        return values[self.outputs[0]] if len(self.outputs) == 1 else tuple(values[index] for index in self.outputs)


class AtPlannedSize(nn.Module):
    """Runs `planned` on an input of the size that it was made for, and the layer that it replaces on any other."""

    def __init__(self, planned: nn.Module, general: nn.Module, size: Sequence[int]) -> None:
        super().__init__()
        self.planned, self.general, self.size = planned, general, list(size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.planned(x) if size_of(x.shape) == self.size else self.general(x)


def size_of(shape: Sequence[int]) -> list[int]:
    """The dimensions that follow the image's size: neither the batch nor a feature map's channels."""
    return list(shape[1:] if len(shape) == 3 else shape[2:])


def is_tensor(operand: Any) -> bool:
    return isinstance(operand, dict) and "shape" in operand


def unsupported(node: Node) -> bool:
    if node.op in _TORCH_LAYERS:
        return len(node.feature_inputs) != 1 or node.inputs[0].constant
    return node.op not in FUNCTIONS


def with_even_pads(nodes: Sequence[Node]) -> Iterator[Node]:
    """torch's convolutions pad both sides alike, so any other gets a Pad before it."""
    for node in nodes:
        pads = node.attributes["pads"] if node.op == "Conv" else ()
        before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
        if before == after:
            yield node
            continue
        source = node.inputs[0]
        padded = replace(source, name=f"{node.name}:padded")
        yield Node(f"{node.name}:pad", "Pad", (source,), (padded,), {"pads": (0, 0, *before, 0, 0, *after)})
        yield replace(node, inputs=(padded, *node.inputs[1:]), attributes={**node.attributes, "pads": (0,) * len(pads)})


def describe_layers(
    nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor], *, trained: bool
) -> dict[str, Any]:
    """The data for `build_layers`, with one layer for each of `nodes`."""
    positions = {tensor.name: index for index, tensor in enumerate(inputs)}
    names, layers = UniqueNames("_", 2), []

    def operand(node: Node, tensor: Tensor) -> Any:
        if not tensor.constant:
            return positions[tensor.name]
        if tensor.scalar is not None and not tensor.parameters and node.op not in _TORCH_LAYERS:
            return {"number": tensor.scalar}
        return {"shape": tensor.shape, "trained": trained}

    for node in nodes:
        operands = [operand(node, tensor) for tensor in node.inputs]
        layer = {"name": names.take(_role(node)), "op": node.op, "settings": settings_of(node), "operands": operands}
        layers.append(layer | {"results": len(node.outputs)})
        positions |= {tensor.name: len(positions) + index for index, tensor in enumerate(node.outputs)}
    described = {"inputs": len(inputs), "layers": layers, "outputs": [positions[tensor.name] for tensor in outputs]}
    return json.loads(json.dumps(described))


def build_layers(described: Mapping[str, Any]) -> nn.Module:
    """One layer, a Sequential or a Subgraph. Convolutions get random weights, and nothing else does."""
    layers, outputs = described["layers"], described["outputs"]
    reads = [[each for each in layer["operands"] if isinstance(each, int)] for layer in layers]
    modules, first_result = OrderedDict(), described["inputs"]
    for layer in layers:
        modules[layer["name"]] = _build_layer(layer, is_output=first_result in outputs)
        first_result += layer["results"]
    if len(layers) == 1 and reads[0] == list(range(described["inputs"])) and len(outputs) == layers[0]["results"]:
        return modules[layers[0]["name"]]
    is_chain = reads == [[index] for index in range(len(layers))] and first_result == len(layers) + 1
    return nn.Sequential(modules) if is_chain and outputs == [len(layers)] else Subgraph(modules, reads, outputs)


def tensor_paths(described: Mapping[str, Any]) -> list[dict[int, str]]:
    """For each layer, where `build_layers` keeps the tensors among its operands, by their positions."""
    with torch.device("meta"):
        is_bare = not list(build_layers(described).children())
    paths = []
    for layer in described["layers"]:
        positions = [index for index, operand in enumerate(layer["operands"]) if is_tensor(operand)]
        prefix = "" if is_bare else f"{layer['name']}."
        paths.append({index: prefix + name for index, name in zip(positions, _TENSOR_NAMES, strict=False)})
    return paths


def _role(node: Node) -> str:
    if node.op == "Conv" and node.attributes["group"] == node.inputs[0].shape[1] and node.attributes["group"] > 1:
        return "depthwise"
    return "pointwise" if node.op == "Conv" and set(node.attributes["kernel_shape"]) == {1} else node.op.lower()


def _build_layer(layer: LayerSpec, *, is_output: bool) -> nn.Module:
    op, settings, tensors = layer["op"], layer["settings"], list(filter(is_tensor, layer["operands"]))
    if any(prod(tensor["shape"]) > _MAX_WEIGHT_VALUES for tensor in tensors):
        raise ValueError(f"a weight of its {op} has over {_MAX_WEIGHT_VALUES:,} values")
    if op in ("Conv", "ConvTranspose"):
        return _convolution(op, settings, tensors)
    if op == "BatchNormalization":
        return nn.BatchNorm2d(tensors[0]["shape"][0], settings.get("epsilon", 1e-5))
    if op == "Relu":
        return nn.ReLU()
    if op not in FUNCTIONS:
        raise ValueError(f"it has the unknown operator {op!r}")
    return Operator(op, settings, layer["operands"], copies=is_output and op in VIEW_OPS)


def _convolution(op: str, settings: Mapping[str, Any], tensors: Sequence[Mapping[str, Any]]) -> nn.Module:
    (first, second, *kernel), groups = tensors[0]["shape"], settings["group"]
    channels = (second * groups, first) if op == "Conv" else (first, second * groups)
    window = {"stride": tuple(settings["strides"]), "dilation": tuple(settings["dilations"])}
    if "pads" in settings:
        window |= {"padding": tuple(settings["pads"][: len(kernel)])}
    else:  # as torch has them, from a version 1 plan
        window |= {"padding": settings["padding"], "padding_mode": settings["mode"]}
    window |= {"output_padding": tuple(settings["output_padding"])} if "output_padding" in settings else {}
    conv = getattr(nn, f"{op}{len(kernel)}d")(*channels, tuple(kernel), groups=groups, bias=len(tensors) > 1, **window)
    for parameter, tensor in zip(conv.parameters(), tensors, strict=True):
        parameter.requires_grad_(tensor["trained"])
        if "values" in tensor:
            parameter.detach().copy_(torch.tensor(tensor["values"]))
    return conv
