"""A graph with some convolutions in their other form. It is for timing: the new layers would need training."""

from collections.abc import Iterable
from dataclasses import replace

from mma_sim.cost_models.conv_forms import ConvSite, conv_node
from mma_sim.graphs.graph import Graph, Node


def with_forms_swapped(graph: Graph, sites: Iterable[ConvSite]) -> Graph:
    """Make each standard convolution of `sites` a DSC, and each DSC a standard one. Outputs keep their names."""
    replacements = {site.layers[-1].name: _other_form(site) for site in sites}
    needed = set(graph.output_names)
    kept = []
    # A merged DSC leaves its depthwise half, and the norm and activation after that, with no reader.
    for node in reversed([new for old in graph.nodes for new in replacements.get(old.name, (old,))]):
        if any(tensor.name in needed for tensor in node.outputs):
            needed.update(tensor.name for tensor in node.inputs)
            kept.append(node)
    return replace(graph, nodes=tuple(reversed(kept)))


def _other_form(site: ConvSite) -> tuple[Node, ...]:
    first, last = site.layers[0].node, site.layers[-1].node
    source, kernel, out_channels = first.inputs[0], first.attributes["kernel_shape"], site.shape.out_channels
    if site.form == "dsc":
        weights = conv_node(f"{last.name}:standard", source, out_channels, kernel).inputs[1]
        return (replace(last, inputs=(source, weights, *last.inputs[2:]), attributes={**first.attributes, "group": 1}),)
    depthwise = conv_node(f"{first.name}:depthwise", source, None, kernel)
    between = replace(depthwise.outputs[0], shape=source.shape[:2] + first.outputs[0].shape[2:])
    pointwise = conv_node(f"{first.name}:pointwise", between, out_channels, (1, 1))
    attributes = {**first.attributes, "group": site.shape.channels}
    return (
        replace(depthwise, outputs=(between,), attributes=attributes, module_path=first.module_path),
        replace(first, inputs=(*pointwise.inputs, *first.inputs[2:]), attributes=pointwise.attributes),
    )
