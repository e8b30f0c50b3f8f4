"""Preparing an ONNX model for TIDL: fixing its shapes, and folding the constants that an estimate assumes folded."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from mma_sim.deploying.sources import SourceModel, lacks_weights
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.names import UniqueNames
from mma_sim.transforms.onnx.editing import FIRST_IR_WITH_FREE_INITIALIZERS, parsed
from mma_sim.transforms.onnx.weights import has_stripped_weights

_QUANTISATION_OPS = ("QuantizeLinear", "DequantizeLinear")  # TIDL reads a QDQ model's scales from them
_MAX_FOLDED_ELEMENTS = 2**28


def with_fixed_inputs(source: SourceModel, part: Graph) -> ir.Model:
    """The source's own nodes at the shapes to deploy. Its outputs are the tensors that enter and leave `part`."""
    if has_stripped_weights(source.model):
        raise lacks_weights(source.graph.name)
    model = parsed(source.model)
    model.ir_version = max(model.ir_version, FIRST_IR_WITH_FREE_INITIALIZERS)
    for step in (
        passes.TopologicalSortPass(),
        passes.RemoveInitializersFromInputsPass(),
        passes.RemoveUnusedNodesPass(),
    ):
        step(model)
    _name_nodes(model.graph)
    graph, shapes = model.graph, {tensor.name: tensor.shape for tensor in source.graph.inputs}
    for value in [value for value in graph.inputs if value.name not in shapes]:
        if value.uses():
            raise lacks_weights(source.graph.name)
        graph.inputs.remove(value)
    for value in graph.inputs:
        value.shape = ir.Shape(shapes[str(value.name)])
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None  # what the file records may be stale, or for another size
    if part is not source.graph:
        edges = [tensor for tensor in part.inputs + part.outputs if tensor.name not in shapes]
        set_outputs(model, [tensor.name for tensor in edges])
    return model


def freeze(model: ir.Model) -> None:
    """Inline functions, and work out all that depends on shapes and constants alone."""
    passes.InlinePass()(model)
    _name_nodes(model.graph)
    try:
        fold_constants(
            model,
            onnx_shape_inference=True,
            output_size_limit=_MAX_FOLDED_ELEMENTS,
            should_fold=lambda node: node.op_type not in _QUANTISATION_OPS,
        )
    except RuntimeError as error:
        raise InputError(f"the model's constants cannot be worked out: {error}") from None
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    for step in (passes.RemoveUnusedNodesPass(), passes.RemoveUnusedFunctionsPass(), passes.RemoveUnusedOpsetsPass()):
        step(model)
    _name_nodes(model.graph)


def with_shapes(model: ir.Model) -> onnx.ModelProto:
    """With every tensor's shape recorded, which TIDL needs."""
    return ir.to_proto(passes.ShapeInferencePass(check_type=False, strict_mode=False)(model).model)


def cut_to(model: ir.Model, part: Graph) -> None:
    """The model must be frozen, or `part` might still read the shape of a tensor outside it."""
    inputs = values_by_name(model, [tensor.name for tensor in part.inputs])
    for tensor in part.inputs:
        inputs[tensor.name].shape = ir.Shape(tensor.shape)
        inputs[tensor.name].dtype = ir.DataType.from_numpy(np.dtype(tensor.dtype))
    model.graph = ir.convenience.extract(model.graph, list(inputs), [tensor.name for tensor in part.outputs])


def set_outputs(model: ir.Model, names: Sequence[str]) -> None:
    values = values_by_name(model, names)
    model.graph.outputs.clear()
    model.graph.outputs.extend(values.values())


def values_by_name(model: ir.Model, names: Sequence[str]) -> dict[str, ir.Value]:
    values = ir.convenience.create_value_mapping(model.graph, include_subgraphs=False)
    for name in names:
        if name not in values:
            raise InputError(f"'{name}' is within a function or subgraph, or is not a tensor of the file")
    return {name: values[name] for name in names}


def _name_nodes(graph: ir.Graph) -> None:
    """Name the nodes as the reader does, so that a name means the same node in an estimate and in TIDL's deny list."""
    names = UniqueNames("#", 2)
    for node in graph:
        node.name = names.take(node.name or node.outputs[0].name or node.op_type)
