"""The plan's layers under the names that TIDL's layer-info file gives them.

A layer is named after its output tensor X. Of the layers that TIDL adds, `X_netFormat` converts the input X, `X_det` is
the detection layer, and `X_TIDL_0` is the first step of a large Resize. Where X is an output, its conversion takes the
name X, and the layer that computes it becomes `X_netFormat`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.layers import LayerKind

CONVERTED = "_netFormat"
DETECTIONS = "_det"
_OUTSIDE = "/outside"
_STEP = re.compile(r"(.+)_TIDL_(\d{1,3})")


def converted_tensor(conversion: LayerEstimate) -> str:
    """The name of the subgraph's input or output that `conversion` converts."""
    return conversion.layer.outputs[0].name.removesuffix(_OUTSIDE)


class TidlNames:
    def __init__(self, layers: Sequence[LayerEstimate]) -> None:
        own = [layer for layer in layers if layer.kind is not LayerKind.CONVERT]
        self._writers = {alias: layer for layer in own for alias in layer.layer.aliases}
        # Where a node and a tensor share a name, the log means the tensor.
        self._writers |= {name: layer for layer in own for name in _tensors_written(layer)}
        self._steps: dict[tuple[str, ...], list[LayerEstimate]] = {}
        for layer in own:
            self._steps.setdefault(layer.onnx_names, []).append(layer)
        self._conversions = {
            (layer.subgraph, converted_tensor(layer)): layer for layer in layers if layer.op == "DataConvert"
        }
        self._detection = next((layer for layer in own if layer.kind is LayerKind.DETECTION), None)
        self._reformats = [layer for layer in layers if layer.op == "OdOutputReformat"]

    def layers_by_index(self, names: Mapping[int, str]) -> dict[int, LayerEstimate]:
        """The layer for each entry of one subgraph's layer-info that has one."""
        found = {index: layer for index, name in names.items() if (layer := self._writer(name))}
        subgraphs = Counter(layer.subgraph for layer in found.values() if not layer.on_arm)
        subgraph = max(subgraphs, key=subgraphs.__getitem__, default=0)
        indices = {name: index for index, name in names.items()}
        for index, name in names.items():
            if name.endswith(CONVERTED) and name not in self._writers:
                tensor = name.removesuffix(CONVERTED)
                conversion, later_index = self._conversions.get((subgraph, tensor)), indices.get(tensor, -1)
                if later_index > index and tensor in self._writers:
                    found[index] = found.pop(later_index)
                if conversion:
                    found[max(index, later_index)] = conversion
        return found | self._detection_layers(names)

    def _writer(self, name: str) -> LayerEstimate | None:
        if name in self._writers:
            return self._writers[name]
        if (step := _STEP.fullmatch(name)) and step[1] in self._writers:
            steps = self._steps[self._writers[step[1]].onnx_names]
            return steps[min(int(step[2]), len(steps) - 1)]
        return None

    def _detection_layers(self, names: Mapping[int, str]) -> dict[int, LayerEstimate]:
        """These take the names of outputs that a model cut at its heads does not have, so they go by their order."""
        candidates = (index for index, name in names.items() if name.endswith(DETECTIONS) and name not in self._writers)
        first = min(candidates, default=None)
        if first is None or self._detection is None:
            return {}
        found = {first: self._detection}
        for index in sorted(index for index in names if index > first):
            if self._reformats and self._writers.get(names[index], self._detection) is self._detection:
                found[index] = self._reformats[min(len(found), len(self._reformats)) - 1]
        return found


def _tensors_written(layer: LayerEstimate) -> Iterator[str]:
    """Its outputs and those of the nodes fused into it. Each Slice of a Split lists the nodes of them all."""
    nodes, names = layer.layer.source_nodes, {tensor.name for tensor in layer.layer.outputs}
    is_piece = layer.op == "Slice" and nodes[0].op == "Split"
    for node in nodes:
        if not is_piece or any(tensor.name in names for tensor in node.inputs):
            names.update(tensor.name for tensor in node.outputs)
    yield from names
