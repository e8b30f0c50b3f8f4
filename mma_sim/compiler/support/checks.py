"""The checks that a rules file may name.

Each takes a rule's arguments and returns a test of one node. A test returns None if the node passes, and otherwise
what it found, in a few words.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import prod

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.graphs.graph import Graph, Node, Shape


class Scope:
    """What a test may need to know beyond its node."""

    def __init__(self, graph: Graph, deployment: Deployment) -> None:
        self.graph, self.deployment = graph, deployment

    def lane_bytes(self, node: Node) -> int:
        """Precision is assigned after fusion, so only what is asked for `node` and its own tensors shows here."""
        names = {node.name, *(tensor.name for tensor in node.inputs + node.outputs)}
        named = not names.isdisjoint(self.deployment.layers_16bit + self.deployment.weights_16bit)
        return 2 if named else self.deployment.bits // 8

    @cached_property
    def patch_slices(self) -> frozenset[str]:
        """The nodes of Swin's patch merging: slices, one or two deep, of which four are joined along the last axis."""
        slices = {node.outputs[0].name: node for node in self.graph.nodes if node.op == "Slice"}
        found: list[Node] = []
        for node in self.graph.nodes:
            if node.op == "Concat" and node.attributes["axis"] == len(node.outputs[0].shape) - 1:
                last = [slices[tensor.name] for tensor in node.inputs if tensor.name in slices]
                if len(last) == len(node.inputs) == 4:
                    found += last + [slices[name] for part in last if (name := part.inputs[0].name) in slices]
        return frozenset(node.name for node in found)

    @cached_property
    def boundary_views(self) -> frozenset[str]:
        """The nodes that only casts and reshapes part from one of the network's inputs or outputs."""
        views = [node for node in self.graph.nodes if is_view(node)]
        from_inputs, to_outputs = {tensor.name for tensor in self.graph.inputs}, set(self.graph.output_names)
        found = set()
        for node in views:
            if node.feature_inputs[0].name in from_inputs:
                from_inputs.add(node.outputs[0].name)
                found.add(node.name)
        for node in reversed(views):
            if node.outputs[0].name in to_outputs:
                to_outputs.add(node.feature_inputs[0].name)
                found.add(node.name)
        return frozenset(found)


Test = Callable[[Node, Scope], str | None]


def _sides(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def never() -> Test:
    return lambda node, scope: ""


def attributes(**allowed: list[object]) -> Test:
    """Each attribute is absent or has one of its allowed values."""

    def test(node: Node, scope: Scope) -> str | None:
        for name, values in allowed.items():
            value = node.attributes.get(name)
            if value is not None and value not in values:
                return f"{name} is {value}"
        return None

    return test


def axes(allowed: list[int]) -> Test:
    """Every axis that it works along, counted from the end, is allowed."""

    def test(node: Node, scope: Scope) -> str | None:
        shape = node.inputs[0].shape
        for axis in node.attributes.get("axes") or (node.attributes.get("axis", 0),):
            if axis % max(len(shape), 1) - len(shape) not in allowed:
                return f"axis {axis} of {_sides(shape)}"
        return None

    return test


def dimensions(operand: int = 0, least: int = 0, most: int = 64) -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        shape = node.inputs[operand].shape
        return None if least <= len(shape) <= most else f"the input is {_sides(shape)}"

    return test


def rank(most: int) -> Test:
    """Dimensions of 1 do not count."""

    def test(node: Node, scope: Scope) -> str | None:
        for tensor in node.inputs + node.outputs:
            if len(tensor.shape) > most and len(tensor.shape) - tensor.shape.count(1) > most:
                return f"a tensor is {_sides(tensor.shape)}"
        return None

    return test


def counts(**expected: int) -> Test:
    """It has so many `inputs`, `outputs` or `maps` (variable inputs)."""

    def test(node: Node, scope: Scope) -> str | None:
        found = {"inputs": len(node.inputs), "outputs": len(node.outputs), "maps": len(node.feature_inputs)}
        return next((f"{found[name]} {name}" for name, count in expected.items() if found[name] != count), None)

    return test


def constant_operands(row_bias: bool = False) -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        for tensor in node.inputs[1:]:
            if not tensor.constant:
                return f"'{tensor.name}' is computed"
        if row_bias and len(node.inputs) > 2:
            columns, shape = node.outputs[0].shape[-1], node.inputs[2].shape
            return None if shape in ((columns,), (1, columns)) else f"the bias is {_sides(shape)}"
        return None

    return test


def operand_values(per_channel: bool = False) -> Test:
    """The second input holds one value or, if `per_channel`, one for each channel."""

    def test(node: Node, scope: Scope) -> str | None:
        data, operand = node.inputs[:2]
        fits = operand.elements == 1 or (per_channel and (operand.elements,) == data.shape[1:2])
        return None if fits else f"it is {_sides(operand.shape)}"

    return test


@lru_cache(maxsize=1024)
def _window_text(kernel: Shape, strides: Shape, dilations: Shape) -> str:
    """Such as "3x3 s2", "1x2 s1x2" or "3x3 s1 dilated". The importer makes a 1-D window one row."""
    dilated = any(dilation > 1 and side > 1 for dilation, side in zip(dilations, kernel, strict=True))
    kernel, strides = (1, *kernel)[-2:], (strides * 2 if kernel == (1,) else (1, *strides)[-2:])
    stride = strides[0] if strides[0] == strides[1] else _sides(strides)
    return f"{_sides(kernel)} s{stride}" + " dilated" * dilated


def _window_of(node: Node) -> str:
    found = node.attributes
    kernel = found.get("kernel_shape") or node.inputs[1].shape[2:]
    return _window_text(kernel, found.get("strides") or (1, 1), found.get("dilations") or (1, 1))


def _cuts_patches(node: Node) -> bool:
    """Whether it is an NxN convolution at stride N that tiles its input, which TIDL runs as a matrix product."""
    found, side = node.attributes, node.attributes["kernel_shape"][0]
    plain = found["group"] == 1 and not any(found["pads"]) and _window_of(node) == f"{side}x{side} s{side}"
    return plain and not any(length % side for length in node.inputs[0].shape[2:])


def window(allowed: str, dilated: bool = False, patches: bool = False, whole_plane_up_to: int = 0) -> Test:
    """The window is listed. If `dilated`, those at stride 1 may have any dilation."""
    windows = set(allowed.split(", "))
    windows |= {f"{text} dilated" for text in windows if dilated and text.endswith(" s1")}

    def test(node: Node, scope: Scope) -> str | None:
        text = _window_of(node)
        if text in windows or (patches and _cuts_patches(node)):
            return None
        plane = node.inputs[0].shape[2:]
        is_global = prod(plane) <= whole_plane_up_to and node.attributes["kernel_shape"] == plane
        return None if is_global and not any(node.attributes["pads"]) else text

    return test


def window_other_than(window: str) -> Test:
    return lambda node, scope: window if _window_of(node) == window and not _cuts_patches(node) else None


def _width_pad(node: Node) -> int:
    pads = node.attributes["pads"]
    return max(pads[len(pads) // 2 - 1], pads[-1])


def pad_within_input() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        pad, width = _width_pad(node), node.inputs[0].shape[-1]
        return f"padding {pad} on a width of {width}" if pad > width else None

    return test


def pad_within_mma() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        pad, side = _width_pad(node), scope.deployment.target.mma_side // scope.lane_bytes(node)
        return f"padding {pad} and a side of {side}" if pad > side else None

    return test


def eight_bits() -> Test:
    return lambda node, scope: None if scope.lane_bytes(node) == 1 else ""


def plane_pixels(most: int) -> Test:
    return lambda node, scope: _sides(plane) if prod(plane := node.inputs[0].shape[2:]) > most else None


def bounds_hold_zero() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        low, high = node.attributes["min"], node.attributes["max"]
        return None if low <= 0 < high else f"{low:g} to {high:g}"

    return test


def power_of_two_scale() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        source, result = node.inputs[0].shape, node.outputs[0].shape
        scale = result[-1] // source[-1]
        fits = scale.bit_count() == 1 and result == (*source[:-2], *(side * scale for side in source[-2:]))
        return None if fits else f"{_sides(source)} to {_sides(result)}"

    return test


def resize_mode(allowed: str) -> Test:
    modes = allowed.split(", ")

    def test(node: Node, scope: Scope) -> str | None:
        found = node.attributes
        text = f"{found['mode']} {found['coordinate_transformation_mode']}"
        text += f" {found['nearest_mode']}" if found["mode"] == "nearest" else ""
        return None if text in modes else text

    return test


def nearest_rounding(other_than: str) -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        return "" if (node.attributes["mode"], node.attributes["nearest_mode"]) == ("nearest", other_than) else None

    return test


def keeps_batch() -> Test:
    """The first axis is the batch only while it has the input's length: attention stacks its Q, K and V there too."""

    def test(node: Node, scope: Scope) -> str | None:
        source, result = node.inputs[0].shape, node.outputs[0].shape
        cut = len(source) >= 4 and source[0] != result[0] and source[:1] == scope.graph.inputs[0].shape[:1]
        return f"{source[0]} images to {result[0]}" if cut else None

    return test


def unit_steps() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        steps = set(node.attributes["steps"]) - {1}
        return None if not steps or (steps == {2} and node.name in scope.patch_slices) else f"step {min(steps)}"

    return test


def pads_planes_only() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        pads, count = node.attributes["pads"], len(node.inputs[0].shape)
        return next((f"axis {axis}" for axis in range(count - 2) if pads[axis] or pads[count + axis]), None)

    return test


def width_stays_within(last_axes: int) -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        order = node.attributes["perm"]
        return f"order {list(order)}" if len(order) - 1 in order[:-last_axes] else None

    return test


def gathers_rows() -> Test:
    def test(node: Node, scope: Scope) -> str | None:
        data, axis = node.inputs[0], node.attributes["axis"]
        if data.constant:
            return "the data is a constant"
        if len(node.outputs[0].shape) != len(data.shape):
            return f"the indices are {len(node.outputs[0].shape) - len(data.shape) + 1}-D"
        return f"axis {axis} of {_sides(data.shape)}" if len(data.shape) < 2 or prod(data.shape[:axis]) > 1 else None

    return test


def one_channel_updates() -> Test:
    return lambda node, scope: _sides(shape) if prod((shape := node.inputs[-1].shape)[:-2]) > 1 else None


def at_boundary() -> Test:
    return lambda node, scope: None if node.name in scope.boundary_views else ""
