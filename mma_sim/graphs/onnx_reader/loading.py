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
from mma_sim.graphs.onnx_reader.protos import onnx_messages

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
# By wire type. The other two start with a varint: type 0 is that number, and type 2 is that many bytes.
_FIXED_BYTES = {0: 0, 1: 8, 2: 0, 5: 4}
_NODE_KEY = 1 << 3 | 2  # in a graph: field 1, of wire type 2
_HEADER_BYTES = 20  # the most that a key and a length take
_WINDOW_BYTES = 4096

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


def load_structure(path: Path, nodes: list[bytes] | None = None) -> "ModelProto":
    """The model in `path`, with the values of its large tensors left out.

    If `nodes` is given, the nodes of any but a tiny main graph are left out too, and are added to it unparsed.
    """
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is {'a folder' if path.is_dir() else 'a device or pipe'}, not an ONNX file")
        with path.open("rb", buffering=_WINDOW_BYTES) as file:
            if model := _parse(file, path, nodes):
                return model
            file.seek(0)
            raise InputError(f"{path} {_what_it_is(path, file.read(32))}")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _parse(file: BinaryIO, path: Path, nodes: list[bytes] | None) -> "ModelProto | None":
    size_bytes = path.stat().st_size
    if size_bytes > MAX_FILE_BYTES:
        if path.suffix.lower() in _OTHER_FORMATS:
            return None
        raise InputError(f"{path} is larger than the limit of 2 GB for an ONNX file; save its weights as external data")
    try:
        content = _FieldCopier(file, path, nodes).without_weights("model", 0, size_bytes, 0)
        model = onnx_messages().ModelProto.FromString(content)
    except (DecodeError, IndexError, UnicodeDecodeError):
        return None
    return model if model.HasField("graph") else None


def _what_it_is(path: Path, start: bytes) -> str:
    if not start:
        return "is empty"
    if other_format := _OTHER_FORMATS.get(path.suffix.lower()):
        return f"is not an ONNX model. By its name it is {other_format}"
    known = (text for signature, text in _SIGNATURES.items() if start.startswith(signature))
    return next(known, "is not an ONNX model, or is truncated or damaged")


class _FieldCopier:
    """Copies protobuf fields from a file, looks inside only the large ones, and steps over large values."""

    def __init__(self, file: BinaryIO, path: Path, nodes: list[bytes] | None) -> None:
        self.file, self.path, self.nodes = file, path, nodes
        self.window, self.window_start = b"", 0
        self.fields_left, self.bytes_left = MAX_FIELDS, MAX_STRUCTURE_BYTES

    def without_weights(self, message: str, start: int, end: int, depth: int) -> bytes:
        """The `message` that lies from `start` to `end` in the file, less its weights."""
        if depth > 3 * MAX_NESTING + 6:  # a subgraph is three messages down: node, attribute, graph
            raise InputError(f"{self.path} nests subgraphs deeper than the limit of {MAX_NESTING}")
        inner_messages, kept, position = _FIELDS[message], [], start
        nodes = self.nodes if message == "graph" and depth == 1 else None
        while position < end:
            key, content_start, after = self._field_at(position)
            if after > end:
                raise DecodeError
            inner = inner_messages.get(key >> 3) if after - content_start > MAX_STORED_BYTES else None
            set_aside = nodes if key == _NODE_KEY else None
            if inner or set_aside is not None:
                if start < position:
                    kept.append(self._copy(start, position))
                start = after
            if inner and inner != _VALUES:
                content = self.without_weights(inner, content_start, after, depth + 1)
                if set_aside is None:
                    kept += _encoded_varint(key), _encoded_varint(len(content)), content
                else:
                    set_aside.append(content)
            elif set_aside is not None:
                set_aside.append(self._copy(content_start, after))
            position = after
        kept.append(self._copy(start, end))
        return b"".join(kept)

    def _field_at(self, position: int) -> tuple[int, int, int]:
        """A field's key, where its content starts, and where it ends."""
        self.fields_left -= 1
        if self.fields_left < 0:
            raise InputError(f"{self.path} has more than the limit of {MAX_FIELDS:,} nodes and tensors")
        window, offset = self.window, position - self.window_start
        if offset > len(window) - _HEADER_BYTES:
            self.file.seek(position)
            self.window = window = self.file.read(_WINDOW_BYTES)
            self.window_start, offset = position, 0
        key, content = window[offset], offset + 1
        if key > 0x7F:
            key, content = _varint(window, offset)
        if key < 8 or key & 7 not in _FIXED_BYTES:
            raise DecodeError
        if not (number := _FIXED_BYTES[key & 7]):
            number, content = _varint(window, content)
        content += self.window_start
        return key, content, content + number if key & 7 else content

    def _copy(self, start: int, end: int) -> bytes:
        self.bytes_left -= end - start
        if self.bytes_left < 0:
            raise InputError(f"{self.path} has more than the limit of {MAX_STRUCTURE_BYTES >> 20} MB besides weights")
        offset = start - self.window_start
        if start == end or (offset >= 0 and end - self.window_start <= len(self.window)):
            return self.window[offset : offset + end - start]
        self.file.seek(start)
        return self.file.read(end - start)


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    """The number at `offset`, and the offset after it."""
    number = shift = 0
    while (byte := data[offset]) > 0x7F:
        number |= (byte & 0x7F) << shift
        offset, shift = offset + 1, shift + 7
        if shift > 63:
            raise DecodeError
    return number | byte << shift, offset + 1


def _encoded_varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
