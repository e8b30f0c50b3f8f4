"""An ONNX model to which the edits found in its Graph can be applied. Whatever no edit touches stays as it was."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.transforms.edits.edit import Array, Edit, in_order
from mma_sim.transforms.onnx import agreement, dynamic, editing
from mma_sim.transforms.onnx.parts import part_computing, part_model
from mma_sim.transforms.onnx.translation import Translation, missing_operator, translate
from mma_sim.transforms.onnx.weights import external_tensors, has_stripped_weights, load_with_weights

_OPEN_END = 2**31 - 1  # exporters write "to the end" as this or more
_ONE_SIZE_ONLY = "it holds at one size only, and the model has dynamic dimensions"


class EditableModel:
    def __init__(self, graph: Graph, source: onnx.ModelProto | None = None) -> None:
        """`graph` must have been read from the whole of `source` or, without that, of its own first source file."""
        self.whole_file = None  # the file, if it holds the model with all its weights
        if source is None:
            source, data_files = load_with_weights(graph.source_files[0])
            self.whole_file = graph.source_files[0] if data_files == [] else None
        else:
            data_files = None if external_tensors(source) else []
        self.source, self.source_files = source, [*graph.source_files, *(data_files or ())]
        self._is_edited = False
        self._graph, self._model = graph, editing.parsed(source)
        self._opset = min(editing.standard_opset(self._model), onnx.defs.onnx_opset_version())
        self._values = _values_by_name(self._model.graph)
        self._tensors = dynamic.feature_maps(graph)
        self._require_whole_model()
        self.has_weights = not (data_files is None or has_stripped_weights(source) or self._takes_weights_as_inputs())
        self._sizes = dynamic.OtherSizes(source, graph)
        self._translations: dict[Edit, Translation] = {}

    def placement_obstacle(self, edit: Edit) -> str | None:
        """Why the file's nodes cannot be replaced as `edit` asks, if they cannot."""
        nodes = [source for node in edit.removed if (source := self._source_of(node)) is not None]
        if len(nodes) < len(edit.removed) or not edit.needed <= self._values.keys():
            return "it is within a function or subgraph, or is a quantised or fused operator"
        if op := missing_operator(edit, self._opset):
            return f"opset {self._opset} has no suitable {op}; export at a later one"
        inputs = [value for node in nodes for value in editing.operands(node)]
        helpers = editing.upstream(inputs, self._tensors)  # they work out the nodes' weights and settings
        writers = [value.producer() for value in inputs]
        if any(node is not None and node.op_type == "DequantizeLinear" for node in [*helpers, *writers]):
            return "it is quantised; change the float model, then quantise that"
        if _read_elsewhere([self._values[name] for name in edit.vanishing], nodes, helpers):
            return "another node reads the shape of a tensor that it would remove"
        return None

    def prepare(self, edit: Edit) -> str | None:
        """Translate an inexact edit for `apply`. Returns the reason if it cannot be applied."""
        if reason := self.placement_obstacle(edit):
            return reason
        try:
            translation = self._translations[edit] = translate(edit, self._opset, self.weight_of)
        except agreement.RunError as error:
            return f"its weights cannot be read: {error}"
        for value in translation.initializers:
            while value.name in self._values:
                value.name = f"{value.name}_new"
        return None

    def obstacle(self, edit: Edit) -> str | None:
        """Why the exact `edit` cannot be applied, or None. If the model has weights, the edit is run to check it."""
        if reason := self.placement_obstacle(edit):
            return reason
        nodes = [source for node in edit.removed if (source := self._source_of(node)) is not None]
        if self._sizes.is_dynamic and self._depends_on_size(edit, nodes):
            return _ONE_SIZE_ONLY
        try:
            if edit.obstacle and self.has_weights and (reason := edit.obstacle(self.weight_of)):
                return reason
            translation = translate(edit, self._opset, self.weight_of if self.has_weights else None)
            new_names = {value.name for value in translation.outputs + translation.initializers} - _written(
                edit.removed
            )
            if not new_names.isdisjoint(self._values):
                return "the file already uses a name that it needs"
            self._translations[edit] = translation
            computes = any(node.op != "Identity" for node in edit.added)
            return self._disagreement(edit, translation) if self.has_weights and computes else None
        except agreement.RunError as error:
            return f"onnxruntime cannot check it: {error}"

    def apply(self, edits: Sequence[Edit]) -> None:
        """Apply `edits`, each of which must have passed `obstacle` or `prepare`."""
        replaced = [value for edit in edits for value in self._insert(edit, self._translations[edit])]
        self._translations.clear()
        if not edits:
            return
        self._is_edited = True
        editing.remove_unused(replaced)
        self._values = _values_by_name(self._model.graph)
        if self._sizes.is_dynamic and self.has_weights:
            self._sizes = dynamic.OtherSizes(self.finished(), self._graph)

    def finished(self) -> onnx.ModelProto:
        """The rewritten model. If no edit was made, it is `source` itself."""
        if not self._is_edited:
            return self.source
        graph = self._model.graph
        graph.extend(list(in_order(list(graph), _input_names, _output_names)))  # the order that was estimated
        return editing.serialized(self._model, self.source)

    def graph_of(self, model: onnx.ModelProto) -> Graph:
        return graph_from_proto(model, self._graph.name, {tensor.name: tensor.shape for tensor in self._graph.inputs})

    def _require_whole_model(self) -> None:
        inputs = {info.name for info in self.source.graph.input}
        outputs = {info.name for info in self.source.graph.output if not info.type.HasField("sequence_type")}
        if any(tensor.name not in inputs for tensor in self._graph.inputs) or not outputs <= self._graph.output_names:
            raise InputError("only a whole file can be rewritten, so give no start or end")

    def _takes_weights_as_inputs(self) -> bool:
        graph = self._model.graph
        others = {value for value in graph.inputs if value.name not in self._tensors and not value.is_initializer()}
        live_nodes = editing.upstream(graph.outputs) if others else ()
        return any(value in others for node in live_nodes for value in editing.operands(node))

    def _insert(self, edit: Edit, translation: Translation) -> list[ir.Value]:
        """Put the new nodes into the graph, and return the tensors that they replace."""
        graph, tensors = self._model.graph, {tensor.name: tensor for node in edit.added for tensor in node.outputs}
        for name, placeholder in translation.inputs.items():
            ir.convenience.replace_all_uses_with(placeholder, self._values[name])
        for value in translation.initializers:
            graph.initializers.add(value)
            if self._model.ir_version < editing.FIRST_IR_WITH_FREE_INITIALIZERS and value.const_value is not None:
                value.dtype, value.shape = value.const_value.dtype, ir.Shape(value.const_value.shape.numpy())
                graph.inputs.append(value)
        new = {value.name: value for value in translation.outputs if value.name and value.name in tensors}
        replaced = {name: self._values[name] for name in new if name in self._values}
        # TIDL wants recorded shapes, so the new tensors have them wherever the old ones do.
        for name in new if self.source.graph.value_info and not self._sizes.is_dynamic else ():
            new[name].dtype, new[name].shape = (
                ir.DataType.from_numpy(np.dtype(tensors[name].dtype)),
                ir.Shape(tensors[name].shape),
            )
        graph.insert_before(next(filter(None, map(self._source_of, edit.removed))), translation.nodes)
        editing.take_over(list(replaced.values()), [new[name] for name in replaced])
        self._values |= new
        self._tensors |= tensors
        if edit.needed <= self._sizes.steady:
            self._sizes.steady.update(tensors)
        return list(replaced.values())

    def _source_of(self, node: Node) -> ir.Node | None:
        """The file's node for `node`, if it is the same operator on the same tensors."""
        value = self._values.get(node.outputs[0].name)
        source = None if value is None else value.producer()
        if source is None or (source.domain, source.op_type) != ("", node.op):
            return None
        names = {value.name for value in source.inputs if value is not None}
        return source if all(tensor.name in names for tensor in node.feature_inputs) else None

    def _depends_on_size(self, edit: Edit, nodes: Sequence[ir.Node]) -> bool:
        settings = [value for node in nodes if node.op_type != "Reshape" for value in editing.operands(node)]
        if any(node.op_type in ("Shape", "Size") for node in editing.upstream(settings, self._tensors)):
            return True
        # A pool that takes another's place is not removed, but its padding too was compared at one size only.
        reused = [self._values.get(node.inputs[0].name) for node in edit.added if node.op == "Identity"]
        windows = [*nodes, *(pool for value in reused for pool in dynamic.pools_behind(value))]
        by_size = edit.fixed_size or any(map(dynamic.pads_by_size, windows)) or any(map(self._has_fixed_end, nodes))
        return by_size and not edit.needed <= self._sizes.steady

    def _has_fixed_end(self, node: ir.Node) -> bool:
        if node.op_type != "Slice" or not self.has_weights:
            return False
        ends = node.attributes["ends"].value if "ends" in node.attributes else self._array(node.inputs[2])
        return bool(min(ends) < _OPEN_END)

    def _disagreement(self, edit: Edit, translation: Translation) -> str | None:
        """Run the old nodes and the new ones alone, at every size at which the whole model will be run."""
        results = [tensor for node in edit.added for tensor in node.outputs if tensor.name in self._values]
        names = [tensor.name for tensor in results]
        old = part_computing([self._values[name] for name in names], self._tensors, _written(edit.removed), self._model)
        needed = [self._tensors[name] for name in translation.inputs]
        new = part_model(translation.nodes, needed, names, self._model)
        inputs = sorted({info.name for info in old.graph.input} | edit.needed)
        sizes = {tuple(tensors[name] for name in inputs): None for tensors in self._tensors_at_each_size(inputs)}
        session, allowed = agreement.RuntimeSession(new), agreement.tolerance(agreement.REWRITE_TOLERANCE, results)
        for index, (feeds, expected) in enumerate(agreement.reference_runs(old, list(sizes))):
            try:
                found = session.run(feeds)
            except agreement.RunError:
                if index == 0:
                    raise
                return _ONE_SIZE_ONLY
            if (worst := max(agreement.difference(expected[name], found[name]) for name in names)) > allowed:
                return _ONE_SIZE_ONLY if index else f"when run, its result differs by {worst:.2g} of the largest value"
        return None

    def _tensors_at_each_size(self, names: Sequence[str]) -> list[dict[str, Tensor]]:
        return [
            tensors
            for tensors in (self._tensors, *self._sizes.tensors_to_run)
            if all(name in tensors for name in names)
        ]

    def weight_of(self, node: Node, index: int) -> Array:
        if (source := self._source_of(node)) is None:
            raise agreement.RunError(f"'{node.name}' is within a function or subgraph")
        array = self._array(source.inputs[index])
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    def _array(self, value: ir.Value | None) -> Array:
        """A constant's contents. If nodes compute it, they are run."""
        assert value is not None
        if (array := editing.stored_array(value)) is not None:
            return array
        part = part_computing([value], self._tensors, (), self._model)
        inputs = agreement.seeded_inputs(self._tensors[info.name] for info in part.graph.input)
        return agreement.run(part, inputs)[str(value.name)]


def _values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    return {value.name: value for value in values if value.name}


def _input_names(node: ir.Node) -> list[str]:
    return [value.name for value in editing.operands(node) if value.name]


def _output_names(node: ir.Node) -> list[str]:
    return [value.name for value in node.outputs if value.name]


def _written(nodes: Iterable[Node]) -> set[str]:
    return {tensor.name for node in nodes for tensor in node.outputs}


def _read_elsewhere(values: Iterable[ir.Value], removed: Sequence[ir.Node], helpers: Sequence[ir.Node]) -> bool:
    """Whether a node that stays would read one of `values`, directly or through the shape arithmetic in `helpers`."""
    seen, may_go = set(removed), set(helpers)
    pending = list(values)
    while pending:
        value = pending.pop()
        readers = {use.node for use in value.uses()} - seen
        if value.is_graph_output() or not readers <= may_go:
            return True
        seen |= readers
        pending += (result for reader in readers for result in reader.outputs)
    return False
