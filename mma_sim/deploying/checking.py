"""Running the model to deploy beside the original, in onnxruntime."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.edit import Array
from mma_sim.transforms.onnx import agreement
from mma_sim.transforms.onnx.additions import Labelling
from mma_sim.transforms.pixels import ImageInput, PixelScaling


class ReferenceOutputs:
    """What the original computes from seeded inputs, which the model to deploy must match."""

    def __init__(
        self, original: onnx.ModelProto, whole: Graph, part: Graph, bytes_in: tuple[ImageInput, PixelScaling] | None
    ) -> None:
        """`original` must output the tensors at both ends of `part`. With `bytes_in`, the new model takes uint8."""
        inputs = agreement.seeded_inputs(whole.inputs)
        pixels = {}
        if bytes_in:
            tensor = bytes_in[0].tensor
            pixels = agreement.seeded_inputs([replace(tensor, dtype="uint8")])
            inputs[tensor.name] = _normalised(pixels[tensor.name], *bytes_in)
        try:
            results = agreement.run(original, inputs)
        except agreement.RunError as error:
            raise InputError(f"onnxruntime cannot run {whole.name}, and TIDL runs inside it: {error}") from None
        entering = {tensor.name for tensor in part.inputs}
        inputs, results = _in_float32(inputs), _in_float32(results)
        self._inputs = inputs | results | pixels
        self._expected = {name: values for name, values in results.items() if name not in entering}
        tensors = (tensor for node in part.nodes for tensor in node.outputs)
        self._tolerance = agreement.tolerance(agreement.MODEL_TOLERANCE, tensors)

    def check(self, model: onnx.ModelProto, labelling: Labelling | None) -> float:
        """The largest difference from the original's outputs, as a share of an output's largest value."""
        found = self._run(model, [labelling.output.name] if labelling else [])
        errors = {name: agreement.difference(expected, found[name]) for name, expected in self._expected.items()}
        if labelling:
            name = model.graph.output[0].name
            errors[name] = _label_error(self._expected[labelling.output.name], found[name], labelling.class_axis)
        for name, error in errors.items():
            if error > self._tolerance:
                raise InputError(
                    f"the output '{name}' would differ from the original's by {error:.2g}, "
                    f"where {self._tolerance:g} is allowed, so nothing was written"
                )
        return max(errors.values(), default=0.0)

    def _run(self, model: onnx.ModelProto, inner_names: Sequence[str]) -> dict[str, Array]:
        """The model's outputs and some inner tensors. A model is large, so it is changed and restored, not copied."""
        output_count = len(model.graph.output)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner_names)
        try:
            return agreement.run(model, self._inputs)
        except agreement.RunError as error:
            raise InputError(f"the model to deploy does not run, so nothing was written: {error}") from None
        finally:
            del model.graph.output[output_count:]


def _in_float32(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The model to deploy has no float16."""
    return {
        name: values.astype(np.float32) if isinstance(values, np.ndarray) and values.dtype == np.float16 else values
        for name, values in arrays.items()
    }


def _normalised(pixels: Array, image: ImageInput, normalisation: PixelScaling) -> Array:
    mean, scale = (np.array(values, np.float32) for values in normalisation)
    channels_last = np.moveaxis(pixels, image.channel_axis, -1)
    return np.ascontiguousarray(np.moveaxis((channels_last - mean) * scale, -1, image.channel_axis), image.tensor.dtype)


def _label_error(expected: Array, labels: Array, class_axis: int | None) -> float:
    """Rounding may break a tie either way, so a label is judged by how far its score is below the best."""
    if class_axis is None:
        return agreement.difference(expected.astype(np.int64), labels.astype(np.int64))
    chosen = np.take_along_axis(expected, labels.astype(np.intp), class_axis)
    return agreement.difference(expected.max(class_axis, keepdims=True), chosen)
