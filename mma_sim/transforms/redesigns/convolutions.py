"""Other forms for a convolution. Each needs retraining."""

from collections.abc import Iterable, Iterator
from typing import Any

from mma_sim.cost_models.conv_forms import ConvMatch, choose_form, next_layers
from mma_sim.cost_models.results import Estimate
from mma_sim.graphs.graph import Node, Shape, Tensor
from mma_sim.graphs.layers import Window
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.sketch import Sketch, describe
from mma_sim.transforms.edits.survey import ChangeType, NetworkSurvey

POINTWISE = {"kernel_shape": (1, 1), "strides": (1, 1), "dilations": (1, 1), "pads": (0, 0, 0, 0)}


def with_other_forms(estimate: Estimate, sites: Iterable[ConvMatch]) -> Estimate:
    """The whole network's estimate with each of `sites` in its other form: a DSC for a standard one, and back."""
    survey = NetworkSurvey(estimate)
    return survey.after([_other_form(survey, site) for site in sites])


def forms_by_the_rule(survey: NetworkSurvey, min_saving: float) -> Iterator[tuple[ChangeType, Edit]]:
    """The other form wherever the paper's rule picks it: a DSC only if that saves `min_saving` of the time."""
    shapes = {site.shape for site in survey.conv_matches}
    decisions = {shape: choose_form(shape, survey.estimate.deployment, min_saving).decision for shape in shapes}
    for site in survey.conv_matches:
        if decisions[site.shape] != site.form:
            yield TO_DSC if site.form == "standard" else TO_STANDARD, _other_form(survey, site)


def add_conv(sketch: Sketch, source: Tensor, result: Tensor | Shape, groups: int, **window: Any) -> Tensor:
    """Add a convolution with new weights."""
    channels = (result.shape if isinstance(result, Tensor) else result)[1]
    weights = sketch.constant("weight", (channels, source.shape[1] // groups, *window["kernel_shape"]), source.dtype)
    return sketch.add("Conv", [source, weights], result, group=groups, **window)


def window_of(node: Node) -> dict[str, Any]:
    return {name: node.attributes[name] for name in POINTWISE}


def _other_form(survey: NetworkSurvey, site: ConvMatch) -> Edit:
    first, result = site.layers[0].node, site.layers[-1].node.outputs[0]
    source, sketch = first.inputs[0], Sketch(survey, first)
    if site.form == "standard":
        shape = source.shape[:2] + result.shape[2:]
        add_conv(sketch, add_conv(sketch, source, shape, source.shape[1], **window_of(first)), result, 1, **POINTWISE)
        return sketch.edit(describe(first))
    add_conv(sketch, source, result, 1, **window_of(first))
    return sketch.edit(f"{describe(first)}, and a 1x1 to {result.shape[1]}")


def _to_dsc(survey: NetworkSurvey) -> Iterator[Edit]:
    """Only where the paper's rule chooses a DSC: a small saving is not worth most of a layer's MACs."""
    sites = [site for site in survey.conv_matches if site.form == "standard"]
    shapes = {site.shape for site in sites}
    decisions = {shape: choose_form(shape, survey.estimate.deployment).decision for shape in shapes}
    return (_other_form(survey, site) for site in sites if decisions[site.shape] == "dsc")


def _to_standard(survey: NetworkSurvey) -> Iterator[Edit]:
    return (_other_form(survey, site) for site in survey.conv_matches if site.form == "dsc")


def _to_square(survey: NetworkSurvey) -> Iterator[Edit]:
    """A kx1 and a 1xk in either order, with or without an activation between them, as one kxk."""
    lines = list(filter(_is_line, survey.nodes("Conv")))
    following_layers = next_layers(survey.estimate) if lines else {}
    paired = set()
    for first in lines:
        following = following_layers.get(first.name)
        if first.name in paired or not following or not _is_line(second := following.node):
            continue
        one, other = window_of(first), window_of(second)
        groups = min(first.attributes["group"], second.attributes["group"])
        if one["kernel_shape"] != other["kernel_shape"][::-1] or first.inputs[0].shape[1] % groups:
            continue
        paired.add(second.name)
        window = {name: tuple(map(max, one[name], other[name])) for name in one}
        sketch = Sketch(survey, first)
        add_conv(sketch, first.inputs[0], second.outputs[0], groups, **window)
        yield sketch.edit(f"{describe(first)}, and a {'x'.join(map(str, other['kernel_shape']))}")


def _is_line(node: Node) -> bool:
    return node.op == "Conv" and len(node.inputs[0].shape) == 4 and Window.of(node)[:2].count(1) == 1


TO_DSC = ChangeType(
    "dsc",
    "Make convolutions separable",
    "Use a depthwise-separable convolution (DSC): a depthwise one with the same kernel, then a 1x1.",
    _to_dsc,
)
TO_STANDARD = ChangeType(
    "standard",
    "Make separable convs standard",
    "Replace a depthwise convolution and its 1x1 by one standard convolution, which uses the MMA better.",
    _to_standard,
)
TO_SQUARE = ChangeType(
    "square", "Factorised kernels to square", "Replace each pair of kx1 and 1xk convolutions by one kxk.", _to_square
)
