"""What the reader knows about each tensor and node while it works. Constants are evaluated only on demand."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Shape, Tensor
from mma_sim.graphs.onnx_reader.external_data import external_bytes
from mma_sim.graphs.onnx_reader.limits import (
    MAX_ELEMENTS,
    MAX_FOLDED_ELEMENTS,
    MAX_FOLDED_TOTAL,
    MAX_RANK,
    MAX_STORED_BYTES,
)
from mma_sim.graphs.onnx_reader.protos import Numbers, byte_count, dtype_name, stored_numbers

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


@dataclass(slots=True, eq=False)
class OperatorCall:
    """One node on its way into the Graph. Its shape rule completes `attributes`, and may set `bounded`."""

    name: str
    op: str
    inputs: list[OnnxValue | None]
    attributes: dict[str, Any]
    output_names: Sequence[str]  # empty where an optional output is not wanted
    opset: int
    constants: "ConstantEvaluator"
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


class ConstantEvaluator:
    """Evaluates the constants that shapes depend on, within the limits on folding."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.elements_left = MAX_FOLDED_TOTAL

    def numbers(self, wanted: OnnxValue) -> Numbers:
        pending = [wanted]  # a stack of its own, since chains of constants can be longer than Python's
        while wanted.numbers is None:
            value = pending[-1]
            try:
                if value.numbers is not None:
                    pending.pop()
                elif operands := self._unevaluated_operands(value):
                    pending += operands
                else:
                    self._evaluate(value)
            except InputError as error:
                wanted.unknown_because = value.unknown_because = str(error)
                raise UnknownValueError(str(error)) from None
        return wanted.numbers

    def scalar(self, value: OnnxValue) -> Any:
        if not value.tensor.constant or value.tensor.elements != 1:
            return None
        try:
            return self.numbers(value)[0]
        except UnknownValueError:
            return None

    def _unevaluated_operands(self, value: OnnxValue) -> list[OnnxValue]:
        name = value.tensor.name
        if value.unknown_because:
            raise InputError(value.unknown_because)
        if not value.tensor.constant:
            raise InputError(f"its shape depends on the values in '{name}', which are known only when the model runs")
        if value.tensor.elements > min(MAX_FOLDED_ELEMENTS, self.elements_left):
            raise InputError(
                f"its shape depends on '{name}', which is past the limit on constant folding "
                f"({MAX_FOLDED_ELEMENTS:,} values in a tensor, {MAX_FOLDED_TOTAL:,} in all)"
            )
        operands = value.source.inputs if isinstance(value.source, OperatorCall) else ()
        return [operand for operand in operands if operand and operand.numbers is None]

    def _evaluate(self, value: OnnxValue) -> None:
        tensor, source = value.tensor, value.source
        self.elements_left -= tensor.elements
        if isinstance(source, OperatorCall):
            from mma_sim.graphs.onnx_reader.folding import fold

            self.elements_left -= sum(operand.tensor.elements for operand in source.inputs if operand)
            value.numbers = fold(source, value)
        elif source is not None:
            raw, size_bytes = source.raw_data, byte_count(tensor.dtype, tensor.elements)
            if size_bytes > MAX_STORED_BYTES:
                raise InputError(
                    f"its shape depends on '{tensor.name}', which is past the limit on constant folding "
                    f"({MAX_STORED_BYTES // 1024} kB in a stored tensor)"
                )
            if source.data_location and not raw and self.folder:
                raw = external_bytes(source, self.folder, size_bytes)
            value.numbers = stored_numbers(source, tensor.elements, raw)
        if value.numbers is None:
            raise InputError(f"its shape depends on '{tensor.name}', whose values are not in the file")


def stored_value(name: str, proto: "TensorProto") -> OnnxValue:
    return OnnxValue(Tensor(name, checked_shape(tuple(proto.dims[:]), name), dtype_name(proto.data_type), True), proto)


def listed_value(name: str, numbers: Numbers, shape: Shape, dtype: str = "int64", bounded: bool = False) -> OnnxValue:
    return OnnxValue(Tensor(name, shape, dtype, True), None, numbers, bounded)


def checked_shape(shape: Shape, name: str) -> Shape:
    if len(shape) > MAX_RANK:
        raise InputError(f"'{name}' has {len(shape)} axes, more than the limit of {MAX_RANK}")
    elements = 1
    for side in shape:
        if side < 0:
            raise InputError(f"'{name}' has a negative size: {shape_text(shape)}")
        elements *= side or 1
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


def shape_text(shape: tuple[int | str, ...]) -> str:
    return "x".join(map(str, shape[: 2 * MAX_RANK])) or "a scalar"
