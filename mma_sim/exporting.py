"""From whatever names a PyTorch network (a built-in, a function, a checkpoint, a module) to an ONNX file."""

from hashlib import sha256
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Unpack
from zipfile import is_zipfile

from mma_sim.errors import InputError, require_extra, unknown_name
from mma_sim.files import PathLike, atomic_output, check_output
from mma_sim.models import ModelKeywords, as_model_options, load_module, module_shapes
from mma_sim.parsing import InputShape

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

# Marks a file that holds no trained weights. It is the graph's hash, so any later change to the file voids it.
_UNTRAINED_KEY = "mmasim_untrained_sha256"
_CHECKPOINT_SUFFIXES = (".pt", ".pth")


def export(
    model: "PathLike | nn.Module",
    path: PathLike | None = None,
    input_shape: InputShape | None = None,
    *,
    weights: bool = True,
    **keywords: Unpack[ModelKeywords],
) -> Path:
    """Write a built-in design, `file.py:function`, `timm:NAME`, a checkpoint or a module as ONNX, and return the path.

    `path` defaults to NAME.onnx, which is never written over a file that might hold trained weights. The other keywords
    are those of `load_graph`.
    """
    model_options = as_model_options(input_shape, **keywords)
    model_options.refuse_part("only a whole model can be exported, though deploy can write a part")
    if len(model_options.input_shape) > 1:
        raise InputError("only a module with one input can be exported here; give its ONNX file instead")
    require_extra("torch", "Exporting to ONNX")
    from onnx.helper import set_model_props

    from mma_sim.designs.export import onnx_model, seeded

    with seeded():
        source = load_module(model, model_options.options, model_options.function, weights=weights)
    output = Path(f"{source.trained.path.stem if source.trained else source.name}.onnx" if path is None else path)
    check_output(output, source.files)
    if output.suffix.lower() in _CHECKPOINT_SUFFIXES or is_zipfile(output):  # PyTorch saves zip archives
        raise InputError(f"cannot write {output}: that is a checkpoint's name; choose one that ends in .onnx")
    [(input_name, shape)] = module_shapes(model_options.input_shape, model_options.size or source.size).items()
    _check_input_name(input_name, source.module)
    exported = onnx_model(source.trained.module if source.trained else source.module, shape, weights=weights)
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


def _check_input_name(name: str, module: "nn.Module") -> None:
    """The one input goes by its name in the export, or in forward()."""
    if name not in ("", "image") and name not in (own := list(signature(module.forward).parameters)[:1]):
        raise unknown_name("input", name, ["image", *own])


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
