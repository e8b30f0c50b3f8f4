"""A network as operators on tensors of known shape.

Both readers (ONNX and PyTorch) produce this form, so everything after them is written once. It uses ONNX's operator
names, in one dialect whatever the opset:

- Nodes are in execution order and all reach an output. Node names and tensor names are unique and not empty.
- Whatever does not depend on the inputs' values (shape arithmetic, weight casts, dequantised weights) is already
  worked out, and appears as a constant tensor.
- `inputs` holds data and weights in ONNX's order, without absent optional ones. Operands that only configure an
  operator (shapes, scales, pads, axes, bounds) are attributes or are implied by the output's shape.
- Lists are tuples, strings are `str`, and axes are not negative. These attributes are always present:

    Conv, ConvTranspose      kernel_shape, strides, dilations, pads (all starts, then all ends), group
    MaxPool, AveragePool     kernel_shape, strides, dilations, pads
    Attention                q_num_heads, kv_num_heads, masked (0 or 1), past (the tokens in its past keys)
    Gemm                     transA, transB
    GridSample               mode
    LSTM, GRU, RNN           hidden_size
    Resize (also Upsample)   mode, coordinate_transformation_mode, nearest_mode (and, before opset 11, where the file
                             cannot state the last two, implied_coordinates = 1)
    Pad                      pads (two for each axis: all starts, then all ends), mode, value
    Clip                     min, max (infinite where open)
    Slice                    starts, ends, axes, steps (one for each sliced axis, within the input's bounds)
    Reduce*                  axes, keepdims
    ArgMax, ArgMin           axis, keepdims
    Transpose                perm
    Concat, Split, Gather, Softmax, LogSoftmax, LayerNormalization, TopK: axis

  Other attributes are as the source gave them.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import networkx

Shape = tuple[int, ...]

_MOST_DIMS_SHOWN = 32  # a damaged file can claim millions


def shape_text(shape: Sequence[int | str]) -> str:
    return "x".join(map(str, shape[:_MOST_DIMS_SHOWN])) or "a scalar"


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    shape: Shape
    dtype: str = "float32"  # as numpy names it
    constant: bool = False
    scalar: float | None = None  # the value of a one-element constant, where it is known
    # For a constant, the trained tensors it is made from, as (name, elements); None where the source does not say.
    parameters: tuple[tuple[str, int], ...] | None = None
    quantised_dtype: str = ""  # for the weights of a QDQ file, the type that they are stored in

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def size_bytes(self) -> int:
        """At its own type, as an application holds it. A type whose name has no width, such as bool, takes a byte."""
        return self.elements * _value_bytes(self.dtype)


@cache
def _value_bytes(dtype: str) -> int:
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    op: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    module_path: str = ""  # the PyTorch submodule that ran it, such as "layer1.0.conv1", where that is known
    folded_macs: int = 0  # of the products of weights alone that gave a captured node its constants
    parts: tuple["Node", ...] = ()  # for a node that a compiler pass made, the nodes as read that it stands for
    written_as: str = ""  # the file's operator, such as QLinearConv, where `op` is the plain one that it is read as

    @property
    def source_nodes(self) -> tuple["Node", ...]:
        return self.parts or (self,)

    @property
    def feature_inputs(self) -> tuple[Tensor, ...]:
        return tuple([tensor for tensor in self.inputs if not tensor.constant])


class DeclaredInput(NamedTuple):
    name: str
    shape: tuple[int | str, ...] | None  # with a name for each symbolic dimension; None if the file gives no shape
    dtype: str


class OnnxFile(NamedTuple):
    """What an ONNX model says of itself, whatever shapes it was read at."""

    opset: int
    ir_version: int
    inputs: tuple[DeclaredInput, ...]


@dataclass(frozen=True)
class Graph:
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...] = field(repr=False)
    source_files: tuple[Path, ...] = field(default=(), compare=False)  # what it was read from: never written over
    onnx_file: OnnxFile | None = field(default=None, compare=False)  # None for a module or a built-in design
    # The whole network's, which a cut or an edit leaves as they were. Empty for a graph that no reader made.
    nodes_as_read: tuple[Node, ...] = field(default=(), compare=False, repr=False)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        """The node that writes each tensor, by the tensor's name."""
        return {tensor.name: node for node in self.nodes for tensor in node.outputs}

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        """The nodes that read each feature map, in order, by its name. One that nothing reads is absent."""
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for tensor in node.inputs:
                if not tensor.constant:
                    nodes = readers.setdefault(tensor.name, [])
                    if not nodes or nodes[-1] is not node:
                        nodes.append(node)
        return readers

    @cached_property
    def output_names(self) -> frozenset[str]:
        return frozenset(tensor.name for tensor in self.outputs)

    def sole_consumer(self, tensor: Tensor) -> Node | None:
        """The one node that reads `tensor`, if nothing else needs it."""
        readers = self.consumers.get(tensor.name, ())
        return readers[0] if len(readers) == 1 and tensor.name not in self.output_names else None

    def to_networkx(self) -> "networkx.DiGraph":
        """Node names joined by the tensors between them. Each vertex holds its `node`, and each edge its `tensor`."""
        import networkx

        digraph = networkx.DiGraph(name=self.name)
        digraph.add_nodes_from((node.name, {"node": node}) for node in self.nodes)
        digraph.add_edges_from(
            (self.producers[tensor.name].name, node.name, {"tensor": tensor})
            for node in self.nodes
            for tensor in node.inputs
            if tensor.name in self.producers
        )
        return digraph
