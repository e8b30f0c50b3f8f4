"""Tensors kept in files beside the model. A path that leaves the model's folder is never opened."""

from pathlib import Path
from typing import TYPE_CHECKING

from mma_sim.errors import InputError

if TYPE_CHECKING:
    from onnx import GraphProto, TensorProto


def external_file(folder: Path, location: str) -> Path:
    """The file that `location` names, with links followed, if it is inside `folder`."""
    try:
        path = (folder / location).resolve()
        inside = path.is_relative_to(folder.resolve())
        present = inside and path.is_file()
    except (OSError, RuntimeError, TypeError, ValueError):
        raise InputError(f"the external data path {location!r} is not a usable path") from None
    if not inside:
        raise InputError(f"the external data path '{location}' leaves the model's folder")
    if not present:
        raise InputError(f"the external data file '{location}' is missing")
    return path


def external_files(graph: "GraphProto", folder: Path) -> list[Path]:
    """The files in `folder` that hold the graph's initializers."""
    files = []
    for location in dict.fromkeys(
        _entry(tensor, "location") for tensor in graph.initializer[:] if tensor.data_location
    ):
        try:
            files.append(external_file(folder, location))
        except InputError:
            continue  # scoring does not need it
    return files


def external_bytes(tensor: "TensorProto", folder: Path, size_bytes: int) -> bytes:
    path = external_file(folder, _entry(tensor, "location"))
    try:
        with path.open("rb") as file:
            file.seek(int(_entry(tensor, "offset") or 0))
            return file.read(size_bytes)
    except (OSError, OverflowError, ValueError):
        raise InputError(f"the external data file '{path.name}' cannot be read at the offset given") from None


def _entry(tensor: "TensorProto", key: str) -> str:
    for entry in tensor.external_data[:]:
        if entry.key == key:
            return entry.value
    return ""
