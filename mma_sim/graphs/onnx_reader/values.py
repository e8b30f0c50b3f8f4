"""What the reader knows about each tensor and node while it works."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape, Tensor, shape_text
from mma_sim.graphs.onnx_reader.limits import (
    MAX_ELEMENTS,
    MAX_RANK,
)
from mma_sim.graphs.onnx_reader.protos import Numbers, dtype_name

if TYPE_CHECKING:
    from onnx import AttributeProto, TensorProto


class UnknownValueError(InputError):
    """A shape depends on values that cannot be had."""


@dataclass(slots=True, eq=False)
class OnnxValue:
    tensor: Tensor
    source: "TensorProto | OperatorCall | None" = None  # where a constant's numbers come from
    numbers: Numbers | None = None
    bounded: bool = False  # its shape, or its numbers, rest on the upper bound of a size that the data decides
    items: "tuple[OnnxValue, ...] | None" = None  # the tensors of a sequence, whose own `tensor` is only a name
    unknown_because: str = ""

    def as_array(self) -> Any:
        import numpy as np

        return np.array(self.numbers, self.tensor.dtype).reshape(self.tensor.shape)


@dataclass(slots=True, eq=False)
class OperatorCall:
    """One node on its way into the Graph. Its shape rule completes `attributes`, and may set `bounded`."""

    name: str
    op: str
    inputs: list[OnnxValue | None]
    attributes: dict[str, Any]
    output_names: Sequence[str]  # empty where an optional output is not wanted
    opset: int
    constants: "ConstantSource"
    bounded: bool = False
    attribute_protos: Sequence["AttributeProto"] = ()
    outputs: Sequence[OnnxValue | None] = ()
    written_as: str = ""  # the file's operator, where `op` has become another

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def input(self, index: int) -> OnnxValue:
        if index < len(self.inputs) and (value := self.inputs[index]):
            return value
        raise InputError(f"its input {index + 1} is missing")

    def shape(self, index: int = 0, min_rank: int = 0) -> Shape:
        tensor = self.input(index).tensor
        if min_rank and len(tensor.shape) < min_rank:
            raise InputError(f"'{tensor.name}' is {shape_text(tensor.shape)}, but needs {min_rank} or more axes")
        return tensor.shape

    def required(self, name: str) -> Any:
        if name not in self.attributes:
            raise InputError(f"its attribute '{name}' is missing")
        return self.attributes[name]

    def numbers(self, index: int) -> Numbers:
        return self.constants.numbers(self.input(index))

    def known_scalar(self, index: int) -> Any:
        """The value of a one-element input, or None if it is absent or cannot be known."""
        return self.constants.scalar(self.input(index)) if self.has(index) else None

    def integers(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        """An operand that older opsets give as `attribute` and newer ones as input `index`, or None if absent."""
        if not self.has(index):
            return self.attributes.get(attribute)
        if "int" not in (tensor := self.input(index).tensor).dtype:
            raise InputError(f"'{tensor.name}' must hold whole numbers, not {tensor.dtype}")
        return self.numbers(index)

    def required_integers(self, index: int, attribute: str = "") -> tuple[int, ...]:
        if (integers := self.integers(index, attribute)) is None:
            raise InputError(f"its input {index + 1} is missing")
        return integers

    def settle_axis(self, default: int, rank: int) -> int:
        """The attribute `axis`, stored back counted from the front."""
        axis = self.attributes["axis"] = from_front(self.attributes.get("axis", default), rank)
        return axis


class ConstantSource(Protocol):
    """What an operator asks for the numbers of its constant inputs."""

    def numbers(self, wanted: OnnxValue) -> Numbers:
        """Raises UnknownValueError if they cannot be had."""

    def scalar(self, value: OnnxValue) -> Any:
        """The number in a one-element constant, or None if it is not one or cannot be had."""


def stored_value(name: str, proto: "TensorProto") -> OnnxValue:
    return OnnxValue(Tensor(name, checked_shape(tuple(proto.dims[:]), name), dtype_name(proto.data_type), True), proto)


def listed_value(name: str, numbers: Numbers, shape: Shape, dtype: str = "int64", bounded: bool = False) -> OnnxValue:
    return OnnxValue(Tensor(name, shape, dtype, True), None, numbers, bounded)


def checked_shape(shape: Shape, name: str) -> Shape:
    if len(shape) > MAX_RANK:
        raise InputError(f"'{name}' has {len(shape)} axes, more than the limit of {MAX_RANK}")
    elements = 1
    for dim in shape:
        if dim < 0:
            raise InputError(f"'{name}' has a negative size: {shape_text(shape)}")
        elements *= dim or 1
    if elements > MAX_ELEMENTS:
        raise InputError(f"'{name}' is {shape_text(shape)}, more than the limit of {MAX_ELEMENTS:,} elements")
    return shape


def from_front(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InputError(f"there is no axis {axis} among {rank}")
    return axis % rank


def distinct_axes(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    settled = tuple([from_front(axis, rank) for axis in axes])
    if len(set(settled)) < len(settled):
        raise InputError("it names an axis twice")
    return settled
