"""The optional additions to a model, and the latency that each saves."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import onnx
import onnx_ir as ir

from mma_sim.compiler.passes import compile_graph
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.deploying.additions import labelling_of
from mma_sim.deploying.compile_options import with_tidl_names
from mma_sim.deploying.freezing import with_shapes
from mma_sim.deploying.heads import Detector
from mma_sim.deploying.results import OptionSaving
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph
from mma_sim.graphs.onnx_reader import graph_from_proto
from mma_sim.transforms.onnx.additions import Labelling, add_uint8_input, add_uint8_labels
from mma_sim.transforms.pixels import ImageInput, PixelScaling

Addition = Callable[[ir.Model], None]


def bytes_in_of(
    whole: Graph, image: ImageInput | None, normalisation: PixelScaling | None
) -> tuple[ImageInput, PixelScaling] | None:
    """The arguments for `add_uint8_input`; None if the model takes uint8 already."""
    if image is None or image.tensor not in whole.inputs:
        raise InputError("--uint8-input is for an image, and this model has no input like 1x3xHxW or 1x1xHxW")
    if image.tensor.dtype == "uint8":
        return None
    if normalisation is None:
        raise InputError(
            "--uint8-input needs --mean and --scale, which this model does not record: its input is "
            "(pixel - mean) * scale, with pixels from 0 to 255. For inputs from 0 to 1, give --scale 1/255"
        )
    return image, normalisation


def additions_for(bytes_in: tuple[ImageInput, PixelScaling] | None, labelling: Labelling | None) -> dict[str, Addition]:
    additions: dict[str, Addition] = {}
    if bytes_in:
        additions["uint8_input"] = lambda model: add_uint8_input(model, *bytes_in)
    if labelling:
        additions["uint8_labels"] = lambda model: add_uint8_labels(model, labelling)
    return additions


def hinted_additions(
    whole: Graph, part: Graph, image: ImageInput | None, normalisation: PixelScaling | None, detector: Detector | None
) -> dict[str, Addition]:
    """The additions that suit the model, whether or not they were chosen. Labels are suggested only for a segmenter."""
    bytes_in = labelling = None
    with suppress(InputError):
        bytes_in = bytes_in_of(whole, image, normalisation or PixelScaling())
    if not detector and len(part.outputs) == 1 and len(part.outputs[0].shape) > 2:
        with suppress(InputError):
            labelling = labelling_of(part, image)
    return additions_for(bytes_in, labelling)


def with_additions(
    model: ir.Model, rewritten: Estimate, name: str, chosen: Mapping[str, Addition], hinted: Mapping[str, Addition]
) -> tuple[onnx.ModelProto, Estimate, tuple[OptionSaving, ...]]:
    """The finished model and its estimate, and what each chosen addition saved or each other one would."""

    def estimate(candidate: ir.Model) -> Estimate:
        graph = graph_from_proto(ir.to_proto(candidate), name)
        return estimate_graph(graph, with_tidl_names(compile_graph(graph, rewritten.deployment)))

    savings, latest = [], estimate(model)
    for option, add in chosen.items():
        add(model)
        earlier, latest = latest, estimate(model)
        savings.append(OptionSaving(option, True, earlier.call_time_us - latest.call_time_us))
    for option, add in hinted.items():
        if option not in chosen:
            add(trial := model.clone())
            savings.append(OptionSaving(option, False, latest.call_time_us - estimate(trial).call_time_us))
    final = with_shapes(model)
    return final, estimate_graph(graph_from_proto(final, name), latest.deployment), tuple(savings)
