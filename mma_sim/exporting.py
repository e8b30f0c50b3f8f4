"""From whatever names a PyTorch network (a built-in, a function, a checkpoint, a module) to an ONNX file."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import is_zipfile

from mma_sim.errors import InputError, require_extra
from mma_sim.files import PathLike, atomic_output, check_output
from mma_sim.models import load_module, module_shapes, shapes_or_size

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

# Marks a file that holds no trained weights. It is the graph's hash, so any later change to the file voids it.
_UNTRAINED_KEY = "mmasim_untrained_sha256"
_CHECKPOINT_SUFFIXES = (".pt", ".pth")


def export(
    model: "PathLike | nn.Module",
    path: PathLike | None = None,
    input_shape: str | Sequence[int] | None = None,
    *,
    size: str | Sequence[int] | None = None,
    options: Mapping[str, object] | None = None,
    weights: bool = True,
    function: str | None = None,
) -> Path:
    """Write a built-in design, `file.py:function`, `timm:NAME`, a checkpoint or a module as ONNX, and return the path.

    `path` defaults to NAME.onnx, which is never written over a file that might hold trained weights. `options` go to
    the design or the function. `function` is the `file.py:function` of a checkpoint of your own network.
    """
    shapes, given_size = shapes_or_size(None if input_shape is None else {"": input_shape}, size)
    require_extra("torch", "Exporting to ONNX")
    from onnx.helper import set_model_props

    from mma_sim.designs.export import onnx_model, seeded

    with seeded():
        source = load_module(model, options or {}, function, weights=weights)
    output = Path(f"{source.trained.path.stem if source.trained else source.name}.onnx" if path is None else path)
    check_output(output, source.files)
    if output.suffix.lower() in _CHECKPOINT_SUFFIXES or is_zipfile(output):  # PyTorch saves zip archives
        raise InputError(f"cannot write {output}: that is a checkpoint's name; choose one that ends in .onnx")
    exported = onnx_model(
        source.trained.module if source.trained else source.module,
        module_shapes(shapes, given_size or source.size)[""],
        weights=weights,
    )
    mark = {_UNTRAINED_KEY: _graph_hash(exported)} if source.is_untrained or not weights else {}
    set_model_props(exported, {**(source.trained.metadata if source.trained else {}), **mark})
    if path is None and output.exists() and not _can_be_made_again(output, exported):
        raise InputError(
            f"{output} exists and may hold trained weights; give another name with -o, or replace it with -o {output}"
        )
    with atomic_output(output, source.files) as scratch:
        scratch.write_bytes(exported.SerializeToString())
    return output


def is_untrained(model: "ModelProto") -> bool:
    """Whether it is an untouched export with no trained weights."""
    marks = {entry.key: entry.value for entry in model.metadata_props}
    return _UNTRAINED_KEY in marks and marks[_UNTRAINED_KEY] == _graph_hash(model)


def _graph_hash(model: "ModelProto") -> str:
    return sha256(model.graph.SerializeToString(deterministic=True)).hexdigest()


def _can_be_made_again(path: Path, exported: "ModelProto") -> bool:
    """Whether the file is what `exported` would write, or an untouched export with no trained weights."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        existing = onnx.load(path, load_external_data=False)
    except (OSError, DecodeError):
        return False
    return existing == exported or is_untrained(existing)
