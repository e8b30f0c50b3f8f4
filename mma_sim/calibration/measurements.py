"""The published times, each paired with the work that the cost model counts for it. See published/README.md."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import median

from mma_sim.calibration.fitting import Observation
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.conv_forms import conv_node, conv_shape, time_form
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.kernels import KERNELS, Lanes
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import Timeline
from mma_sim.cost_models.work import Work
from mma_sim.designs import shipped_graph
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.layers import Layer, kind_of
from mma_sim.graphs.onnx_reader import read_onnx
from mma_sim.targets import load_target

PAPER_SOC = "tda4vm"
_FOLDER = Path(__file__).parent
# These C7x times include waits that the model leaves out, so they are shown and not fitted.
_DISTURBED_NOTES = ("shares DDR", "tracing on")


@dataclass(frozen=True)
class Measurement:
    source: str
    observation: Observation
    in_fit: bool = True


def published_measurements() -> list[Measurement]:
    return [*_paper_layers(), *_kernels(), *_board_calls(), *_c7x_times(), *_paper_networks()]


def published_rows(name: str) -> list[dict[str, str]]:
    with (_FOLDER / "published" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@cache
def measured_graph(network: str) -> Graph:
    return read_onnx(_FOLDER / "networks" / f"{network}.onnx")


def _board_estimate(network: str, soc: str, bits: int = 8) -> Estimate:
    return estimate_graph(measured_graph(network), Deployment(load_target(soc), bits))


def _paper_layers() -> Iterator[Measurement]:
    for row in published_rows("paper_layers"):
        size = f"{row['width']}x{row['height']}"
        shape = conv_shape(size, int(row["channels"]), int(row["out_channels"]), int(row["stride"]))
        estimate = time_form(row["form"], shape, Deployment(load_target(PAPER_SOC)))
        name = f"{size} {shape.channels} to {shape.out_channels} {row['form']}"
        if row["step"]:
            estimate = replace(estimate, timeline=Timeline((estimate.layers[int(row["step"])],)))
            name += f": {estimate.layers[0].name}"
        observation = Observation.of(estimate, name, f"layers at {size}", float(row["time_us"]), "simulator_us")
        yield Measurement("paper layers", replace(observation, spread=0.03))


def _kernels() -> Iterator[Measurement]:
    for row in published_rows("kernels"):
        target, node = load_target(row["soc"]), _kernel_node(row)
        layer = Layer(node, kind_of(node), (node,), node.feature_inputs, node.outputs)
        lanes = Lanes(target.mma_side * 8 // int(row["bits"]), target)
        work = Work({}, {}, {**KERNELS[layer.kind](layer, lanes), "kernel_call": 1}, {})
        name = "{op} {kernel}x{kernel} s{stride} {in_channels} to {out_channels}, {bits}-bit".format(**row)
        time_us = target.microseconds(int(row["cycles"]))
        yield Measurement(
            "kernels", Observation(name, f"{row['op']} kernels", Deployment(target), (work,), time_us, 0.15)
        )


def _kernel_node(row: dict[str, str]) -> Node:
    """The operator of one kernel call, which works through `rows` x `columns` positions."""
    kernel, stride, inputs, outputs, rows, columns = (
        int(row[key]) for key in ("kernel", "stride", "in_channels", "out_channels", "rows", "columns")
    )
    if row["op"] in ("matmul", "fully_connected"):
        operands = [Tensor("x", (columns, inputs)), Tensor("weight", (inputs, outputs), constant=True)]
        operands += [Tensor("bias", (outputs,), constant=True)] * (row["op"] == "fully_connected")
        return Node("kernel", "Gemm", tuple(operands), (Tensor("y", (columns, outputs)),), {"transA": 0})
    source = Tensor("x", (1, inputs, rows * stride, columns * stride))
    is_depthwise = row["op"] == "depthwise_conv"
    node = conv_node("kernel", source, None if is_depthwise else outputs, (kernel, kernel), (stride, stride))
    if row["op"] != "deconv":
        return node
    weights = Tensor("weight", (inputs, outputs, kernel, kernel), constant=True)
    return replace(node, op="ConvTranspose", inputs=(Tensor("x", (1, inputs, rows, columns)), weights))


def _board_calls() -> Iterator[Measurement]:
    for row in published_rows("networks"):
        network = row["network"]
        estimate = _board_estimate(network, row["soc"])
        observation = Observation.of(estimate, network, network, float(row["time_ms"]) * 1e3, "latency_us")
        # A detector's published time includes box decoding, which its graph leaves out.
        works = (*observation.works, Work(arm={"detection": float(row["tail_ms"]) > 0}))
        yield Measurement("board calls", replace(observation, works=works), row["reference"] == "yes")


def _c7x_times() -> Iterator[Measurement]:
    figures: dict[tuple[str, str, int, str, bool], list[float]] = {}
    for row in published_rows("published"):
        if row["kind"] != "board_call":
            disturbed = any(note in row["note"] for note in _DISTURBED_NOTES)
            key = row["soc"], row["network"], int(row["bits"]), row["kind"], disturbed
            figures.setdefault(key, []).append(float(row["time_ms"]) * 1e3)
    for (soc, network, bits, kind, disturbed), times_us in figures.items():
        name = network + (", perfsim" if kind == "perfsim" else "") + (", 16-bit" if bits == 16 else "")
        estimate = _board_estimate(network, soc, bits)
        observation = Observation.of(
            estimate, name, network, median(times_us), "board_us" if kind == "board_c7x" else "simulator_us"
        )
        yield Measurement("C7x times", replace(observation, spread=0.12), in_fit=not disturbed)


def _paper_networks() -> Iterator[Measurement]:
    for row in published_rows("paper_networks"):
        network = row["network"]
        estimate = estimate_graph(shipped_graph(row["graph"]), Deployment(load_target(PAPER_SOC)))
        observation = Observation.of(estimate, network, network, float(row["time_ms"]) * 1e3, "simulator_us")
        yield Measurement("paper networks", observation, row["in_fit"] == "yes")
