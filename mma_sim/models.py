"""From whatever names a network (a file, a built-in, a function, a module) to its Graph and its Estimate."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeGuard, Unpack, cast

from mma_sim import stored
from mma_sim.compiler.deployment import Deployment, DeploymentKeywords, TargetLike, as_deployment
from mma_sim.compiler.shared_names import deployment_for_each
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.designs import DEFAULT_SIZE, DESIGN_NAMES, build_design, matching_shipped_graph
from mma_sim.designs.timm_models import build_timm_model, timm_model_for_shapes, timm_name, timm_size
from mma_sim.errors import InputError, refuse_settings, require_extra, unknown_name
from mma_sim.files import PathLike
from mma_sim.graphs.graph import Graph, Shape
from mma_sim.parsing import InputShape, Size, as_names, given_keywords, parse_size, shapes_by_name

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch import nn

    from mma_sim.training.checkpoints import TrainedModel

Model: TypeAlias = "PathLike | Graph | ModelProto | nn.Module"

_FUNCTION_IN_FILE = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE)
_CHECKPOINT_SUFFIXES = (".pt", ".pth")


@dataclass(frozen=True)
class NamedModule:
    """A PyTorch module, with what its name tells of it."""

    name: str
    module: "nn.Module"
    size: Size | None = None  # of its usual input
    files: tuple[Path, ...] = ()  # that it was read from
    is_untrained: bool = False  # its weights are known to be random
    trained: "TrainedModel | None" = None  # the checkpoint that it is the network of

    def graph(self, shapes: Mapping[str, Shape], size: Size | None) -> Graph:
        return replace(_capture(self.module, self.name, shapes, size or self.size), source_files=self.files)


@dataclass(frozen=True)
class ModelOptions:
    """How to read a model. Every command and API function takes these, under these names."""

    input_shape: Mapping[str, Shape] = field(default_factory=dict)  # by input name; "" stands for the first input
    size: Size | None = None  # of the input image, in place of its whole shape
    options: Mapping[str, object] = field(default_factory=dict)  # for a design, or for file.py:function
    start: tuple[str, ...] = ()  # with `end`, the nodes or tensors that bound the part to keep
    end: tuple[str, ...] = ()
    function: str | None = None  # the file.py:function that builds a checkpoint's network, if it is the user's own

    def __post_init__(self) -> None:
        if shapes_by_name(self.input_shape) and self.size is not None:
            raise InputError("give a size or an input shape, not both")
        if not isinstance(self.options, Mapping):
            raise InputError(f"options must give a value for each option's name, not {self.options!r}")
        if self.function is not None:
            stored.text(self.function, "function")
        checked = {
            "input_shape": shapes_by_name(self.input_shape),
            "size": None if self.size is None else parse_size(self.size),
            "start": as_names(self.start, "start"),
            "end": as_names(self.end, "end"),
        }
        for key, value in checked.items():
            object.__setattr__(self, key, value)

    @property
    def keywords(self) -> dict[str, Any]:
        """The settings that are given, as keywords for an API function."""
        return {name: value for name, value in vars(self).items() if value}

    def overridden_by(self, other: "ModelOptions") -> "ModelOptions":
        """These settings, with each that `other` gives in their place. Design options are replaced one by one."""
        changes: dict[str, Any] = other.keywords | {"options": {**self.options, **other.options}}
        if other.input_shape or other.size:
            changes |= {"input_shape": other.input_shape, "size": other.size}
        return replace(self, **changes)

    def refuse_all_but(self, honoured: Iterable[str], reason: str) -> None:
        """For a function that can honour only the settings in `honoured`."""
        refuse_settings((name for name in self.keywords if name not in honoured), reason)

    def refuse_part(self, reason: str) -> None:
        """For a function that takes only a whole model."""
        refuse_settings((name for name in ("start", "end") if name in self.keywords), reason)

    def for_each(self, models: Sequence["Estimate | Model"]) -> list["ModelOptions"]:
        """Design options go to the models that are built by name, and `function` to checkpoints, if there are any."""
        is_built = [isinstance(model, str | os.PathLike) and names_module(model) for model in models]
        is_checkpoint = [isinstance(model, str | os.PathLike) and names_checkpoint(model) for model in models]
        return [
            replace(
                self,
                options=self.options if built or not any(is_built) else {},
                function=self.function if checkpoint or not any(is_checkpoint) else None,
            )
            for built, checkpoint in zip(is_built, is_checkpoint, strict=True)
        ]

    def load(self, model: "Estimate | Model") -> Graph:
        model = model.graph if isinstance(model, Estimate) else model
        return self.cut(_read(model, self.input_shape, self.size, self.options, self.function))

    def cut(self, graph: Graph) -> Graph:
        """The part of `graph` from `start` to `end`."""
        if not (self.start or self.end):
            return graph
        from mma_sim.graphs.cutting import cut_graph

        return cut_graph(graph, self.start, self.end)

    def capture(self, module: "nn.Module") -> Graph:
        """The whole graph of a module that the caller has built."""
        return load_module(module, self.options, self.function).graph(self.input_shape, self.size)

    def load_module(self, model: "PathLike | nn.Module", *, weights: bool = True) -> tuple[NamedModule, Graph]:
        """A PyTorch module and its whole graph. Random weights are the same every time."""
        require_extra("torch", f"Changing {model}")
        from mma_sim.designs.export import seeded

        with seeded():
            source = load_module(model, self.options, self.function, weights=weights)
        return source, source.graph(self.input_shape, self.size)


class ModelKeywords(TypedDict, total=False):
    """ModelOptions' fields after `input_shape`, as keywords of an API function. None counts as not given."""

    size: str | Sequence[int] | None
    options: Mapping[str, object] | None
    start: Iterable[str] | None
    end: Iterable[str] | None
    function: str | None


# The fields of ModelOptions as keys of a stored file. There is no `function`, since reading a file runs no code.
MODEL_OPTION_READERS: Mapping[str, stored.Reader] = {
    "input_shape": stored.anything,
    "size": stored.image_size,
    "options": stored.table,
    "start": stored.names,
    "end": stored.names,
}


class OtherSettings(ModelKeywords, DeploymentKeywords, total=False):
    """The keywords of an API function that takes `input_shape` and `target` by position."""


class Settings(OtherSettings, total=False):
    """The keywords of an API function that reads a model and names a chip."""

    input_shape: InputShape | None
    target: "TargetLike | None"


def as_model_options(input_shape: InputShape | None = None, **keywords: Unpack[ModelKeywords]) -> ModelOptions:
    """The ModelOptions that an API function's arguments describe."""
    return ModelOptions(**given_keywords({"input_shape": input_shape, **keywords}, ModelOptions.__annotations__))


def split_settings(**settings: Unpack[Settings]) -> tuple[ModelOptions, Deployment]:
    """The two values that an API function's keywords describe."""
    given = given_keywords(settings, Settings.__annotations__)
    reading = {name: given.pop(name) for name in ModelOptions.__annotations__ if name in given}
    return ModelOptions(**reading), as_deployment(**given)


def estimate(
    model: "Estimate | Model",
    input_shape: InputShape | None = None,
    target: "TargetLike | None" = None,
    **settings: Unpack[OtherSettings],
) -> Estimate:
    """Predict how `model` runs on `target`: a SoC's name, a target file, a Target or a Deployment (default: TDA4VM).

    The keywords are those of `load_graph` and the fields of `Deployment`. Every function that reads a model takes them.
    """
    return as_estimate(model, input_shape=input_shape, target=target, **settings)


def as_estimate(model: "Estimate | Model", **settings: Unpack[Settings]) -> Estimate:
    """The estimate of `model`. An Estimate keeps each of its own settings that `settings` does not replace."""
    return as_estimates([model], **settings)[0]


def as_estimates(models: Sequence["Estimate | Model"], **settings: Unpack[Settings]) -> list[Estimate]:
    """The same for several models. A setting that only some of them can take goes to those."""
    model_options, given = split_settings(**settings)
    if not given_keywords(settings, Settings.__annotations__):
        return [each if isinstance(each, Estimate) else estimate_graph(load_graph(each), given) for each in models]
    graphs = list(map(ModelOptions.load, model_options.for_each(models), models))
    return list(map(estimate_graph, graphs, deployments_of(models, graphs, **settings)))


def deployments_of(
    models: Sequence["Estimate | Model"], graphs: Sequence[Graph], **settings: Unpack[Settings]
) -> list[Deployment]:
    """How each of `models`, read as `graphs`, is to run. A layer or node needs to be in only one of them."""
    _, given = split_settings(**settings)
    is_whole = settings.get("deployment") is not None or isinstance(settings.get("target"), Deployment)
    deployments = []
    for model, deployment in zip(models, deployment_for_each(graphs, given), strict=True):
        if isinstance(model, Estimate) and not is_whole:
            replaced = [each.name for each in fields(Deployment) if settings.get(each.name) is not None]
            deployment = replace(model.deployment, **{name: getattr(deployment, name) for name in replaced})
        deployments.append(deployment)
    return deployments


def load_graph(model: Model, input_shape: InputShape | None = None, **keywords: Unpack[ModelKeywords]) -> Graph:
    """Read an ONNX file or model, a built-in design, `file.py:function`, `timm:NAME`, a checkpoint or an `nn.Module`.

    `input_shape` is one shape, or shapes by input name; `size` is an image's (width, height). `options` go to a
    design or to the function. `start` and `end` name the nodes or tensors that bound the part to keep.
    `function` is the `file.py:function` of a checkpoint of your own network.
    """
    return as_model_options(input_shape, **keywords).load(model)


def design_name(model: object) -> str | None:
    """The built-in that `model` names, if any. Only bare text can: a path is always a file."""
    name = re.sub(r"[-_]", "", model.lower()) if isinstance(model, str) else None
    return name if name in DESIGN_NAMES else None


def names_module(model: object) -> bool:
    """Whether `model` is a PyTorch module or names one, and so is no ONNX model or Graph."""
    if not isinstance(model, str | os.PathLike):
        return _is_module(model)
    is_function = _FUNCTION_IN_FILE.fullmatch(os.fspath(model))
    return bool(design_name(model) or timm_name(model) is not None or is_function or _holds_checkpoint(Path(model)))


def load_module(
    model: "PathLike | nn.Module", options: Mapping[str, object], function: str | None = None, *, weights: bool = True
) -> NamedModule:
    """A built-in, `file.py:function`, `timm:NAME`, a checkpoint or a module. Only `weights` lets timm download."""
    if isinstance(model, str | os.PathLike) and names_checkpoint(model):
        return _load_checkpoint(Path(model), options, function)
    refuse_function(function)
    if not isinstance(model, str | os.PathLike):
        refuse_options(options)
        return NamedModule(type(model).__name__, as_module(model))
    if name := design_name(model):
        return NamedModule(name, build_design(name, options), DEFAULT_SIZE, is_untrained=True)
    if (name := timm_name(model)) is not None:
        module, is_trained = build_timm_model(name, options, pretrained=weights)
        return NamedModule(name, module, timm_size(module), is_untrained=not is_trained)
    file, _, name = os.fspath(model).rpartition(":")
    return NamedModule(name, build_module(os.fspath(model), options), files=(Path(file),))


def names_checkpoint(model: PathLike) -> bool:
    """Whether a MODEL argument is meant as a checkpoint's file or a run's folder."""
    return not design_name(model) and (Path(model).suffix.lower() in _CHECKPOINT_SUFFIXES or Path(model).is_dir())


def checkpoint_name(path: Path) -> str:
    """Its folder's name where the file's is one that `train` or `adapt` gives to every result."""
    path = Path(os.path.abspath(path))  # noqa: PTH100, as resolve() would follow a link to another name
    if path.name in ("best.pt", "last.pt", "model.pt"):
        return path.parent.name or path.stem
    return path.name if path.is_dir() else path.stem


def refuse_function(function: str | None) -> None:
    if function:
        raise InputError("--model applies only to a checkpoint")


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


def module_shapes(shapes: Mapping[str, Shape], size: Size | None) -> Mapping[str, Shape]:
    """The shapes to run a module on: those given, or else one colour image of `size`."""
    if shapes:
        return shapes
    if size is None:
        raise InputError("a PyTorch module has no input shape of its own; give --input-shape 1x3x480x640 or --size")
    return {"": (1, 3, size.height, size.width)}


def as_module(model: object) -> "nn.Module":
    """`model`, if it is one."""
    if not _is_module(model):
        raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")
    return model


def is_onnx_model(model: object) -> TypeGuard["ModelProto"]:
    """It can be one only where onnx is loaded already, so this never pays for the import."""
    return "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto)


def refuse_options(options: Mapping[str, object]) -> None:
    if options:
        raise InputError("design options apply only to a built-in design or to file.py:function")


def _is_module(model: object) -> TypeGuard["nn.Module"]:
    """It can be one only where torch is loaded already, so this never pays for the import."""
    return (torch := sys.modules.get("torch")) is not None and isinstance(model, torch.nn.Module)


def _holds_checkpoint(path: Path) -> bool:
    """Whether `train` or `adapt` wrote it. For any other PyTorch file, the ONNX reader says what to do."""
    if os.path.isdir(path):  # noqa: PTH112, as Path's raises an error for a name that is too long
        return any(os.path.lexists(path / name) for name in ("best.pt", "model.pt"))
    if path.suffix.lower() not in _CHECKPOINT_SUFFIXES:
        return False
    try:
        with path.open("rb") as file:
            return b"mmasim checkpoint" in file.read(1024)
    except (OSError, ValueError):
        return False


def _load_checkpoint(path: Path, options: Mapping[str, object], function: str | None) -> NamedModule:
    if fixed := sorted(options.keys() - {"head"}):
        raise InputError(f"a checkpoint keeps the '{fixed[0]}' it was trained with; only head and size can change")
    require_extra("train", "Reading a checkpoint")
    from mma_sim.designs.options import DesignOptions
    from mma_sim.training.checkpoints import load_trained

    trained = load_trained(path, DesignOptions.from_mapping(options).head, function)
    files = (trained.path, Path(function.rpartition(":")[0])) if function else (trained.path,)
    module = trained.module.network if trained.module.head == "scores" else trained.module
    return NamedModule(checkpoint_name(trained.path), module, trained.size, files, trained=trained)


def _read(
    model: Model, shapes: Mapping[str, Shape], size: Size | None, options: Mapping[str, object], function: str | None
) -> Graph:
    if (name := timm_name(model)) is not None and not function:
        module = timm_model_for_shapes(name, options)
        return _capture(module, name, shapes, size or timm_size(module))
    if names_module(model) and (function or not design_name(model)):
        return load_module(cast("PathLike | nn.Module", model), options, function, weights=False).graph(shapes, size)
    refuse_function(function)
    if isinstance(model, Graph):
        if shapes or size or options:
            raise InputError("a Graph or an Estimate has fixed shapes and options; give them with the model itself")
        return model
    if name := design_name(model):
        shapes = module_shapes(shapes, size or DEFAULT_SIZE)
        if graph := matching_shipped_graph(name, options, shapes):
            return graph
        return _capture(build_design(name, options), name, shapes, None)
    refuse_options(options)
    if isinstance(model, str | os.PathLike):
        return _read_file(Path(model), shapes, size)
    if is_onnx_model(model):
        from mma_sim.graphs.onnx_reader import graph_from_proto

        return graph_from_proto(model, model.graph.name or "model", shapes, size)
    raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")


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
