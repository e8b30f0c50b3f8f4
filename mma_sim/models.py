"""From whatever names a network (a file, a built-in, a function, a module) to its Graph and its Estimate."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.designs import DEFAULT_SIZE, DESIGN_NAMES, build_design, matching_shipped_graph
from mma_sim.errors import InputError, require_extra, unknown_name
from mma_sim.files import PathLike
from mma_sim.graphs.graph import Graph, Shape
from mma_sim.parsing import InputShape, Size, parse_size, shapes_by_name
from mma_sim.targets import DEFAULT_TARGET, Target, load_target

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

Model: TypeAlias = "PathLike | Graph | ModelProto | nn.Module"

_FUNCTION_IN_FILE = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)


def estimate(
    model: Model,
    input_shape: InputShape | None = None,
    target: PathLike | Target = DEFAULT_TARGET,
    *,
    size: str | Sequence[int] | None = None,
    options: Mapping[str, object] | None = None,
    start: Iterable[str] = (),
    end: Iterable[str] = (),
    bits: int = 8,
    layers_16bit: Iterable[str] = (),
    weights_16bit: Iterable[str] = (),
    arm_times_us: Mapping[str, float] | None = None,
    tidl: str = NEWEST_RELEASE,
    timing: str = "board",
    deny: Iterable[str] = (),
    arm_threads: int | None = None,
    detection_layer: bool | None = None,
) -> Estimate:
    """Predict how `model` runs on `target`. See `load_graph` and `Deployment` for the other arguments."""
    deployment = Deployment(
        load_target(target),
        bits,
        _names(layers_16bit),
        _names(weights_16bit),
        arm_times_us or {},
        tidl,
        timing,
        _names(deny),
        arm_threads,
        detection_layer,
    )
    return estimate_graph(load_graph(model, input_shape, size=size, options=options, start=start, end=end), deployment)


def as_estimate(model: "Estimate | Model") -> Estimate:
    """An Estimate as it is, or a model's estimate at the default settings."""
    return model if isinstance(model, Estimate) else estimate(model)


def load_graph(
    model: Model,
    input_shape: InputShape | None = None,
    *,
    size: str | Sequence[int] | None = None,
    options: Mapping[str, object] | None = None,
    start: Iterable[str] = (),
    end: Iterable[str] = (),
) -> Graph:
    """Read an ONNX file or model, a built-in design, `file.py:function` or an `nn.Module`.

    `input_shape` is one shape, or shapes by input name; `size` is an image's (width, height). `options` go to a
    design or to the function. `start` and `end` name the nodes or tensors that bound the part to keep.
    """
    graph = _read(model, *shapes_or_size(input_shape, size), options or {})
    start, end = _names(start), _names(end)
    if start or end:
        from mma_sim.graphs.cutting import cut_graph

        graph = cut_graph(graph, start, end)
    return graph


def design_name(model: object) -> str | None:
    """The built-in that `model` names, if any. Only bare text can: a path is always a file."""
    name = re.sub(r"[-_]", "", model.lower()) if isinstance(model, str) else None
    return name if name in DESIGN_NAMES else None


def build_module(model: str, options: Mapping[str, object]) -> "nn.Module":
    """The `nn.Module` of a built-in design or of `file.py:function`."""
    if name := design_name(model):
        return build_design(name, options)
    if not (match := _FUNCTION_IN_FILE.fullmatch(model)):
        _refuse_bare_script(Path(model))
        raise InputError(f"{unknown_name('design', model, DESIGN_NAMES)} (or give file.py:function)")
    require_extra("torch", "Running file.py:function")
    from mma_sim.graphs.capture.user_code import module_from_function

    return module_from_function(Path(match[1]), match[2], options)


def shapes_or_size(
    input_shape: InputShape | None, size: str | Sequence[int] | None
) -> tuple[Mapping[str, Shape], Size | None]:
    if input_shape is not None and size is not None:
        raise InputError("give a size or an input shape, not both")
    return shapes_by_name(input_shape), None if size is None else parse_size(size)


def module_shapes(shapes: Mapping[str, Shape], size: Size | None) -> Mapping[str, Shape]:
    """The shapes to run a module on: those given, or else one colour image of `size`."""
    if shapes:
        return shapes
    if size is None:
        raise InputError("a PyTorch module has no input shape of its own; give --input-shape 1x3x480x640 or --size")
    return {"": (1, 3, size.height, size.width)}


def as_module(model: object) -> "nn.Module":
    """`model`, if it is one. It can be only where torch is loaded already."""
    if "torch" not in sys.modules or not isinstance(model, sys.modules["torch"].nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")
    return model


def refuse_options(options: Mapping[str, object]) -> None:
    if options:
        raise InputError("design options apply only to a built-in design or to file.py:function")


def _read(model: Model, shapes: Mapping[str, Shape], size: Size | None, options: Mapping[str, object]) -> Graph:
    if isinstance(model, Graph):
        if shapes or size or options:
            raise InputError("a Graph's shapes and options are fixed; give them to load_graph with the model")
        return model
    if name := design_name(model):
        shapes = module_shapes(shapes, size or DEFAULT_SIZE)
        if shapes == module_shapes({}, DEFAULT_SIZE) and (graph := matching_shipped_graph(name, options)):
            return graph
        return _capture(build_design(name, options), name, shapes, None)
    if isinstance(model, str | os.PathLike) and (match := _FUNCTION_IN_FILE.fullmatch(os.fspath(model))):
        graph = _capture(build_module(match[0], options), match[2], shapes, size)
        return replace(graph, source_files=(Path(match[1]),))
    refuse_options(options)
    if isinstance(model, str | os.PathLike):
        return _read_file(Path(model), shapes, size)
    if "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
        from mma_sim.graphs.onnx_reader import graph_from_proto

        return graph_from_proto(model, model.graph.name or "model", shapes, size)
    return _capture(as_module(model), type(model).__name__, shapes, size)


def _read_file(path: Path, shapes: Mapping[str, Shape], size: Size | None) -> Graph:
    _refuse_bare_script(path)
    if str(path) == path.stem and not os.path.lexists(path):
        raise InputError(f"there is no file '{path}', and it is an {unknown_name('design', str(path), DESIGN_NAMES)}")
    from mma_sim.graphs.onnx_reader import read_onnx

    return read_onnx(path, shapes, size)


def _refuse_bare_script(path: Path) -> None:
    if path.suffix.lower() == ".py":
        raise InputError(f"name the function that returns the module, as in {path}:build")


def _capture(module: "nn.Module", name: str, shapes: Mapping[str, Shape], size: Size | None) -> Graph:
    from mma_sim.graphs.capture import capture_module

    return capture_module(module, module_shapes(shapes, size), name)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
