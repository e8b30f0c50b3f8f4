"""An ONNX model that takes the edits found in its Graph. Whatever no edit touches stays as it was."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mma_sim.analysis.edits.edit import Array, Edit
from mma_sim.analysis.optimizer import agreement, dynamic
from mma_sim.analysis.optimizer.node_table import NodeTable
from mma_sim.analysis.optimizer.translation import Translation, missing_operator, translate, value_info
from mma_sim.analysis.optimizer.weights import load_with_weights
from mma_sim.errors import InputError
from mma_sim.files import PathLike, atomic_output
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.graphs.onnx_reader.tracer import opset_versions, standard_domain

_OPEN_END = 2**31 - 1  # exporters write "to the end" as this or more


class OnnxFile:
    def __init__(self, graph: Graph, model: onnx.ModelProto | None = None) -> None:
        """`graph` is the whole of `model`, or else of its first source file."""
        self._graph = graph
        self._model, data_files = load_with_weights(graph.source_files[0]) if model is None else (model, [])
        self._sources = [*graph.source_files, *(data_files or ())]
        self._opset = min(opset_versions(self._model.opset_import).get("", 1), onnx.defs.onnx_opset_version())
        self._table = table = NodeTable(self._model)
        stated_inputs = {info.name for info in self._model.graph.input}
        self._inputs = {tensor.name for tensor in graph.inputs}
        outputs = {info.name for info in self._model.graph.output if not info.type.HasField("sequence_type")}
        if not self._inputs <= stated_inputs or not outputs <= graph.output_names:
            raise InputError("optimize rewrites a whole file, so it takes no start or end")
        read = {name for step in table.behind(table.outputs, ()) for name in step.needs}
        self.has_weights = data_files is not None and stated_inputs & read <= self._inputs | table.initializers.keys()
        self._maps = _maps(graph.nodes) | {tensor.name: tensor for tensor in graph.inputs}
        open_axes = dynamic.dynamic_axes(self._model, graph)
        self._second = dynamic.at_second_size(self._model, graph, open_axes) if open_axes else None
        self._is_dynamic = bool(open_axes)
        self._steady = dynamic.steady_maps(graph, self._second) if open_axes else set()
        self._translations: dict[Edit, Translation] = {}

    def objection(self, edit: Edit) -> str | None:
        """Why `edit` cannot be made here, if it cannot. With weights, the last test is to run it."""
        sources = [self._source_of(node) for node in edit.removed]
        if not all(sources):
            return "it is within a function or subgraph, or is a quantised or fused operator"
        protos = list(filter(None, sources))
        if op := missing_operator(edit, self._opset):
            return f"opset {self._opset} has no suitable {op}; export at a later one"
        behind = self._table.behind([name for proto in protos for name in proto.input], self._maps)
        writers = [self._table.writers.get(tensor.name) for node in edit.removed for tensor in node.feature_inputs]
        if any(step and step.op == "DequantizeLinear" for step in [*behind, *writers]):
            return "it is quantised; optimize the float model, then quantise that"
        inside = {proto.output[0] for proto in protos}
        if any(not self._table.readers(name) <= inside for name in edit.vanishing):
            return "another node reads the shape of a map that it would remove"
        if self._is_dynamic and self._depends_on_size(edit, protos):
            return "it holds at one size only, and the model has dynamic dimensions"
        if any(self._table.has_name(tensor.name) for tensor in _new_tensors(edit)):
            return "the file already uses a name that it needs"
        computes = any(node.op != "Identity" for node in edit.added)
        return self._disagreement(edit) if self.has_weights and computes else None

    def apply(self, edits: Iterable[Edit]) -> None:
        """Make `edits`, to which there must have been no objection."""
        for edit in edits:
            translation = self._translations.get(edit) or translate(edit, self._opset, None)
            self._table.replace([node.outputs[0].name for node in edit.removed], *translation)
            self._maps |= _maps(edit.added)
            if all(name in self._steady for name in edit.needed):
                self._steady.update(_maps(edit.added))
        self._translations.clear()

    def finished(self) -> onnx.ModelProto:
        """The rewritten model. TIDL wants recorded shapes, so new maps have them wherever the old ones do."""
        model = self._table.model()
        if model.graph.value_info and not self._is_dynamic:
            written = (name for node in model.graph.node for name in node.output)
            new_maps = [self._maps[name] for name in written if not self._table.was_in_file(name)]
            model.graph.value_info.extend(value_info(tensor, tensor.shape) for tensor in new_maps)
        return model

    def graph_of(self, model: onnx.ModelProto) -> Graph:
        return graph_from_proto(model, self._graph.name, {tensor.name: tensor.shape for tensor in self._graph.inputs})

    def check(self, rewritten: onnx.ModelProto) -> float:
        """The largest difference from the original's outputs, at a second size too if it has dynamic dimensions."""
        tolerance = _tolerance(agreement.MODEL_TOLERANCE, self._maps.values())
        differences = [0.0]
        for graph in filter(None, (self._graph, self._second)):
            inputs = agreement.seeded_inputs(graph.inputs + self._unread_inputs())
            try:
                expected = agreement.run(self._model, inputs)
            except agreement.RunError as error:
                if graph is self._second:
                    break
                raise InputError(
                    f"onnxruntime cannot run {self._graph.name}, so no rewrite can be checked: {error}"
                ) from None
            try:
                found = agreement.run(rewritten, inputs)
            except agreement.RunError as error:
                raise InputError(f"the rewritten model does not run, so nothing was written: {error}") from None
            for name, values in expected.items():
                differences.append(agreement.difference(values, found[name]))
                if differences[-1] > tolerance:
                    raise InputError(
                        f"the rewritten model's output '{name}' differs from the original's by {differences[-1]:.2g}, "
                        f"where {tolerance:g} is allowed, so nothing was written"
                    )
        return max(differences)

    def write(self, model: onnx.ModelProto, output: PathLike) -> Path:
        with atomic_output(output, self._sources) as scratch:
            scratch.write_bytes(model.SerializeToString())
        return Path(output)

    def _unread_inputs(self) -> tuple[Tensor, ...]:
        """Inputs that nothing reads. The Graph leaves them out, but onnxruntime asks for them."""
        return tuple(
            Tensor(
                info.name,
                tuple(max(side.dim_value, 1) for side in info.type.tensor_type.shape.dim),
                helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type).name,
            )
            for info in self._model.graph.input
            if info.name not in self._inputs and info.name not in self._table.initializers
        )

    def _source_of(self, node: Node) -> onnx.NodeProto | None:
        """The file's node for `node`, if it is the same operator on the same maps."""
        step = self._table.writers.get(node.outputs[0].name)
        if step is None or step.op != node.op or standard_domain(step.proto.domain):
            return None
        return step.proto if all(tensor.name in step.inputs for tensor in node.feature_inputs) else None

    def _depends_on_size(self, edit: Edit, protos: Sequence[onnx.NodeProto]) -> bool:
        settings = [name for proto in protos if proto.op_type != "Reshape" for name in proto.input]
        if any(step.op in ("Shape", "Size") for step in self._table.behind(settings, self._maps)):
            return True
        by_size = edit.fixed_size or any(dynamic.pads_by_size(proto) or self._has_fixed_end(proto) for proto in protos)
        return by_size and not edit.needed <= self._steady

    def _has_fixed_end(self, proto: onnx.NodeProto) -> bool:
        if proto.op_type != "Slice" or not self.has_weights:
            return False
        listed = [attribute.ints for attribute in proto.attribute if attribute.name == "ends"]
        return bool(min(listed[0] if listed else self._constant(proto.input[2])) < _OPEN_END)

    def _disagreement(self, edit: Edit) -> str | None:
        results = [tensor for node in edit.added for tensor in node.outputs if tensor.name in self._table.writers]
        try:
            translation = self._translations[edit] = translate(edit, self._opset, self._values)
            old, old_inputs = self._part(results, {t.name for node in edit.removed for t in node.outputs})
            inputs = old_inputs | {name: self._maps[name] for name in sorted(edit.needed)}
            feeds = agreement.seeded_inputs(inputs.values())
            expected = agreement.run(old, feeds)
            found = agreement.run(self._small_model(*translation, inputs.values(), results), feeds)
        except agreement.RunError as error:
            return f"onnxruntime cannot check it: {error}"
        worst = max(agreement.difference(values, found[name]) for name, values in expected.items())
        is_close = worst <= _tolerance(agreement.REWRITE_TOLERANCE, results)
        return None if is_close else f"when run, its result differs by {worst:.2g} of the largest value"

    def _values(self, node: Node, index: int) -> Array:
        return self._constant(self._table.writers[node.outputs[0].name].inputs[index]).astype(np.float64)

    def _constant(self, name: str) -> Array:
        if name in self._table.initializers:
            return numpy_helper.to_array(self._table.initializers[name])
        model, inputs = self._part([Tensor(name, ())], ())
        return agreement.run(model, agreement.seeded_inputs(inputs.values()))[name]

    def _part(self, results: Sequence[Tensor], inner: Collection[str]) -> tuple[onnx.ModelProto, dict[str, Tensor]]:
        """A model of the nodes behind `results`, back to the first maps that are not `inner`, and those maps."""
        steps = self._table.behind([tensor.name for tensor in results], self._maps, inner)
        read = dict.fromkeys(name for step in steps for name in step.needs)
        inputs = {name: self._maps[name] for name in read if name in self._maps and name not in inner}
        initializers = [self._table.initializers[name] for name in read if name in self._table.initializers]
        return self._small_model([step.proto for step in steps], initializers, inputs.values(), results), inputs

    def _small_model(
        self,
        nodes: Sequence[onnx.NodeProto],
        initializers: Sequence[onnx.TensorProto],
        inputs: Iterable[Tensor],
        results: Iterable[Tensor],
    ) -> onnx.ModelProto:
        outputs = [onnx.ValueInfoProto(name=tensor.name) for tensor in results]
        infos = [value_info(tensor, tensor.shape) for tensor in inputs]
        graph = helper.make_graph(nodes, "part", infos, outputs, initializers)
        return helper.make_model(
            graph, opset_imports=self._model.opset_import, ir_version=max(self._model.ir_version, 4)
        )


def _maps(nodes: Iterable[Node]) -> dict[str, Tensor]:
    return {tensor.name: tensor for node in nodes for tensor in node.feature_inputs + node.outputs}


def _new_tensors(edit: Edit) -> list[Tensor]:
    old = _maps(edit.removed).keys() | edit.needed
    return [tensor for node in edit.added for tensor in node.inputs + node.outputs if tensor.name not in old]


def _tolerance(by_dtype: dict[str, float], tensors: Iterable[Tensor]) -> float:
    return by_dtype["float16" if any(tensor.dtype == "float16" for tensor in tensors) else "float32"]
