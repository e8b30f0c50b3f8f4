"""One pass over a model's nodes that gives each tensor its shape, and keeps the nodes that work on feature maps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Node, Shape, Tensor
from mma_sim.graphs.onnx_reader.constants import ConstantEvaluator
from mma_sim.graphs.onnx_reader.limits import MAX_RANK
from mma_sim.graphs.onnx_reader.module_paths import module_path
from mma_sim.graphs.onnx_reader.ordering import FileNode, check_node_count
from mma_sim.graphs.onnx_reader.protos import attribute_values, bound_attributes, dtype_name, parsed_node
from mma_sim.graphs.onnx_reader.rules import SHAPE_RULES
from mma_sim.graphs.onnx_reader.scopes import FileNames, NameScope, TensorType
from mma_sim.graphs.onnx_reader.values import (
    OnnxValue,
    OperatorCall,
    UnknownValueError,
    checked_shape,
    listed_value,
    stored_value,
)

if TYPE_CHECKING:
    from onnx import GraphProto, OperatorSetIdProto

Results = Sequence[OnnxValue | None]
# Reads a node that is not one node of the Graph: a constant, a function, control flow, or a decomposition.
Expansion = Callable[["ShapeTracer", OperatorCall, FileNode, NameScope], Results]

# A weight keeps its name through these, so that one shared by several layers counts once.
_SAME_WEIGHT = frozenset({"Cast", "DequantizeLinear", "Identity", "QuantizeLinear", "Transpose"})
# The output's shape says all that these need from their other operands, so a recorded shape can replace them.
_SETTLED_BY_SHAPE = frozenset(
    {"ConstantOfShape", "Expand", "OneHot", "Range", "Reshape", "Resize", "Split", "Squeeze", "Tile", "Unsqueeze"}
)
_MAX_WEIGHTS_TRACKED = 64  # past this, a constant counts as a weight of its own, which keeps long chains linear
_PLAIN_DATA = (int, float, str, tuple)


class NodeError(InputError):
    """An error that already names its node."""


class ShapeTracer:
    def __init__(self, constants: ConstantEvaluator, expansions: Mapping[tuple[str, str], Expansion]) -> None:
        self.constants = constants
        self.expansions = expansions  # by domain and operator
        self.symbols: Mapping[str, int] = {}  # the sizes that the inputs gave to named dimensions
        self.resized = False  # whether an input differs from the shape that the file fixes for it
        self.nodes: list[Node] = []
        self.node_names, self.tensor_names = FileNames(), FileNames()
        self.node_count = 0
        self.module_path = ""

    def add_initializers(self, graph: "GraphProto", scope: NameScope) -> None:
        self.count_nodes(len(graph.initializer) if scope.depth else 0)
        for proto in graph.initializer[:]:
            name = proto.name
            scope.values[name] = stored_value(self.tensor_names.take(name), proto)
        for sparse in graph.sparse_initializer:
            name = self.tensor_names.take(sparse.values.name)
            shape, dtype = checked_shape(tuple(sparse.dims), name), dtype_name(sparse.values.data_type)
            scope.values[sparse.values.name] = OnnxValue(Tensor(name, shape, dtype, True))

    def count_nodes(self, count: int) -> None:
        self.node_count += count
        check_node_count(self.node_count)

    def run(self, file_nodes: list[FileNode], scope: NameScope) -> None:
        """Read `steps`, and add what they produce to `scope`. The list is emptied, to make room for the nodes."""
        self.count_nodes(len(file_nodes))
        file_nodes.reverse()
        while file_nodes:
            file_node = file_nodes.pop()
            try:
                results = self._read(file_node, scope)
                if len(results) < len(file_node.outputs) and any(file_node.outputs[len(results) :]):
                    raise InputError(f"it has {len(file_node.outputs)} outputs, but gives only {len(results)}")
            except NodeError:
                raise
            except InputError as error:
                raise NodeError(f"node '{scope.prefix}{file_node.label}' ({file_node.op}): {error}") from None
            for name, value in zip(file_node.outputs, results, strict=False):
                if value:
                    scope.values[name] = value

    def apply(
        self, origin: OperatorCall, op: str, inputs: Results, names: Sequence[str], /, **attributes: Any
    ) -> Results:
        """Add a standard operator that does part of `origin`'s work, and name its outputs `names`."""
        self.count_nodes(1)
        call = OperatorCall(origin.name, op, list(inputs), attributes, list(names), origin.opset, self.constants)
        call.written_as = origin.written_as
        call.bounded = origin.bounded or any(value.bounded for value in inputs if value)
        return self.emit_by_rule(call)

    def emit_by_rule(self, call: OperatorCall, dtype: str = "") -> Results:
        """Emit `call` with the types that its operator's rule gives, or with `dtype` in place of the rule's."""
        rule = SHAPE_RULES[call.op]
        shapes, dtypes = rule.shapes(call), (dtype,) if dtype else rule.dtypes(call)
        if len(shapes) == 1:
            return self.emit(call, [(shapes[0], dtypes[0])], rule.data_inputs)
        return self.emit(call, list(zip(shapes, dtypes + dtypes[-1:] * len(shapes), strict=False)), rule.data_inputs)

    def emit(self, call: OperatorCall, types: Sequence[TensorType], data_inputs: int | None = None) -> Results:
        """Give `call` outputs of `types`. It becomes a node unless all its inputs are constants."""
        operands, constant = [], True
        for index, value in enumerate(call.inputs):
            if value is None:
                continue
            if value.items is not None:
                raise InputError(f"it cannot take the sequence '{value.tensor.name}'")
            if not value.tensor.constant:
                constant = False
            elif data_inputs is not None and index >= data_inputs:
                continue
            operands.append(value)
        results: list[OnnxValue | None] = []
        outputs = []
        for name, (shape, dtype) in zip(call.output_names, types, strict=False):
            if not name:
                results.append(None)
            elif constant:
                results.append(OnnxValue(self._constant(call, operands, name, shape, dtype), call, None, call.bounded))
            else:
                if call.bounded and not _has_empty_data(operands):  # room for one, where there may be none
                    shape = tuple(max(dim, 1) for dim in shape)
                outputs.append(Tensor(self.tensor_names.take(name), checked_shape(shape, name), dtype))
                results.append(OnnxValue(outputs[-1], None, None, call.bounded))
        if constant:
            call.outputs = results
        else:
            inputs, name = tuple(map(self.graph_tensor, operands)), self.node_names.take(call.name)
            node = Node(
                name, call.op, inputs, tuple(outputs), call.attributes, self.module_path, 0, (), call.written_as
            )
            self.nodes.append(node)
        return results

    def graph_tensor(self, value: OnnxValue) -> Tensor:
        """`value`'s tensor, with its number if it is a one-element constant."""
        tensor = value.tensor
        if tensor.constant and tensor.elements == 1 and (number := self.constants.scalar(value)) is not None:
            return Tensor(tensor.name, tensor.shape, tensor.dtype, True, float(number), tensor.parameters)
        return tensor

    def _constant(
        self, call: OperatorCall, operands: Sequence[OnnxValue], name: str, shape: Shape, dtype: str
    ) -> Tensor:
        checked_shape(shape, name)
        if call.op in _SAME_WEIGHT and (weight := call.input(0).tensor).elements > 1:
            quantised_dtype = weight.dtype if call.op == "DequantizeLinear" else weight.quantised_dtype
            return Tensor(weight.name, shape, dtype, True, None, weight.parameters, quantised_dtype)
        return Tensor(self.tensor_names.take(name), shape, dtype, True, None, _parameters_behind(operands))

    def _read(self, file_node: FileNode, scope: NameScope) -> Results:
        proto, values, names = parsed_node(file_node.source), scope.values, file_node.outputs
        domain, name = standard_domain(proto.domain), file_node.label
        inputs, bounded = [], False
        for input_name in file_node.inputs:
            value = values.get(input_name) or scope.find(input_name) if input_name else None
            inputs.append(value)
            bounded = bounded or (value is not None and value.bounded)
        if scope.depth:
            self.module_path = module_path(proto, name) or self.module_path
            name, names = f"{scope.prefix}{name}", tuple(map(scope.outer_name, names))
            protos = bound_attributes(proto, scope.arguments)
        else:
            self.module_path = "" if file_node.op == "Constant" else module_path(proto, name)
            protos = proto.attribute[:]
        expansion, ruled = self.expansions.get((domain, file_node.op)), not domain and file_node.op in SHAPE_RULES
        attributes = attribute_values(protos, checked=ruled or (not domain and expansion is not None))
        opset = scope.opsets.get(domain, 1)
        call = OperatorCall(name, file_node.op, inputs, attributes, names, opset, self.constants, bounded, protos)
        if expansion:
            return expansion(self, call, file_node, scope)
        if not ruled:
            return self._read_rare(call, domain, file_node, scope)
        try:
            return self.emit_by_rule(call)
        except UnknownValueError:
            return self._read_without_values(call, file_node, scope)

    def _read_without_values(self, call: OperatorCall, file_node: FileNode, scope: NameScope) -> Results:
        """A node whose shape needs values that cannot be had takes the shape that the file records.

        Failing that, a size that follows from detections (a mask's, say) counts as 1: it has no bound to take.
        """
        data_inputs = SHAPE_RULES[call.op].data_inputs
        if recorded := scope.recorded_types(file_node, self.symbols, self.resized):
            old, new = call.shape(), recorded[0][0]
            if call.op.startswith("Reduce") and len(old) == len(new):
                axes = tuple(axis for axis in range(len(old)) if old[axis] != new[axis])
                call.attributes.update(axes=axes, keepdims=1)
                return self.emit(call, recorded, data_inputs)
            if call.op in _SETTLED_BY_SHAPE:
                return self.emit(call, recorded, data_inputs)
        for index, value in enumerate(call.inputs[data_inputs:], data_inputs or 0):
            if value and value.bounded and not (tensor := value.tensor).constant and tensor.elements <= 2 * MAX_RANK:
                call.inputs[index] = listed_value(tensor.name, (1,) * tensor.elements, tensor.shape, tensor.dtype, True)
        return self.emit_by_rule(call)

    def _read_rare(self, call: OperatorCall, domain: str, file_node: FileNode, scope: NameScope) -> Results:
        """An operator without a rule takes its shapes from ONNX's inference, or else from the file's records."""
        from mma_sim.graphs.onnx_reader.onnx_library import inferred_types, is_standard

        if not call.op or not isinstance(domain, str):
            raise InputError("its operator has no readable name")
        outer = {name: scope.find(name) for name in file_node.needs[len(file_node.inputs) :]}
        types = inferred_types(call, domain, outer) or scope.recorded_types(file_node, self.symbols, self.resized)
        if types is None:
            raise InputError(
                f"there is no shape rule for this operator{f' of the domain {domain!r}' if domain else ''}, and the "
                "file records no shape for its output at this input size; add one to the model's value_info, "
                "or export the model without this node"
            )
        if domain and (call.op in SHAPE_RULES or is_standard(call.op) or call.op == "DetectionOutput"):
            call.op = f"{domain}.{call.op}"  # it need not do what its namesake does
        call.inputs += outer.values()
        call.attributes = {name: value for name, value in call.attributes.items() if isinstance(value, _PLAIN_DATA)}
        return self.emit(call, types)


def _has_empty_data(operands: Sequence[OnnxValue]) -> bool:
    """As a detector without masks has no mask coefficients, however many boxes it finds."""
    data = operands[0].tensor
    return not data.constant and 0 in data.shape


def _parameters_behind(operands: Sequence[OnnxValue]) -> tuple[tuple[str, int], ...] | None:
    """The stored weights that a computed constant is made from. Anchors, masks and zeros are made from none."""
    sizes: dict[str, int] = {}
    for tensor in (operand.tensor for operand in operands):
        if tensor.parameters is not None:
            sizes.update(tensor.parameters)
        elif tensor.elements > 1 and tensor.dtype not in ("int64", "bool"):
            sizes[tensor.name] = tensor.elements
    return tuple(sizes.items()) if len(sizes) <= _MAX_WEIGHTS_TRACKED else None


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opset_versions(imports: Iterable["OperatorSetIdProto"]) -> dict[str, int]:
    return {standard_domain(opset.domain): min(max(opset.version, 1), 2**15) for opset in imports}
