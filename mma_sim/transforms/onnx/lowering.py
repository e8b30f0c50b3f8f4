"""Lowering a model's opset and IR version to those that a TIDL release reads.

onnx's version converter is not used. It has no way down for operators that every exporter writes, such as Gelu,
HardSwish and Split, and it stops at the first one without naming the node.
"""

from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from mma_sim.compiler.releases import Release
from mma_sim.transforms.onnx import editing
from mma_sim.transforms.onnx.decompositions import decompose
from mma_sim.transforms.onnx.older_forms import to_older_form
from mma_sim.transforms.onnx.replacement import CannotLowerError
from mma_sim.transforms.onnx.versions import Lowering, LoweringObstacle, Versions

_MAX_NESTED_DEFINITIONS = 4  # ONNX defines Gelu with CastLike, and that with Cast
_FIRST_IR_WITH_FUNCTIONS = 8
_FIRST_IR_WITH_OVERLOADS = 10
# The last of ONNX's numbered tensor types that each IR version has.
_LAST_TYPES = {8: onnx.TensorProto.BFLOAT16, 9: onnx.TensorProto.FLOAT8E5M2FNUZ, 10: onnx.TensorProto.INT4}


def lowered(source: onnx.ModelProto, release: Release) -> tuple[onnx.ModelProto, Lowering]:
    """`source` as `release` can read it, and what was done. If a node is in the way, the versions stay as they are."""
    model = editing.parsed(source)
    old = Versions(editing.standard_opset(model), model.ir_version)
    new = Versions(min(old.opset, release.max_opset), min(old.ir_version, release.max_ir_version))
    if new.opset < old.opset or any(map(_allows_zero, _standard_nodes(model))):
        _infer_shapes(model)
    reshapes = _drop_idle_allowzero(model)
    operators, obstacles = _lower_opset(model, new.opset) if new.opset < old.opset else ((), [])
    if obstacles := obstacles or list(_beyond_ir_version(model, new.ir_version)):
        model, new, operators = editing.parsed(source), old, ()
        if reshapes:
            _infer_shapes(model)
            _drop_idle_allowzero(model)
    model.ir_version = new.ir_version
    lowering = Lowering(old, new, operators, reshapes, tuple(obstacles))
    return editing.serialized(model, source) if lowering.changes_model else source, lowering


def _all_nodes(model: ir.Model) -> list[ir.Node]:
    """With those of subgraphs and functions."""
    in_functions = (node for function in model.functions.values() for node in function.all_nodes())
    return [*model.graph.all_nodes(), *in_functions]


def _standard_nodes(model: ir.Model) -> list[ir.Node]:
    return [node for node in _all_nodes(model) if not node.domain]


def _infer_shapes(model: ir.Model) -> None:
    ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _allows_zero(node: ir.Node) -> bool:
    return node.op_type == "Reshape" and "allowzero" in node.attributes and node.attributes["allowzero"].value == 1


def _drop_idle_allowzero(model: ir.Model) -> int:
    """TIDL refuses allowzero=1, which PyTorch's exporter sets everywhere. It matters only if the shape holds a 0."""
    idle = [node for node in _standard_nodes(model) if _allows_zero(node) and _shape_has_no_zero(node, model)]
    for node in idle:
        del node.attributes["allowzero"]
    return len(idle)


def _shape_has_no_zero(reshape: ir.Node, model: ir.Model) -> bool:
    if (shape := editing.stored_array(reshape.inputs[1])) is not None:
        return bool(shape.all())
    # A shape with a 0 makes an empty tensor, and so needs one. The model's inputs are taken not to be empty.
    input_sizes = [size for value in model.graph.inputs for size in value.shape or () if not isinstance(size, int)]
    symbols = {size.value for size in input_sizes} - {None}
    return any(
        all(size > 0 if isinstance(size, int) else size.value in symbols for size in value.shape)
        for value in (reshape.inputs[0], reshape.outputs[0])
        if value is not None and value.shape is not None
    )


def _lower_opset(model: ir.Model, opset: int) -> tuple[tuple[str, ...], list[LoweringObstacle]]:
    """Returns the operators that were decomposed, and the nodes that cannot be lowered."""
    own_opset = min(editing.standard_opset(model), onnx.defs.onnx_opset_version())
    names = _names(model)
    operators = tuple(
        dict.fromkeys(node.op_type for node in _standard_nodes(model) if not _exists(node.op_type, opset))
    )
    reasons: dict[ir.Node, str] = {}
    for _ in range(_MAX_NESTED_DEFINITIONS):
        missing = [node for node in _standard_nodes(model) if not _exists(node.op_type, opset) and node not in reasons]
        if not missing:
            break
        for node in missing:
            try:
                if node.graph is not None and onnx.defs.has(node.op_type, own_opset):
                    decompose(node, own_opset, names)
            except CannotLowerError as error:
                reasons[node] = f"opset {opset} has no {node.op_type}, and {error}"
        _infer_shapes(model)
    for node in _standard_nodes(model):
        try:
            if not _exists(node.op_type, opset):
                reasons.setdefault(node, f"opset {opset} has no {node.op_type}")
            elif node.graph is not None:
                to_older_form(node, onnx.defs.get_schema(node.op_type, own_opset), opset, names)
        except CannotLowerError as error:
            reasons[node] = str(error)
    for imports in (model.opset_imports, *(function.opset_imports for function in model.functions.values())):
        imports.update((domain, opset) for domain in ("", "ai.onnx") if imports.get(domain, 0) > opset)
    return operators, [LoweringObstacle(editing.label(node), node.op_type, reason) for node, reason in reasons.items()]


def _exists(op: str, opset: int) -> bool:
    """GroupNormalization's first version meant something else, and ONNX withdrew it."""
    with suppress(onnx.defs.SchemaError):
        return not onnx.defs.get_schema(op, opset).deprecated
    return False


def _names(model: ir.Model) -> set[str]:
    nodes = _all_nodes(model)
    values = [*model.graph.inputs, *model.graph.initializers.values()]
    values += (value for node in nodes for value in (*node.inputs, *node.outputs) if value is not None)
    return {node.name for node in nodes if node.name} | {value.name for value in values if value.name}


def _beyond_ir_version(model: ir.Model, ir_version: int) -> Iterator[LoweringObstacle]:
    if ir_version == model.ir_version:
        return
    last_type = _LAST_TYPES[max(ir_version, min(_LAST_TYPES))]
    for node in _all_nodes(model):
        dtypes = [value.dtype for value in (*node.inputs, *node.outputs) if value is not None and value.dtype]
        if (newest := max(dtypes, default=ir.DataType.FLOAT)) > last_type:
            yield LoweringObstacle(
                editing.label(node), node.op_type, f"IR version {ir_version} has no {newest.name.lower()}"
            )
        elif (node.overload and ir_version < _FIRST_IR_WITH_OVERLOADS) or (
            node.op_identifier() in model.functions and ir_version < _FIRST_IR_WITH_FUNCTIONS
        ):
            yield LoweringObstacle(
                editing.label(node),
                node.op_type,
                f"IR version {ir_version} cannot hold its function; inline it with onnx.inliner",
            )
