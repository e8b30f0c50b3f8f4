"""An ONNX file's structure, read without the bytes of its weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from google.protobuf.message import DecodeError

from mma_sim.errors import InputError
from mma_sim.graphs.onnx_reader.limits import (
    MAX_FIELDS,
    MAX_FILE_BYTES,
    MAX_NESTING,
    MAX_STORED_BYTES,
    MAX_STRUCTURE_BYTES,
)
from mma_sim.graphs.onnx_reader.protos import model_class

if TYPE_CHECKING:
    from onnx import ModelProto

_VALUES = "values"
# The fields of onnx.proto that lead to a tensor's values, by message and field number.
_FIELDS: Mapping[str, Mapping[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse tensor"},
    "sparse tensor": {1: "tensor", 2: "tensor"},
    "tensor": dict.fromkeys((4, 5, 6, 7, 9, 10, 11), _VALUES),
}
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type

_FROM_CHECKPOINT = (
    "a PyTorch checkpoint; load it into its module and call torch.onnx.export(module, (example,), 'model.onnx'), "
    "or give file.py:function that builds the module"
)
_FROM_KERAS = "a Keras model; convert it with model.export('model.onnx', format='onnx')"
_OTHER_FORMATS = {
    **dict.fromkeys((".pth", ".pt", ".ckpt", ".safetensors"), _FROM_CHECKPOINT),
    **dict.fromkeys((".h5", ".keras"), _FROM_KERAS),
    ".pt2": "a torch.export archive; convert it with torch.onnx.export(torch.export.load(FILE), f='model.onnx')",
    ".tflite": "a TensorFlow Lite model; convert it with python -m tf2onnx.convert --tflite FILE --output model.onnx",
    ".pb": "a TensorFlow graph; convert it with python -m tf2onnx.convert --graphdef FILE (or --saved-model FOLDER) "
    "--output model.onnx",
}
_SIGNATURES = {
    b"version https://git-lfs": "is a Git LFS pointer, not the ONNX model itself; fetch it with git lfs pull",
    b"PK\x03\x04": f"is not an ONNX model but a zip archive. Unpack it, unless it is {_FROM_CHECKPOINT}",
}


def load_structure(path: Path) -> "ModelProto":
    """The model in `path`, with the values of its large tensors left out."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is {'a folder' if path.is_dir() else 'a device or pipe'}, not an ONNX file")
        with path.open("rb") as file:
            if model := _parse(file, path):
                return model
            file.seek(0)
            raise InputError(f"{path} {_what_it_is(path, file.read(32))}")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _parse(file: BinaryIO, path: Path) -> "ModelProto | None":
    size_bytes = path.stat().st_size
    if size_bytes > MAX_FILE_BYTES:
        if path.suffix.lower() in _OTHER_FORMATS:
            return None
        raise InputError(f"{path} is larger than the limit of 2 GB for an ONNX file; save its weights as external data")
    try:
        model = model_class().FromString(_Walker(file, path).without_weights("model", size_bytes, 0))
    except (DecodeError, UnicodeDecodeError):
        return None
    return model if model.HasField("graph") else None


def _what_it_is(path: Path, start: bytes) -> str:
    if not start:
        return "is empty"
    if other_format := _OTHER_FORMATS.get(path.suffix.lower()):
        return f"is not an ONNX model. By its name it is {other_format}"
    known = (text for signature, text in _SIGNATURES.items() if start.startswith(signature))
    return next(known, "is not an ONNX model, or is truncated or damaged")


class _Walker:
    """Copies protobuf fields from a file, looks inside only the large ones, and seeks past large values."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self.file, self.path = file, path
        self.fields_left, self.bytes_left = MAX_FIELDS, MAX_STRUCTURE_BYTES

    def without_weights(self, message: str, length: int, depth: int) -> bytes:
        """The `length` bytes of `message` that start at the file's position, less its weights."""
        if depth > 3 * MAX_NESTING + 6:  # a subgraph is three messages down: node, attribute, graph
            raise InputError(f"{self.path} nests subgraphs deeper than the limit of {MAX_NESTING}")
        file, inner_messages, kept = self.file, _FIELDS[message], []
        while length > 0:
            key, key_bytes = self._varint()
            if key & 7 in (_VARINT, _LENGTH_DELIMITED):
                number, number_bytes = self._varint()
                size = number if key & 7 else 0
            else:
                number_bytes, size = b"", _FIXED_BYTES.get(key & 7, length)
            length -= len(key_bytes) + len(number_bytes) + size
            if length < 0 or key < 8:
                raise DecodeError
            inner = inner_messages.get(key >> 3) if size > MAX_STORED_BYTES else None
            self.fields_left -= 1
            self.bytes_left -= 0 if inner else size
            if self.fields_left < 0 or self.bytes_left < 0:
                raise InputError(
                    f"{self.path} is past the limit of {MAX_FIELDS:,} nodes and tensors, "
                    f"or of {MAX_STRUCTURE_BYTES // 2**20} MB besides its weights"
                )
            if inner is None:
                kept.append(key_bytes + number_bytes + file.read(size))
            elif inner == _VALUES:
                file.seek(size, 1)
            else:
                content = self.without_weights(inner, size, depth + 1)
                kept += key_bytes, _encoded_varint(len(content)), content
        return b"".join(kept)

    def _varint(self) -> tuple[int, bytes]:
        """The next number, and the bytes that spell it."""
        spelled, number = b"", 0
        for shift in (0, 7, 14, 21, 28, 35, 42, 49, 56, 63):
            if not (byte := self.file.read(1)):
                break
            spelled += byte
            number |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return number, spelled
        raise DecodeError


def _encoded_varint(number: int) -> bytes:
    spelled = bytearray()
    while number > 0x7F:
        spelled.append(number & 0x7F | 0x80)
        number >>= 7
    spelled.append(number)
    return bytes(spelled)
