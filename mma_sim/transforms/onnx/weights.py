"""An ONNX file with its weights, wherever it keeps them."""

import os
from collections.abc import Iterator
from math import prod
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader.external_data import external_bytes, external_file
from mma_sim.graphs.onnx_reader.limits import MAX_FILE_BYTES

_HOLDS_TENSORS = (onnx.GraphProto, onnx.NodeProto, onnx.AttributeProto, onnx.FunctionProto, onnx.SparseTensorProto)
_VALUE_FIELDS = ("float_data", "double_data", "int32_data", "int64_data", "uint64_data", "string_data")
MAX_MODEL_BYTES = MAX_FILE_BYTES - 2**27  # the result is one file, and the rewrites may add weights


def load_with_weights(path: Path) -> tuple[onnx.ModelProto, list[Path] | None]:
    """The model with its external data read in, and the files that held it; None for those if one is missing."""
    try:
        model = onnx.load_from_string(path.read_bytes())
    except (OSError, DecodeError):
        raise InputError(f"{path} cannot be read, or is damaged") from None
    external = external_tensors(model)
    entries = [{entry.key: entry.value for entry in tensor.external_data} for tensor in external]
    locations = {entry.get("location", "") for entry in entries}
    if any(_is_missing(path.parent, location) for location in locations):
        return model, None
    files = [external_file(path.parent, location) for location in sorted(locations)]
    sizes = [_size_bytes(tensor, entry) for tensor, entry in zip(external, entries, strict=True)]
    if path.stat().st_size + sum(sizes) > MAX_MODEL_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_MODEL_BYTES // 2**20:,} MB, with weights, for optimize")
    for tensor, size_bytes in zip(external, sizes, strict=True):
        tensor.raw_data = external_bytes(tensor, path.parent, size_bytes)
        if len(tensor.raw_data) != size_bytes:
            raise InputError(f"the external data of {path} is truncated: it ends before '{tensor.name}' does")
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model, files


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in _tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def has_stripped_weights(model: onnx.ModelProto) -> bool:
    """Whether a tensor has a shape and no values: they were dropped to make the file small, or lie in another."""
    return any(
        prod(tensor.dims) and not tensor.HasField("raw_data") and not any(getattr(tensor, key) for key in _VALUE_FIELDS)
        for tensor in _tensors(model)
    )


def _is_missing(folder: Path, location: str) -> bool:
    """Only a plain name within the folder is looked for. `external_file` judges any other."""
    parts = Path(location)
    return not parts.is_absolute() and ".." not in parts.parts and not os.path.lexists(folder / location)


def _size_bytes(tensor: onnx.TensorProto, entry: dict[str, str]) -> int:
    if entry.get("length", "").isdecimal():
        return int(entry["length"])
    return prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _tensors(message: Message) -> Iterator[onnx.TensorProto]:
    for field, value in message.ListFields():
        if field.message_type:
            for item in (value,) if isinstance(value, Message) else value:
                if isinstance(item, onnx.TensorProto):
                    yield item
                elif isinstance(item, _HOLDS_TENSORS):
                    yield from _tensors(item)
