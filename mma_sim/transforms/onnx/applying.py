"""Applying a plan's matches to an ONNX model with weights."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.transforms.edits.cuts import kept_after_edits
from mma_sim.transforms.edits.edit import Edit, apply_edits
from mma_sim.transforms.edits.matches import ChangeMatch
from mma_sim.transforms.edits.widths import mixes_channels
from mma_sim.transforms.onnx import editing
from mma_sim.transforms.onnx.additions import Labelling, add_uint8_input, add_uint8_labels
from mma_sim.transforms.onnx.editable_model import EditableModel
from mma_sim.transforms.onnx.initial_weights import with_initial_weights
from mma_sim.transforms.onnx.pruning import cutting_edits, is_cut, largest_channels
from mma_sim.transforms.onnx.weights import load_with_weights
from mma_sim.transforms.pixels import ChannelValues, ImageInput, PixelScaling, image_input, normalisation_for

_STATE_THEIR_SIZE = ("Reshape", "Resize", "Expand")


class OnnxEditor:
    """Applies matches to copies of one model, whose inputs it fixes at the shapes of `graph`.

        editor = OnnxEditor(estimate.graph)
        plan = choose_changes(estimate, budget, obstacle=editor.obstacle)
        model = editor.apply(plan.sites)

    `graph` is the whole of `source`, or else of its own file. `mean` and `scale` are for a uint8 input, where the
    model's metadata does not give them: the float input is (pixel - mean) * scale, with pixels from 0 to 255.
    """

    def __init__(
        self,
        graph: Graph,
        source: onnx.ModelProto | None = None,
        *,
        mean: ChannelValues | None = None,
        scale: ChannelValues | None = None,
    ) -> None:
        model, data_files = load_with_weights(graph.source_files[0]) if source is None else (deepcopy(source), [])
        self.source_files = (*graph.source_files, *(data_files or ()))  # never to be written over
        self._graph, self._source = graph, _with_inputs_fixed(model, graph.inputs)
        if data_files is None or not self._file.has_weights:
            raise InputError(f"{graph.name} does not have all its weights, so it cannot be changed")
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        self._normalisation = normalisation_for(image_input(graph), metadata, mean, scale)
        self._node_obstacles: dict[str, str | None] = {}

    def obstacle(self, match: ChangeMatch) -> str | None:
        """Why `match` cannot be applied to the model; None if it can."""
        edit = match.edit
        if edit.resizes:
            try:
                self._resized([edit])
            except InputError as error:
                return str(error)
            return None
        if edit.inputs and self._normalisation is None:
            return "the mean and scale of the input are not known"
        # A match that was found in the resized network can be run only by `apply`, which resizes the model first.
        if match.change.exact and all(self._graph.producers.get(node.outputs[0].name) == node for node in edit.removed):
            return self._file.obstacle(edit)
        return (self._file.placement_obstacle(edit) if edit.removed else None) or self._pruning_obstacle(edit)

    def apply(self, matches: Sequence[ChangeMatch]) -> onnx.ModelProto:
        """A copy of the model with `matches` applied. New weights are derived from the old ones where possible."""
        graph, model = self._resized([match.edit for match in matches if match.edit.resizes])
        inner = [match for match in matches if match.edit.removed or match.edit.widths]
        edits = [match.edit if match.change.exact else with_initial_weights(match.edit) for match in inner]
        file = EditableModel(graph, model)
        widths = {name: width for edit in edits for name, width in edit.widths.items()}
        chosen = largest_channels(graph, widths, file.weight_of)
        for match, edit in zip(inner, edits, strict=True):
            if edit.removed and (reason := file.obstacle(edit) if match.change.exact else file.prepare(edit)):
                raise InputError(f"'{match.change.key}' cannot be made at '{edit.subject}': {reason}")
        file.apply([edit for edit in edits if edit.removed])
        unpruned, pruned = apply_edits(graph, [replace(edit, widths={}) for edit in edits]), apply_edits(graph, edits)
        _make(file, list(cutting_edits(unpruned, pruned, kept_after_edits(unpruned, graph, chosen))) if widths else [])
        model = _with_shapes(file.finished(), pruned)
        if ends := [match.edit for match in matches if match.edit.added and not match.edit.removed]:
            model = self._with_new_ends(model, pruned, ends)
        return model

    @cached_property
    def _file(self) -> EditableModel:
        return EditableModel(self._graph, self._source)

    def _resized(self, edits: Sequence[Edit]) -> tuple[Graph, onnx.ModelProto]:
        if not edits:
            return self._graph, self._source
        graph, file = apply_edits(self._graph, edits), EditableModel(self._graph, self._source)
        _make(file, list(_resizing_edits(self._graph, graph)))
        model = _with_shapes(_with_inputs_fixed(deepcopy(file.finished()), graph.inputs), graph, infer=False)
        try:
            found = graph_from_proto(model, graph.name).producers
        except InputError:
            found = {}
        for node in graph.nodes:
            written = (found[tensor.name].outputs[0] for tensor in node.outputs[:1] if tensor.name in found)
            if not found or any(tensor.shape != node.outputs[0].shape for tensor in written):
                raise InputError("the file holds constants for one size; change the model and export it again")
        return graph, model

    def _pruning_obstacle(self, edit: Edit) -> str | None:
        graph, pending = self._graph, list(edit.widths)
        kept = {name: [0] for name in pending}
        while pending:
            name = pending.pop()
            for node in (graph.producers[name], *graph.consumers.get(name, ())):
                if not mixes_channels(node) and node.outputs[0].name not in kept:
                    kept[node.outputs[0].name] = [0]
                    pending.append(node.outputs[0].name)
                if is_cut(node, kept) and (reason := self._node_obstacle(node)):
                    return reason
        return None

    def _node_obstacle(self, node: Node) -> str | None:
        if node.name not in self._node_obstacles:
            self._node_obstacles[node.name] = self._file.placement_obstacle(Edit("", node.name, (node,), (node,)))
        return self._node_obstacles[node.name]

    def _with_new_ends(self, source: onnx.ModelProto, graph: Graph, edits: Sequence[Edit]) -> onnx.ModelProto:
        model = editing.parsed(source)
        for tensor in graph.inputs:
            if any(tensor.name in edit.inputs for edit in edits):
                add_uint8_input(model, ImageInput(tensor, 1), self._known_normalisation())
        if any(edit.outputs for edit in edits):
            add_uint8_labels(model, Labelling(graph.outputs[0], 1))
        return onnx.shape_inference.infer_shapes(ir.to_proto(model))

    def _known_normalisation(self) -> PixelScaling:
        if self._normalisation is None:
            raise InputError("a uint8 input needs the mean and scale of the float one, which the model does not record")
        return self._normalisation


def _make(file: EditableModel, edits: Sequence[Edit]) -> None:
    for edit in edits:
        if reason := file.prepare(edit):
            raise InputError(f"'{edit.subject}' cannot be changed: {reason}")
    file.apply(edits)


def _resizing_edits(before: Graph, after: Graph) -> Iterator[Edit]:
    """An edit for each node that holds a window or a size that changed. Stored constants keep their shape."""
    for old, new in zip(before.nodes, after.nodes, strict=True):
        states_size = old.op in _STATE_THEIR_SIZE and (old.inputs, old.outputs) != (new.inputs, new.outputs)
        if states_size or any(old.attributes.get(name) != value for name, value in new.attributes.items()):
            yield Edit("resized", old.name, (old,), (new,))


def _with_inputs_fixed(model: onnx.ModelProto, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    """Set the input shapes of `model` in place, and drop its other recorded shapes, which may be for another size."""
    tensors = {tensor.name: tensor for tensor in inputs}
    for info in model.graph.input:
        if info.name in tensors:
            info.type.CopyFrom(_type_of(tensors[info.name]))
    del model.graph.value_info[:]
    return model


def _with_shapes(source: onnx.ModelProto, graph: Graph, *, infer: bool = True) -> onnx.ModelProto:
    """With the outputs of `graph`, and every tensor's shape recorded, which TIDL needs."""
    model = deepcopy(source) if infer else source
    tensors = {tensor.name: tensor for tensor in graph.outputs}
    for info in model.graph.output:
        if info.name in tensors:
            info.type.CopyFrom(_type_of(tensors[info.name]))
    del model.graph.value_info[:]
    return onnx.shape_inference.infer_shapes(model, data_prop=True) if infer else model


def _type_of(tensor: Tensor) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tensor.shape)
