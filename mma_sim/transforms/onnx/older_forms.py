"""One node in the form that an older opset gives its operator.

Most changes between opsets can be read from the two schemas. The functions in `_ADAPTERS` deal with the others.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from mma_sim.transforms.onnx import editing
from mma_sim.transforms.onnx.replacement import CannotLowerError, Replacement, rank_of, setting
from mma_sim.transforms.onnx.translation import schema_attribute

# The opset that first allowed these values of an attribute.
_NEWER_VALUES = {
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
    **{(op, "reduction", value): 18 for op in ("ScatterElements", "ScatterND") for value in ("max", "min")},
}


def to_older_form(node: ir.Node, newer: onnx.defs.OpSchema, opset: int, names: set[str]) -> None:
    """Change `node`, which follows the schema `newer`, to mean the same at `opset`. `names` are the model's."""
    older = onnx.defs.get_schema(node.op_type, opset)
    if older.since_version == newer.since_version:
        return
    _require_known_types(node, older, opset)
    changed_in, adapter = _ADAPTERS.get(node.op_type, (0, None))
    if adapter and opset < changed_in <= newer.since_version:
        adapter(node, Replacement(node, names))
        if node.graph is None:  # other nodes took its place
            return
    _drop_newer_attributes(node, older, newer, opset)
    _inputs_to_attributes(node, older, newer, opset)
    if any(value.name for value in node.outputs[older.max_output :]):
        raise CannotLowerError(f"opset {opset} lacks its last output")


def _require_known_types(node: ir.Node, older: onnx.defs.OpSchema, opset: int) -> None:
    for values, formals in ((node.inputs, older.inputs), (node.outputs, older.outputs)):
        for value, formal in zip(values, formals, strict=False):
            if value is not None and isinstance(value.type, ir.TensorType):
                dtype = value.type.dtype.name.lower()
                if f"tensor({dtype})" not in formal.types:
                    raise CannotLowerError(f"it does not take {dtype} tensors in opset {opset}")


def _drop_newer_attributes(node: ir.Node, older: onnx.defs.OpSchema, newer: onnx.defs.OpSchema, opset: int) -> None:
    for name, attribute in list(node.attributes.items()):
        value = attribute.value
        if name not in older.attributes:
            if attribute.is_ref() or not _is_default(name, value, newer):
                raise CannotLowerError(f"opset {opset} lacks its attribute {name}")
            del node.attributes[name]
        elif isinstance(value, str) and _NEWER_VALUES.get((node.op_type, name, value), 0) > opset:
            raise CannotLowerError(f"opset {opset} lacks the {name} '{value}'")


def _is_default(name: str, value: Any, schema: onnx.defs.OpSchema) -> bool:
    if name == "dilations":
        return set(value) == {1}
    default = schema.attributes[name].default_value if name in schema.attributes else None
    return bool(default and default.type and ir.serde.deserialize_attribute(default).value == value)


def _inputs_to_attributes(node: ir.Node, older: onnx.defs.OpSchema, newer: onnx.defs.OpSchema, opset: int) -> None:
    """Axes and the like became inputs over time. A constant one can be an attribute again."""
    dropped = node.inputs[older.max_input :]
    for value, formal in zip(dropped, newer.inputs[older.max_input :], strict=False):
        if value is None:
            continue
        if formal.name not in older.attributes:
            raise CannotLowerError(f"opset {opset} lacks its input {formal.name}")
        if (array := editing.stored_array(value)) is None:
            raise CannotLowerError(f"its input {formal.name} is computed, and opset {opset} takes only a constant")
        if array.size:
            node.attributes.add(schema_attribute(older, formal.name, array.tolist()))
    if dropped:
        node.resize_inputs(older.max_input)
        editing.remove_unused(dropped)


def _softmax(node: ir.Node, new: Replacement) -> None:
    """It used to flatten the axes from `axis` on, which is the same only for the last axis."""
    axis = setting(node, "axis", -1)
    if axis != -1 and (axis := axis % rank_of(node)) != (last := rank_of(node) - 1):
        order = [last if index == axis else axis if index == last else index for index in range(last + 1)]
        moved = new.add("Transpose", node.inputs[0], perm=order)
        new.finish(new.add("Transpose", new.add(node.op_type, moved, axis=last), perm=order))
    else:
        node.attributes.add(ir.AttrInt64("axis", axis))


def _split(node: ir.Node, new: Replacement) -> None:
    """Without `num_outputs`, the parts must be equal or listed."""
    if (count := setting(node, "num_outputs", None)) is None:
        return
    source = node.inputs[0]
    size = None if source is None or source.shape is None else source.shape[setting(node, "axis", 0)]
    if not isinstance(size, int):
        raise CannotLowerError("the size of the axis that it splits is not known")
    del node.attributes["num_outputs"]
    if size % count:
        part = -(-size // count)
        node.resize_inputs(2)
        node.replace_input_with(1, new.constant([part] * (count - 1) + [size - part * (count - 1)], np.int64))


def _resize(node: ir.Node, new: Replacement) -> None:
    """`roi` and `scales` used to be required, though they may be empty."""
    for index in (1, 2):
        if node.inputs[index] is None:
            node.replace_input_with(index, new.constant([], np.float32))


def _reduction(node: ir.Node, new: Replacement) -> None:
    axes = editing.stored_array(node.inputs[1]) if len(node.inputs) > 1 else None
    if axes is not None and axes.size:
        node.attributes.pop("noop_with_empty_axes", None)


def _shape(node: ir.Node, new: Replacement) -> None:
    start, end = setting(node, "start", 0), setting(node, "end", None)
    if start or end is not None:
        bounds = [new.constant([bound], np.int64) for bound in (start, 2**63 - 1 if end is None else end)]
        new.finish(new.add("Slice", new.add("Shape", node.inputs[0]), *bounds))


def _constant(node: ir.Node, new: Replacement) -> None:
    """It used to hold only a tensor."""
    if any(attribute.is_ref() for attribute in node.attributes.values()):
        return
    if (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", tensor))


def _quantisation(node: ir.Node, new: Replacement) -> None:
    if (scale := editing.stored_array(node.inputs[1])) is None or scale.size > 1:
        raise CannotLowerError("a scale for each channel needs opset 13")
    node.attributes.pop("axis", None)


def _grid_sample(node: ir.Node, new: Replacement) -> None:
    if rank_of(node) != 4:
        raise CannotLowerError("it samples only images before opset 20")
    mode = setting(node, "mode", "linear")
    node.attributes.add(ir.AttrString("mode", mode if mode == "nearest" else f"bi{mode}"))


def _roi_align(node: ir.Node, new: Replacement) -> None:
    if setting(node, "coordinate_transformation_mode", "half_pixel") != "output_half_pixel":
        raise CannotLowerError("half-pixel coordinates need opset 16")
    del node.attributes["coordinate_transformation_mode"]


def _dft(node: ir.Node, new: Replacement) -> None:
    node.attributes.add(ir.AttrInt64("axis", -2))  # the default changed; an axis that is given replaces this one


def _gemm(node: ir.Node, new: Replacement) -> None:
    if rank_of(node) != 2:
        raise CannotLowerError("it takes only matrices before opset 29")


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# For each operator, the opset that changed it, and the function that undoes the change.
_ADAPTERS: Mapping[str, tuple[int, Callable[[ir.Node, Replacement], None]]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), (13, _softmax)),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), (13, _quantisation)),
    **{f"Reduce{name}": (18, _reduction) for name in _REDUCTIONS},
    "ReduceSum": (13, _reduction),
    "Constant": (12, _constant),
    "DFT": (20, _dft),
    "Gemm": (29, _gemm),
    "GridSample": (20, _grid_sample),
    "Resize": (13, _resize),
    "RoiAlign": (16, _roi_align),
    "Shape": (15, _shape),
    "Split": (18, _split),
}
