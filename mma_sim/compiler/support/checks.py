"""The checks that rules.toml may name, but for those of a window. scope.py says what a check is."""

from math import prod

from mma_sim.compiler.support.scope import RuleScope, RuleTest, gives_unsigned
from mma_sim.graphs.graph import Node, Shape, shape_text


def never() -> RuleTest:
    return lambda node, scope: ""


def attributes(**allowed: list[object]) -> RuleTest:
    """Each attribute is absent or has one of its allowed values."""
    allowed = {name: [tuple(each) if isinstance(each, list) else each for each in allowed[name]] for name in allowed}

    def test(node: Node, scope: RuleScope) -> str | None:
        for name, values in allowed.items():
            value = node.attributes.get(name)
            if value is not None and value not in values:
                return f"{name} is {shape_text(value) if isinstance(value, tuple) else value}"
        return None

    return test


def axes(allowed: list[int]) -> RuleTest:
    """Every axis that it works along, counted from the end, is allowed."""

    def test(node: Node, scope: RuleScope) -> str | None:
        shape = node.inputs[0].shape
        for axis in _axes_worked_on(node):
            if axis % max(len(shape), 1) - len(shape) not in allowed:
                return f"axis {axis} of {shape_text(shape)}"
        return None

    return test


def _axes_worked_on(node: Node) -> list[int]:
    if node.op != "Slice":
        return node.attributes.get("axes") or [node.attributes.get("axis", 0)]
    source, result = node.inputs[0].shape, node.outputs[0].shape
    return [axis for axis in node.attributes["axes"] if source[axis] != result[axis]]


def dimensions(operand: int = 0, least: int = 0, most: int = 64) -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        shape = node.inputs[operand].shape if operand < len(node.inputs) else ()  # a module's index may be a number
        return None if least <= len(shape) <= most else f"an input is {shape_text(shape)}"

    return test


def rank(most: int) -> RuleTest:
    """Dimensions of 1 do not count."""

    def test(node: Node, scope: RuleScope) -> str | None:
        for tensor in node.inputs + node.outputs:
            if len(tensor.shape) > most and len(tensor.shape) - tensor.shape.count(1) > most:
                return f"a tensor is {shape_text(tensor.shape)}"
        return None

    return test


def counts(**expected: int) -> RuleTest:
    """It has so many `inputs` or `outputs`."""

    def test(node: Node, scope: RuleScope) -> str | None:
        found = {"inputs": len(node.inputs), "outputs": len(node.outputs)}
        return next((f"{found[name]} {name}" for name, count in expected.items() if found[name] != count), None)

    return test


def constant_operands(row_bias: bool = False) -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        for tensor in node.inputs[1:]:
            if not tensor.constant:
                return f"'{tensor.name}' is computed"
        if row_bias and len(node.inputs) > 2:
            columns, shape = node.outputs[0].shape[-1], node.inputs[2].shape
            return None if shape in ((columns,), (1, columns)) else f"the bias is {shape_text(shape)}"
        return None

    return test


def eight_bits() -> RuleTest:
    return lambda node, scope: None if scope.lane_bytes(node) == 1 else ""


def pixels_per_channel(most: int) -> RuleTest:
    return lambda node, scope: shape_text(image_size) if prod(image_size := node.inputs[0].shape[2:]) > most else None


def bounds_hold_zero() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        low, high = node.attributes["min"], node.attributes["max"]
        return None if low <= 0 < high else f"{low:g} to {high:g}"

    return test


def power_of_two_scale() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        source, result = node.inputs[0].shape, node.outputs[0].shape
        scale = result[-1] // source[-1]
        fits = scale.bit_count() == 1 and result == (*source[:-2], *(dim * scale for dim in source[-2:]))
        return None if fits else f"{shape_text(source)} to {shape_text(result)}"

    return test


def resize_mode(allowed: str) -> RuleTest:
    modes = allowed.split(", ")

    def test(node: Node, scope: RuleScope) -> str | None:
        found = node.attributes
        if found.get("implied_coordinates"):  # before opset 11; the importer takes its own defaults, which pass
            return None
        text = f"{found['mode']} {found['coordinate_transformation_mode']}"
        text += f" {found['nearest_mode']}" if found["mode"] == "nearest" else ""
        return None if text in modes else text

    return test


def nearest_rounding(other_than: str) -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        return "" if (node.attributes["mode"], node.attributes["nearest_mode"]) == ("nearest", other_than) else None

    return test


def unit_steps() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        steps = set(node.attributes["steps"]) - {1}
        return None if not steps or (steps == {2} and node.name in scope.patch_slices) else f"step {min(steps)}"

    return test


def pads_spatial_axes_only() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        pads, count = node.attributes["pads"], len(node.inputs[0].shape)
        return next((f"axis {axis}" for axis in range(count - 2) if pads[axis] or pads[count + axis]), None)

    return test


def width_stays_within(last_axes: int) -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        order = node.attributes["perm"]
        return f"order {list(order)}" if len(order) - 1 in order[:-last_axes] else None

    return test


def one_channel_updates() -> RuleTest:
    return lambda node, scope: shape_text(shape) if prod((shape := node.inputs[-1].shape)[:-2]) > 1 else None


def at_boundary() -> RuleTest:
    return lambda node, scope: None if node.name in scope.boundary_views else ""


def inputs_up_to(most: int) -> RuleTest:
    return lambda node, scope: str(len(node.inputs)) if len(node.inputs) > most else None


def leading_ones(before_last: int) -> RuleTest:
    return lambda node, scope: shape_text(shape) if prod((shape := node.inputs[0].shape)[:-before_last]) > 1 else None


def flat_volume() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        shape = node.inputs[0].shape
        return shape_text(shape) if len(shape) > 4 and shape[0] * prod(shape[2:-2]) > 1 else None

    return test


def vector_input() -> RuleTest:
    """One vector for each image of the batch, and any axis that it works along is that vector's."""

    def test(node: Node, scope: RuleScope) -> str | None:
        source = node.inputs[0]
        length = prod(source.shape[node.attributes.get("axis", 1) :][:1])
        batch = prod(scope.graph.inputs[0].shape[:1]) if scope.graph.inputs else 1
        return None if source.elements in (length, batch * length) else shape_text(source.shape)

    return test


def is_exported_as_gemm() -> RuleTest:
    return lambda node, scope: None if len(node.inputs) > 2 or scope.graph.onnx_file else ""


def _varying_axes(shape: Shape) -> list[int]:
    """Counted from the end, as broadcasting aligns them."""
    return [axis - len(shape) for axis, dim in enumerate(shape) if dim > 1]


def scalar_operand() -> RuleTest:
    return lambda node, scope: f"it is {shape_text(node.inputs[1].shape)}" if node.inputs[1].elements > 1 else None


def channel_slope() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        data, slope = node.inputs
        if slope.elements == 1 or _varying_axes(slope.shape) == [1 - len(data.shape)]:
            return None
        is_torchs_vector = slope.shape == data.shape[1:2]  # an exporter adds the axes that it lacks
        return None if is_torchs_vector else f"it is {shape_text(slope.shape)}"

    return test


def one_input_and_channel_constant() -> RuleTest:
    """What the importer can turn into a batch norm. A vector's channels lie along its last axis."""

    def test(node: Node, scope: RuleScope) -> str | None:
        constant = next((tensor for tensor in node.inputs if tensor.constant), None)
        if constant is None:
            return "both are computed"
        fits = _varying_axes(constant.shape) in ([], [-3], [-1])
        return None if fits else f"the constant is {shape_text(constant.shape)}"

    return test


def vector_fits() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        for vector, other in zip(node.inputs, reversed(node.inputs), strict=True):
            is_vector = len(vector.shape) == 1 and vector.elements > 1 and len(other.shape) > 1
            if is_vector and vector.elements not in (other.shape[-1], *other.shape[-3:-2]):
                return f"{vector.elements} against {shape_text(other.shape)}"
        return None

    return test


def row_parameters() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        width = node.inputs[0].shape[-1]
        odd = [each.shape for each in node.inputs[1:] if each.elements > 1 and each.shape not in ((width,), (1, width))]
        return f"one is {shape_text(odd[0])}" if odd else None

    return test


def same_signedness() -> RuleTest:
    return lambda node, scope: "" if len(set(map(scope.is_unsigned, node.feature_inputs))) > 1 else None


def keeps_sign() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        if len(node.feature_inputs) < 2 or any(map(scope.is_unsigned, node.inputs)):
            return None
        reader = scope.graph.sole_consumer(node.outputs[0])
        return "" if reader and reader.op in ("Relu", "Clip") and gives_unsigned(reader) else None

    return test


def no_lookup_hardware() -> RuleTest:
    """A core without the tables works these operators out in software."""
    return lambda node, scope: "" if scope.deployment.target.lookup_tables else None


def resizes_spatial_axes_only() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        source, result = node.inputs[0].shape, node.outputs[0].shape
        return None if source[:-2] == result[:-2] else f"{shape_text(source)} to {shape_text(result)}"

    return test


def keeps_batch() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        source, result = node.inputs[0].shape, node.outputs[0].shape
        return f"{source[0]} images to {result[0]}" if scope.is_batch_axis(source) and source[0] != result[0] else None

    return test


def cuts_one_axis() -> RuleTest:
    return lambda node, scope: f"axes {cut}" if len(cut := _axes_worked_on(node)) > 1 else None


def batch_stays_first() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        shape, order = node.inputs[0].shape, node.attributes["perm"]
        return f"order {list(order)}" if scope.is_batch_axis(shape) and shape[0] > 1 and order[0] else None

    return test


def shuffles_channels() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        around = scope.graph.producers.get(node.inputs[0].name), scope.graph.sole_consumer(node.outputs[0])
        order = node.attributes["perm"]
        is_shuffle = order == (0, 2, 1, 3, 4) and all(each and each.op == "Reshape" for each in around)
        return None if is_shuffle else f"order {list(order)}"

    return test


def gathers_after_ones() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        data, indices, axis = node.inputs[0], node.inputs[-1], node.attributes["axis"]
        if data.constant:
            return "the data is a constant"
        if len(node.inputs) > 1 and prod(indices.shape[:-1]) > 1:
            return f"the indices are {shape_text(indices.shape)}"
        fits = len(data.shape) >= 2 and prod(data.shape[:axis]) == 1
        return None if fits else f"axis {axis} of {shape_text(data.shape)}"

    return test


def erf_then_halving() -> RuleTest:
    """A GELU's parts are Div, Erf, Add, Mul by x and Mul by 0.5, in that order."""

    def test(node: Node, scope: RuleScope) -> str | None:
        steps = [part for part in node.parts if part.op not in ("QuantizeLinear", "DequantizeLinear")]
        in_order = [step.op for step in steps] == ["Div", "Erf", "Add", "Mul", "Mul"]
        return None if in_order and len(steps[-1].feature_inputs) == 1 else ""

    return test
