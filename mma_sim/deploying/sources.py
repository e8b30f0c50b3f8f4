"""From whatever names a network to an ONNX model with its weights."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeAlias

import onnx

from mma_sim.compiler.deployment import Deployment
from mma_sim.designs.module_names import exported_names
from mma_sim.errors import InputError
from mma_sim.exporting import export, is_untrained
from mma_sim.files import PathLike
from mma_sim.graphs.graph import Graph
from mma_sim.models import ModelOptions, checkpoint_name, design_name, load_graph, names_checkpoint, names_module
from mma_sim.transforms.onnx.weights import load_with_weights

if TYPE_CHECKING:
    from torch import nn

Deployable: TypeAlias = "PathLike | onnx.ModelProto | nn.Module"

_CHECKPOINT_MODULE = "network"  # a checkpoint's network is exported as this submodule of its head


@dataclass(frozen=True)
class SourceModel:
    model: onnx.ModelProto
    graph: Graph  # the whole of it, at the shapes to deploy
    is_untrained: bool = False
    root_module: str = ""  # what the export put before the names of the user's own modules
    capture: Callable[[], Graph] | None = None  # reads the module that was exported, as an estimate does

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.model.metadata_props}

    def with_exported_names(self, deployment: Deployment) -> Deployment:
        """`deployment` names a module's layers as an estimate of it does. The result names them as the export does."""
        layers, weights, deny = deployment.layers_16bit, deployment.weights_16bit, deployment.deny
        if self.capture and (layers or weights or deny):
            with suppress(InputError):  # a module that only the exporter can read has only the export's names
                captured = self.capture()
                layers, weights, deny = (exported_names(each, captured, self.graph) for each in (layers, weights, deny))
        return replace(deployment, layers_16bit=self._rooted(layers), weights_16bit=self._rooted(weights), deny=deny)

    def _rooted(self, names: Sequence[str]) -> tuple[str, ...]:
        """`names`, with those of the user's modules as the export has them."""
        if not self.root_module:
            return tuple(names)
        paths = {f"{node.module_path}." for node in self.graph.nodes}
        rooted = {name: f"{self.root_module}.{name}" for name in names}
        return tuple(rooted[name] if any(p.startswith(f"{rooted[name]}.") for p in paths) else name for name in names)


def load_source(model: Deployable, model_options: ModelOptions) -> SourceModel:
    if not _is_onnx(model):
        return _exported(model, model_options)
    graph = model_options.load(model)
    if isinstance(model, onnx.ModelProto):
        return SourceModel(model, graph)
    proto, data_files = load_with_weights(graph.source_files[0])
    if data_files is None:
        raise lacks_weights(graph.name)
    return SourceModel(proto, graph)


def lacks_weights(name: str) -> InputError:
    return InputError(
        f"{name} lacks its weights, so it can be estimated but not compiled; export it with them, "
        "and keep any file of external data beside it"
    )


def _is_onnx(model: Deployable) -> bool:
    if not isinstance(model, str | os.PathLike):
        return isinstance(model, onnx.ModelProto)
    return not (names_module(model) or _is_checkpoint(model) or ".py:" in Path(model).name.lower())


def _is_checkpoint(model: Deployable) -> bool:
    return isinstance(model, str | os.PathLike) and names_checkpoint(model)


def _exported(model: Deployable, model_options: ModelOptions) -> SourceModel:
    with TemporaryDirectory() as scratch:
        path = Path(scratch) / "model.onnx"
        export(model, path, **model_options.keywords)
        proto = onnx.load(path)
    graph = replace(load_graph(proto), name=_name_of(model))
    capture = partial(model_options.load, model)
    return SourceModel(proto, graph, is_untrained(proto), _CHECKPOINT_MODULE if _is_checkpoint(model) else "", capture)


def _name_of(model: Deployable) -> str:
    if not isinstance(model, str | os.PathLike):
        return type(model).__name__
    if _is_checkpoint(model):
        return checkpoint_name(Path(model))
    return design_name(model) or os.fspath(model).rpartition(":")[2]
