"""The arithmetic of small constants. It loads numpy, so it is imported only for a model that computes its shapes."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader.protos import Numbers, stored_numbers
from mma_sim.graphs.onnx_reader.values import OnnxValue, OperatorCall

_Fold = Callable[[OperatorCall, list[Any]], Any]


def fold(call: OperatorCall, output: OnnxValue) -> Numbers:
    """The numbers of one of `call`'s outputs, from those of its inputs."""
    tensor = output.tensor
    try:
        with np.errstate(all="ignore", divide="raise"):
            arrays = [operand and operand.as_array() for operand in call.inputs]
            if call.op in _FOLDS:
                result = np.asarray(_FOLDS[call.op](call, arrays))
            else:
                from mma_sim.graphs.onnx_reader.onnx_library import evaluate

                result = np.asarray(evaluate(call, arrays)[call.outputs.index(output)])
            if call.op in ("ConstantOfShape", "Expand"):
                result = np.broadcast_to(result, tensor.shape)
            return tuple(result.astype(tensor.dtype).reshape(tensor.elements).tolist())
    except Exception as error:  # numpy and ONNX's reference operators raise all kinds on operands that make no sense
        raise InputError(f"the constant '{tensor.name}' of node '{call.name}' cannot be worked out: {error}") from None


def _divide(a: Any, b: Any) -> Any:
    """Whole numbers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _slice(call: OperatorCall, arrays: list[Any]) -> Any:
    result = arrays[0]
    for start, end, axis, step in zip(
        *[call.attributes[key] for key in ("starts", "ends", "axes", "steps")], strict=True
    ):
        result = result.take(np.arange(start, end, step), axis)
    return result


def _fill_value(call: OperatorCall, arrays: list[Any]) -> Any:
    value = call.attributes.get("value")
    return 0 if value is None else (stored_numbers(value, 1, value.raw_data) or ())[0]


def _range(call: OperatorCall, arrays: list[Any]) -> Any:
    return np.arange(*[array.item() for array in arrays])


def _elementwise(function: Callable[..., Any]) -> _Fold:
    return lambda call, arrays: function(*arrays)


def _reduction(function: Callable[..., Any]) -> _Fold:
    return lambda call, arrays: function(arrays[0], axis=call.attributes["axes"])


_FOLDS: Mapping[str, _Fold] = {
    **dict.fromkeys(
        ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"), lambda call, arrays: arrays[0]
    ),
    "Abs": _elementwise(np.abs),
    "Add": _elementwise(np.add),
    "And": _elementwise(np.logical_and),
    "Ceil": _elementwise(np.ceil),
    "Clip": lambda call, arrays: np.clip(arrays[0], call.attributes["min"], call.attributes["max"]),
    "Concat": lambda call, arrays: np.concatenate([array for array in arrays if array.size], call.attributes["axis"]),
    "ConstantOfShape": _fill_value,
    "Div": _elementwise(_divide),
    "Equal": _elementwise(np.equal),
    "Floor": _elementwise(np.floor),
    "Gather": lambda call, arrays: arrays[0].take(arrays[1], call.attributes["axis"]),
    "Greater": _elementwise(np.greater),
    "GreaterOrEqual": _elementwise(np.greater_equal),
    "Less": _elementwise(np.less),
    "LessOrEqual": _elementwise(np.less_equal),
    "Max": lambda call, arrays: reduce(np.maximum, arrays),
    "Min": lambda call, arrays: reduce(np.minimum, arrays),
    "Mod": lambda call, arrays: (np.fmod if call.attributes.get("fmod") else np.mod)(*arrays),
    "Mul": _elementwise(np.multiply),
    "Neg": _elementwise(np.negative),
    "Not": _elementwise(np.logical_not),
    "Or": _elementwise(np.logical_or),
    "Pow": _elementwise(np.float_power),
    "Range": _range,
    "Reciprocal": _elementwise(np.reciprocal),
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Round": _elementwise(np.rint),
    "Slice": _slice,
    "Sqrt": _elementwise(np.sqrt),
    "Sub": _elementwise(np.subtract),
    "Transpose": lambda call, arrays: arrays[0].transpose(call.attributes["perm"]),
    "Where": _elementwise(np.where),
}
