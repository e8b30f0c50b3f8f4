"""ONNX's protobuf messages as plain Python values."""

import struct
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from operator import attrgetter
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from google.protobuf.message import DecodeError

from mma_sim.errors import InputError

if TYPE_CHECKING:
    from onnx import AttributeProto, NodeProto, TensorProto, ValueInfoProto

NodeSource: TypeAlias = "NodeProto | bytes"  # parsed, a node takes ten times the memory of its bytes
Numbers = tuple[Any, ...]  # a tensor's values, flattened
DeclaredShape = tuple[int | str, ...]  # a dynamic dimension is its symbol, or "?" if it has none

# By TensorProto.DataType, as numpy and ml_dtypes name them.
DTYPES = dict(
    enumerate(
        "float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64 complex128 "  # noqa: SIM905
        "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu "
        "uint2 int2 float6_e2m3fn float6_e3m2fn".split(),
        start=1,
    )
)
DTYPE_CODES = {name: code for code, name in DTYPES.items()}

# The struct code of each type that shapes and bounds are written in, and the field that holds it if raw_data does not.
_STORAGE = {
    "float16": ("e", "int32_data"),
    "float32": ("f", "float_data"),
    "float64": ("d", "double_data"),
    "bool": ("?", "int32_data"),
    "int8": ("b", "int32_data"),
    "int16": ("h", "int32_data"),
    "int32": ("i", "int32_data"),
    "int64": ("q", "int64_data"),
    "uint8": ("B", "int32_data"),
    "uint16": ("H", "int32_data"),
    "uint32": ("I", "uint64_data"),
    "uint64": ("Q", "uint64_data"),
}

_FLOAT, _INT, _STRING, _TENSOR, _GRAPH, _FLOATS, _INTS, _STRINGS, _SPARSE_TENSOR = 1, 2, 3, 4, 5, 6, 7, 8, 11
_ATTRIBUTE_READERS: Mapping[int, Callable[[Any], Any]] = {
    _FLOAT: attrgetter("f"),
    _INT: attrgetter("i"),
    _STRING: lambda attribute: attribute.s.decode(errors="replace"),
    _TENSOR: attrgetter("t"),
    _GRAPH: attrgetter("g"),
    _FLOATS: lambda attribute: tuple(attribute.floats[:]),
    _STRINGS: lambda attribute: tuple(text.decode(errors="replace") for text in attribute.strings),
    _SPARSE_TENSOR: attrgetter("sparse_tensor"),
}
# The attributes that shapes and costs are worked out from, by the one type they have in every standard operator.
_ATTRIBUTE_TYPES = {
    name: kind
    for kind, names in {
        _INT: "axis batch_dims blocksize ceil_mode end group hidden_size k keepdims num_outputs start to transA transB "
        "num_scan_inputs output_dtype value_int",
        _INTS: "axes dilations ends kernel_shape output_padding output_shape pads perm split starts strides "
        "scan_input_axes scan_output_axes value_ints",
        _FLOAT: "alpha beta epsilon max min value_float",
        _FLOATS: "activation_params scales value_floats",
        _STRING: "activation auto_pad coordinate_transformation_mode direction equation mode nearest_mode",
        _GRAPH: "body else_branch then_branch",
    }.items()
    for name in names.split()
}


@cache
def onnx_messages() -> ModuleType:
    """ONNX's message classes, from their own module: `import onnx` takes longer than all the rest of an estimate.

    protobuf keeps one class for each message, so `import onnx`, before or after, has these same ones.
    """
    package = find_spec("onnx")
    spec = package and PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if not spec or not spec.loader:
        raise ModuleNotFoundError("No module named 'onnx'")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def parsed_node(node: NodeSource) -> "NodeProto":
    if not isinstance(node, bytes):
        return node
    try:
        return onnx_messages().NodeProto.FromString(node)
    except (DecodeError, UnicodeDecodeError):
        raise InputError("a node cannot be decoded, so the file is damaged or is not an ONNX model") from None


def dtype_name(code: int) -> str:
    if code not in DTYPES:
        raise InputError(f"{code} is not an element type that ONNX defines")
    return DTYPES[code]


def bound_attributes(node: "NodeProto", arguments: Mapping[str, "AttributeProto"]) -> list["AttributeProto"]:
    """The attributes of a node in a function, where some refer to the caller's `arguments`."""
    attributes = []
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            attributes.append(attribute)
        elif attribute.ref_attr_name in arguments:
            attributes.append(copy(arguments[attribute.ref_attr_name]))
            attributes[-1].name = str(attribute.name)
    return attributes


def attribute_values(attributes: Iterable["AttributeProto"], checked: bool) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for attribute in attributes:
        name, kind = attribute.name, attribute.type
        if not name or not isinstance(name, str):  # protobuf gives bytes for what is not UTF-8
            raise InputError("one of its attributes has no readable name")
        if checked and _ATTRIBUTE_TYPES.get(name, kind) != kind:
            raise InputError(f"its attribute '{name}' has the wrong type")
        if kind == _INTS:  # most are
            values[name] = tuple(attribute.ints[:])
        elif reader := _ATTRIBUTE_READERS.get(kind):
            values[name] = reader(attribute)
    return values


def declared_shape(info: "ValueInfoProto") -> DeclaredShape | None:
    """The shape that the file states for a tensor, if it states one. Some exporters write a dynamic dimension as -1."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value != -1 else str(dim.dim_param or "?")
        for dim in info.type.tensor_type.shape.dim
    )


def byte_count(dtype: str, count: int) -> int:
    return struct.calcsize(f"<{count}{_STORAGE[dtype][0]}") if dtype in _STORAGE else 0


def stored_numbers(tensor: "TensorProto", count: int, raw: bytes) -> Numbers | None:
    """The `count` values of `tensor`, from `raw` or its typed field, or None if it does not hold them."""
    dtype = DTYPES[tensor.data_type]
    if dtype not in _STORAGE:
        return None if count else ()
    code, field = _STORAGE[dtype]
    if len(raw) == byte_count(dtype, count):
        return struct.unpack(f"<{count}{code}", raw)
    listed = getattr(tensor, field)
    if len(listed) != count:
        return None
    if dtype == "float16":  # listed as bit patterns
        return struct.unpack(f"<{count}e", struct.pack(f"<{count}H", *[bits & 0xFFFF for bits in listed]))
    return tuple(listed)
