"""Constant folding on demand: a constant is evaluated only when a shape depends on it."""

from pathlib import Path
from typing import Any

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader.external_data import external_bytes
from mma_sim.graphs.onnx_reader.limits import MAX_FOLDED_ELEMENTS, MAX_FOLDED_TOTAL, MAX_STORED_BYTES
from mma_sim.graphs.onnx_reader.protos import Numbers, byte_count, stored_numbers
from mma_sim.graphs.onnx_reader.values import OnnxValue, OperatorCall, UnknownValueError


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
