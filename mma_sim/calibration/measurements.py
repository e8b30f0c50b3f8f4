"""The published times, each paired with the work that the cost model counts for it. See published/README.md."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from mma_sim.calibration.fitting import Observation
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.passes import compile_graph
from mma_sim.compiler.plan import ExecutionPlan, PartBoundary
from mma_sim.cost_models.conv_forms import conv_node, conv_shape, time_form
from mma_sim.cost_models.estimating import estimate_graph, estimate_plan
from mma_sim.cost_models.kernels import KERNELS, Lanes
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.work import TimeTotal, Work
from mma_sim.designs import shipped_graph
from mma_sim.graphs.graph import Graph, Node, Tensor
from mma_sim.graphs.graph_file import read_graph_file
from mma_sim.graphs.layers import Layer, kind_of
from mma_sim.targets import load_target

BOARD_LATENCIES = "board latencies"
ARM_LATENCIES = "Arm latencies"
SIMULATOR_TIMES = "simulator times"

_FOLDER = Path(__file__).parent
GRAPHS_FOLDER = _FOLDER / "graphs"
_PAPER_SOC, _PAPER_RELEASE = "tda4vm", "8.6"  # the oldest release here; the paper's is not stated
_KERNELS_RELEASE = "9.2"

# By the `kind` of a row: its source, the total that it timed, and how far a perfect model might still miss it.
_KINDS: dict[str, tuple[str, TimeTotal, float]] = {
    "board_call": (BOARD_LATENCIES, "latency_us", 0.07),
    "board_c7x": ("board times", "board_us", 0.09),
    "perfsim": (SIMULATOR_TIMES, "simulator_us", 0.09),
}
_ARM_SPREADS = {"yes": 0.08, "doubtful": 0.2, "no": 0.2}


@dataclass(frozen=True)
class Measurement:
    source: str
    observation: Observation
    in_fit: bool = True
    plan: ExecutionPlan | None = None  # for the latency of a whole network, whose interval can be checked


def published_measurements() -> list[Measurement]:
    return [*_networks(), *_paper_networks(), *_subgraphs(), *_arm_networks(), *_paper_layers(), *_kernels()]


@cache
def published_rows(name: str) -> list[dict[str, str]]:
    with (_FOLDER / "published" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@cache
def measured_graph(network: str) -> Graph:
    return read_graph_file(GRAPHS_FOLDER / f"{network}.jsonl")


def measured_deployment(row: dict[str, str]) -> Deployment:
    """How the network of a row was compiled."""
    facts, bits = _graph_facts(row["network"]), int(row["bits"])
    layers, weights = (tuple(facts[key].split()) if bits == 8 else () for key in ("layers_16bit", "weights_16bit"))
    is_detector = facts["detector"] == "yes"
    return Deployment(load_target(row["soc"]), bits, layers, weights, tidl=row["tidl"], detection_layer=is_detector)


def _graph_facts(network: str) -> dict[str, str]:
    return next(row for row in published_rows("graphs") if row["network"] == network)


def _observation(row: dict[str, str], estimate: Estimate, total: TimeTotal, spread: float) -> Observation:
    name = row["network"] + (", 16-bit" if estimate.bits == 16 else "")
    family = _graph_facts(row["network"])["family"]
    return replace(Observation.of(estimate, name, family, float(row["time_ms"]) * 1e3, total), spread=spread)


def _networks() -> Iterator[Measurement]:
    for row in published_rows("networks"):
        source, total, spread = _KINDS[row["kind"]]
        estimate = estimate_graph(measured_graph(row["network"]), measured_deployment(row))
        plan = estimate.plan if total == "latency_us" else None
        yield Measurement(source, _observation(row, estimate, total, spread), plan=plan)


def _arm_networks() -> Iterator[Measurement]:
    for row in published_rows("arm"):
        deployment = Deployment(load_target(row["soc"]), deny=("*",), arm_threads=int(row["threads"]))
        estimate = estimate_graph(measured_graph(row["network"]), deployment)
        observation = _observation(row, estimate, "latency_us", _ARM_SPREADS[row["in_fit"]])
        name = f"{observation.name}, {row['threads']} thread(s)"
        yield Measurement(ARM_LATENCIES, replace(observation, name=name), row["in_fit"] != "no", estimate.plan)


def _subgraphs() -> Iterator[Measurement]:
    for row in published_rows("subgraphs"):
        estimate = estimate_graph(measured_graph(row["network"]), measured_deployment(row))
        layers = [layer for layer in estimate.layers if layer.subgraph == int(row["subgraph"])]
        whole = _observation(row, estimate, "simulator_us", 0.15)
        works = tuple(layer.work.timed_as("simulator_us") for layer in layers)
        name = f"{whole.name}, subgraph {row['subgraph']}"
        yield Measurement("simulator subgraphs", replace(whole, name=name, works=works))


def _paper_networks() -> Iterator[Measurement]:
    """The paper ran every layer on the C7x, on inputs and outputs that were in TIDL's own format."""
    deployment = Deployment(load_target(_PAPER_SOC), tidl=_PAPER_RELEASE)
    for row in published_rows("paper_networks"):
        network, graph = row["network"], shipped_graph(row["graph"])
        unconverted = PartBoundary(in_ddr=frozenset(tensor.name for tensor in graph.inputs + graph.outputs))
        estimate = estimate_plan(compile_graph(graph, deployment, unconverted, all_on_c7x=True))
        observation = Observation.of(estimate, network, network, float(row["time_ms"]) * 1e3, "simulator_us")
        yield Measurement(SIMULATOR_TIMES, observation, row["in_fit"] == "yes")


def _paper_layers() -> Iterator[Measurement]:
    deployment = Deployment(load_target(_PAPER_SOC), tidl=_PAPER_RELEASE)
    for row in published_rows("paper_layers"):
        size = f"{row['width']}x{row['height']}"
        shape = conv_shape(size, int(row["channels"]), int(row["out_channels"]), int(row["stride"]))
        layers = time_form(row["form"], shape, deployment).layers
        name = f"{size} {shape.channels} to {shape.out_channels} {row['form']}"
        if row["step"]:
            layers = (layers[int(row["step"])],)
            name += f": {layers[0].name}"
        works = tuple(layer.work.timed_as("simulator_us") for layer in layers)
        observation = Observation(name, f"layers at {size}", deployment, works, float(row["time_us"]), 0.03)
        yield Measurement("paper layers", observation)


def _kernels() -> Iterator[Measurement]:
    for row in published_rows("kernels"):
        target, node = load_target(row["soc"]), _kernel_node(row)
        layer = Layer(node, kind_of(node), (node,), node.feature_inputs, node.outputs)
        lanes = Lanes(target.mma_side * 8 // int(row["bits"]), target)
        work = Work({}, {}, {**KERNELS[layer.kind](layer, lanes), "kernel_call": 1}, {})
        name = "{op} {kernel}x{kernel} s{stride} {in_channels} to {out_channels}, {bits}-bit".format(**row)
        time_us = target.microseconds(int(row["cycles"]))
        deployment = Deployment(target, tidl=_KERNELS_RELEASE)
        yield Measurement("kernels", Observation(name, f"{row['op']} kernels", deployment, (work,), time_us, 0.15))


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
