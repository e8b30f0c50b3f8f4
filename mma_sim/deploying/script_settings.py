"""What the two scripts read from settings.json."""

from collections.abc import Sequence
from typing import Any

import onnx

from mma_sim.cost_models.results import Estimate
from mma_sim.deploying.compile_options import deny_lists
from mma_sim.transforms.pixels import ZERO_TO_ONE, PixelScaling, image_input


def script_settings(estimate: Estimate, model: onnx.ModelProto, normalisation: PixelScaling | None) -> dict[str, Any]:
    target, image = estimate.deployment.target, image_input(estimate.graph)
    pixels = None
    if image:
        applied = PixelScaling() if image.tensor.dtype == "uint8" else normalisation or ZERO_TO_ONE
        pixels = {"input": image.tensor.name, "channel_axis": image.channel_axis, **applied._asdict()}
    return {
        "soc_names": [target.soc, *target.aliases],
        "deployment": _deployment_cells(estimate, model),
        "inputs": {tensor.name: {"shape": tensor.shape, "dtype": tensor.dtype} for tensor in estimate.graph.inputs},
        "image": pixels,
        "predicted_subgraphs": estimate.subgraph_count,
        "predicted_latency_ms": estimate.call_time_us / 1e3,
        "predicted_latency_interval_ms": [time_us / 1e3 for time_us in estimate.call_time_interval_us],
    }


def _deployment_cells(estimate: Estimate, model: onnx.ModelProto) -> dict[str, str | int]:
    """How model.onnx is compiled, as the columns of a table of times. `mmasim`'s options have the same names."""
    deployment = estimate.deployment
    types, nodes = deny_lists(estimate.plan, model)
    return {
        "tidl": deployment.tidl,
        "bits": deployment.bits,
        "layers_16bit": _list_cell(deployment.layers_16bit),
        "weights_16bit": _list_cell(deployment.weights_16bit),
        "deny": _list_cell(types + nodes),
        "arm_threads": deployment.arm_cores_used,
        "detection_layer": {None: "", True: "yes", False: "no"}[deployment.detection_layer],
    }


def _list_cell(names: Sequence[str]) -> str:
    """An empty first item keeps a spreadsheet from taking a name for a formula."""
    text = ",".join(names)
    return f",{text}" if text.startswith(("=", "+", "-", "@")) else text
