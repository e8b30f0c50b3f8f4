"""The names that a graph, a subgraph or a function's body can see, and the shapes that the file records for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape
from mma_sim.graphs.names import UniqueNames
from mma_sim.graphs.onnx_reader.ordering import FileNode
from mma_sim.graphs.onnx_reader.protos import DTYPES, DeclaredShape, declared_shape
from mma_sim.graphs.onnx_reader.values import OnnxValue

if TYPE_CHECKING:
    from onnx import AttributeProto, ValueInfoProto

TensorType = tuple[Shape, str]


class FileNames(UniqueNames):
    """The names in a file, made unique. A repeat gets `#2`, `#3` and so on."""

    def __init__(self) -> None:
        super().__init__("#", 2)

    def take(self, wanted: str) -> str:
        if not isinstance(wanted, str):  # protobuf gives bytes for these
            raise InputError(f"the name {wanted!r} is not UTF-8 text")
        return super().take(wanted)


@dataclass
class NameScope:
    opsets: Mapping[str, int]  # by domain
    infos: Sequence[Sequence["ValueInfoProto"]]
    parent: "NameScope | None" = None
    depth: int = 0
    prefix: str = ""  # keeps the names of one call of a function apart from another's
    renames: Mapping[str, str] = field(default_factory=dict)  # its outputs take the names that the caller gave them
    arguments: Mapping[str, "AttributeProto"] = field(default_factory=dict)
    values: dict[str, OnnxValue] = field(default_factory=dict)

    def find(self, name: str) -> OnnxValue:
        if name in self.values:
            return self.values[name]
        if self.parent is None:
            raise InputError(
                f"nothing in the model produces the tensor '{name}'; if it is a weight, "
                "export the model with its parameters, or with keep_initializers_as_inputs=True"
            )
        return self.parent.find(name)

    def outer_name(self, name: str) -> str:
        """What the Graph calls the tensor `name`."""
        return self.renames.get(name) or (f"{self.prefix}{name}" if self.prefix and name else name)

    @cached_property
    def _records(self) -> Mapping[str, tuple[DeclaredShape, str]]:
        return {
            info.name: (shape, DTYPES.get(info.type.tensor_type.elem_type, "float32"))
            for infos in self.infos
            for info in infos
            if (shape := declared_shape(info)) is not None
        }

    def recorded_types(self, file_node: FileNode, symbols: Mapping[str, int], resized: bool) -> list[TensorType] | None:
        """The types that the file records for a node's outputs, if they are complete and still hold.

        Records go stale when an input is `resized` or the model is edited, so those of the node's own inputs must agree
        with what was worked out. A node recorded as keeping its input's shape keeps it at any size.
        """
        dims, actual, agreements = dict(symbols), {}, []
        for name in filter(None, file_node.inputs):
            tensor = self.find(name).tensor
            if not tensor.constant and name in self._records:
                recorded = self._records[name][0]
                actual[recorded] = tensor.shape
                agreements.append(_bind(recorded, tensor.shape, dims))
        still_holds = all(agreements) and (bool(agreements) or not resized)
        batches = [shape[0] for stated, shape in actual.items() if shape and stated and isinstance(stated[0], str)]
        types: list[TensorType] = []
        for name in file_node.outputs:
            if name and name not in self._records:
                return None
            recorded, dtype = self._records[name] if name else ((), "")
            shape = tuple(dims.get(dim, -1) if isinstance(dim, str) else dim for dim in recorded)
            if shape[:1] == (-1,) and batches:  # converters give every tensor's batch a symbol of its own
                shape = (batches[0], *shape[1:])
            if still_holds and -1 not in shape:
                types.append((shape, dtype))
            elif recorded in actual and "?" not in recorded[1:]:
                types.append((actual[recorded], dtype))
            else:
                return None
        return types


def _bind(recorded: DeclaredShape, shape: Shape, dims: dict[str, int]) -> bool:
    """Whether `shape` fits `recorded`. Its symbols are added to `dims`."""
    pairs = list(zip(recorded, shape, strict=False))
    dims.update((symbol, dim) for symbol, dim in pairs if isinstance(symbol, str) and symbol != "?")
    return len(recorded) == len(shape) and all(isinstance(stated, str) or stated == dim for stated, dim in pairs)
