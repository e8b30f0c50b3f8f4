"""The checks of a convolution's or a pool's window that rules.toml may name. scope.py says what a check is."""

from functools import lru_cache

from mma_sim.compiler.support.scope import RuleScope, RuleTest
from mma_sim.graphs.graph import Node, Shape, shape_text

_SUBSAMPLING_STRIDES = frozenset({(1, 2), (2, 1), (1, 3), (3, 1)})  # that a 1x1 MaxPool takes


@lru_cache(maxsize=1024)
def _window_text(kernel: Shape, strides: Shape, dilations: Shape) -> str:
    """Such as "3x3 s2", "1x2 s1x2" or "3x3 s1 dilated"."""
    dilated = any(dilation > 1 and size > 1 for dilation, size in zip(dilations, kernel, strict=False))
    stride = strides[0] if len(set(strides)) == 1 else shape_text(strides)
    return f"{shape_text(kernel)} s{stride}" + " dilated" * dilated


def _window_of(node: Node) -> str:
    """A convolution's unequal strides have a rule of their own. Where they pass, it runs at stride 1."""
    found = node.attributes
    kernel, strides = found.get("kernel_shape") or node.inputs[1].shape[2:], found.get("strides") or (1, 1)
    if node.op == "Conv" and strides in _SUBSAMPLING_STRIDES:
        strides = (1, 1)
    return _window_text(kernel, strides, found.get("dilations") or (1, 1))


def _cuts_patches(node: Node) -> bool:
    """Whether it is an NxN convolution at stride N that tiles its input, which TIDL runs as a matrix product."""
    found, size = node.attributes, node.attributes["kernel_shape"][0]
    plain = size >= 3 and found["group"] == 1 and not any(found["pads"])
    tiles = plain and not any(length % size for length in node.inputs[0].shape[2:])
    return tiles and _window_of(node) == f"{size}x{size} s{size}"


def window(allowed: str, dilated: bool = False, patches: bool = False, whole_square_up_to: int = 0) -> RuleTest:
    """The window is listed. If `dilated`, those at stride 1 may have any dilation."""
    windows = set(allowed.split(", "))
    windows |= {f"{text} dilated" for text in windows if dilated and text.endswith(" s1")}

    def test(node: Node, scope: RuleScope) -> str | None:
        text = _window_of(node)
        if text in windows or (patches and _cuts_patches(node)):
            return None
        return None if _pixels_of_global_pool(node) in range(1, whole_square_up_to + 1) else text

    return test


def _pixels_of_global_pool(node: Node) -> int:
    """0 unless it averages the whole of a square feature map, which makes it a global pool."""
    image_size, found = node.inputs[0].shape[2:], node.attributes
    is_global = node.op == "AveragePool" and found["kernel_shape"] == image_size and not any(found["pads"])
    return image_size[0] ** 2 if is_global and len(set(image_size)) == 1 else 0


def window_other_than(window: str) -> RuleTest:
    return lambda node, scope: window if _window_of(node) == window else None


def cuts_no_patches() -> RuleTest:
    return lambda node, scope: _window_of(node) if _cuts_patches(node) else None


def equal_strides() -> RuleTest:
    return lambda node, scope: shape_text(strides) if len(set(strides := node.attributes["strides"])) > 1 else None


def pool_pads() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        found = node.attributes
        if found["kernel_shape"] != (3, 3) or _pixels_of_global_pool(node):
            return None
        top, left, bottom, right = found["pads"]
        widest = {max(top, bottom), max(left, right)}
        fits = widest == {1} or (widest == {0} and found["strides"] != (1, 1))
        return None if fits else f"pads {list(found['pads'])}"

    return test


def deconv_window(sizes: list[int]) -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        kernel, strides = node.attributes["kernel_shape"], node.attributes["strides"]
        return None if len(set(kernel)) == 1 and kernel[0] in sizes and set(strides) == {2} else _window_of(node)

    return test


def deconv_pads() -> RuleTest:
    """A 3x3 kernel may have its padding on one side only, which is what doubles a size with no output padding."""

    def test(node: Node, scope: RuleScope) -> str | None:
        size, pads = node.attributes["kernel_shape"][0], node.attributes["pads"]
        if size > 2 and max(node.attributes["dilations"]) > 1:
            return _window_of(node)
        if size == 3:
            fits = set(map(max, pads[: len(pads) // 2], pads[len(pads) // 2 :])) == {1}
        else:
            fits = set(pads) == {size // 2 - 1}
        return None if fits else f"{_window_of(node)} with pads {list(pads)}"

    return test


def _width_pad(node: Node) -> int:
    pads = node.attributes["pads"]
    return max(pads[len(pads) // 2 - 1], pads[-1])


def pad_within_input() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        pad, width = _width_pad(node), node.inputs[0].shape[-1]
        return f"padding {pad} on a width of {width}" if pad > width else None

    return test


def pad_within_mma() -> RuleTest:
    def test(node: Node, scope: RuleScope) -> str | None:
        pad, lanes = _width_pad(node), scope.deployment.target.mma_side // scope.lane_bytes(node)
        return f"padding {pad} on an MMA of {lanes} lanes" if pad > lanes else None

    return test
