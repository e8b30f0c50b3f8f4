"""From whatever names a PyTorch network (a built-in, a function, a checkpoint, a module) to an ONNX file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import is_zipfile

from mma_sim.designs import DEFAULT_SIZE
from mma_sim.errors import InputError, require_extra
from mma_sim.files import PathLike, atomic_output, check_output
from mma_sim.models import as_module, build_module, design_name, module_shapes, refuse_options, shapes_or_size
from mma_sim.parsing import Size

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

# Marks a file that holds no trained weights. It is the graph's hash, so any later change to the file voids it.
_UNTRAINED_KEY = "mmasim_untrained_sha256"
_CHECKPOINT_SUFFIXES = (".pt", ".pth")


@dataclass(frozen=True)
class _Source:
    name: str
    module: "nn.Module"
    size: Size | None = None
    files: tuple[Path, ...] = ()
    metadata: Mapping[str, str] = field(default_factory=dict)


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
    """Write a built-in design, `file.py:function`, a checkpoint or an `nn.Module` as ONNX, and return the file's path.

    `path` defaults to NAME.onnx, which is never written over a file that might hold trained weights. `options` go to
    the design or the function. `function` is the `file.py:function` of a checkpoint of your own network.
    """
    shapes, given_size = shapes_or_size(None if input_shape is None else {"": input_shape}, size)
    require_extra("torch", "Exporting to ONNX")
    from onnx.helper import set_model_props

    from mma_sim.designs.export import onnx_model, seeded

    with seeded():
        source = _load(model, options or {}, function)
    output = Path(f"{source.name}.onnx" if path is None else path)
    check_output(output, source.files)
    if output.suffix.lower() in _CHECKPOINT_SUFFIXES or is_zipfile(output):  # PyTorch saves zip archives
        raise InputError(f"cannot write {output}: that is a checkpoint's name; choose one that ends in .onnx")
    exported = onnx_model(source.module, module_shapes(shapes, given_size or source.size)[""], weights=weights)
    mark = {_UNTRAINED_KEY: _graph_hash(exported)} if design_name(model) or not weights else {}
    set_model_props(exported, {**source.metadata, **mark})
    if path is None and output.exists() and not _can_be_made_again(output, exported):
        raise InputError(
            f"{output} exists and may hold trained weights; give another name with -o, or replace it with -o {output}"
        )
    with atomic_output(output, source.files) as scratch:
        scratch.write_bytes(exported.SerializeToString())
    return output


def _load(model: "PathLike | nn.Module", options: Mapping[str, object], function: str | None) -> _Source:
    if name := design_name(model):
        source = _Source(name, build_module(name, options), DEFAULT_SIZE)
    elif not isinstance(model, str | os.PathLike):
        refuse_options(options)
        source = _Source(type(model).__name__, as_module(model))
    elif Path(model).suffix.lower() in _CHECKPOINT_SUFFIXES or Path(model).is_dir():
        return _load_checkpoint(Path(model), options, function)
    else:
        file, _, name = os.fspath(model).rpartition(":")
        source = _Source(name, build_module(os.fspath(model), options), files=(Path(file),))
    if function:
        raise InputError("--model applies only to a checkpoint")
    return source


def _load_checkpoint(path: Path, options: Mapping[str, object], function: str | None) -> _Source:
    if fixed := sorted(options.keys() - {"head"}):
        raise InputError(f"a checkpoint keeps the '{fixed[0]}' it was trained with; only head and size can change")
    require_extra("train", "Reading a checkpoint")
    from mma_sim.designs.options import DesignOptions
    from mma_sim.training.checkpoints import load_trained

    trained = load_trained(path, DesignOptions.from_mapping(options).head, function)
    files = (trained.path, Path(function.rpartition(":")[0])) if function else (trained.path,)
    return _Source(trained.path.stem, trained.module, trained.size, files, trained.metadata)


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
    marks = {entry.key: entry.value for entry in existing.metadata_props}
    return existing == exported or marks.get(_UNTRAINED_KEY) == _graph_hash(existing)
