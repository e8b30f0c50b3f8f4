"""What an estimate holds. Totals are derived from the layers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from mma_sim.cost_models.deployment import Deployment
from mma_sim.cost_models.offload import Offload, Refusal
from mma_sim.cost_models.work import Counts, Work, cycles_of, prices_in_cycles
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Shape, Tensor
from mma_sim.graphs.layers import MATRIX_KINDS, Kind, Layer, learned_tensors

if TYPE_CHECKING:
    import pandas

# No published time constrains these kernels: their formulas are reasoned from the hardware.
_UNMEASURED_KINDS = frozenset(
    {Kind.LOOKUP, Kind.TRANSPOSE, Kind.SOFTMAX, Kind.NORM, Kind.ARGMAX, Kind.DETECTION, Kind.UNKNOWN}
)
_TOTAL_KEYS = (
    *("model", "target", "bits", "time_us", "call_time_us", "dispatch_time_us", "error_band", "frames_per_s"),
    *("complete", "macs", "parameters", "weight_bytes", "ddr_bytes", "l3_peak_bytes", "l3_demand_bytes"),
    *("utilisation", "layer_count", "subgraph_count"),
)
_LAYER_KEYS = (
    *("name", "op", "kind", "output_shape", "macs", "cycles", "time_us", "unit", "bound", "bits"),
    *("setup_cycles", "fill_cycles", "compute_cycles", "transfer_cycles", "utilisation"),
    *("weight_bytes", "l3_bytes", "ddr_bytes", "l3_live_bytes", "measured", "module_path", "onnx_names"),
)


class Term(NamedTuple):
    """One line of a layer's bill."""

    phase: str  # setup, fill, compute or transfer
    item: str
    count: float  # type: ignore[assignment]
    cycles_each: float


class LayerEstimate(NamedTuple):
    """One layer's cost: cycles = setup + fill + max(compute, transfer)."""

    layer: Layer
    work: Work
    cycles: int
    time_us: float
    setup_cycles: float
    fill_cycles: float
    compute_cycles: float
    transfer_cycles: float
    bits: int
    macs: int
    utilisation: float  # of the MMA's peak at this precision, over the whole layer
    weight_bytes: int
    l3_live_bytes: int  # feature maps held in L3 while it runs
    live_bytes: int  # the same if L3 had no limit
    spill_bytes: int  # of its output, sent to DDR for want of room
    refusals: tuple[Refusal, ...]  # empty if TIDL runs all its nodes on the C7x
    on_arm: bool  # false where TIDL refuses only a cast or reshape of its result
    arm_time_us: float | None  # the user's figure for the refused work, which counts in the call time

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def op(self) -> str:
        return self.layer.node.op

    @property
    def kind(self) -> Kind:
        return self.layer.kind

    @property
    def output_shape(self) -> Shape:
        return self.layer.outputs[0].shape

    @property
    def module_path(self) -> str:
        return self.layer.node.module_path

    @property
    def onnx_names(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.layer.source_nodes)

    @property
    def unit(self) -> str:
        return "arm" if self.on_arm else "mma" if self.kind in MATRIX_KINDS else "vector"

    @property
    def bound(self) -> str:
        """The largest part of its time: compute, memory or setup."""
        memory_cycles = self.fill_cycles + self.transfer_cycles
        if self.setup_cycles > max(self.compute_cycles, memory_cycles):
            return "setup"
        return "compute" if self.compute_cycles >= memory_cycles else "memory"

    @property
    def l3_bytes(self) -> int:
        """Read from L3 into L2."""
        return round(self.work.fill.get("l3_byte", 0) + self.work.transfer.get("l3_byte", 0))

    @property
    def ddr_bytes(self) -> int:
        """Moved to or from DDR, weights included."""
        return round(self.work.fill.get("ddr_byte", 0) + self.work.transfer.get("ddr_byte", 0))

    @property
    def measured(self) -> bool:
        """Whether published times back the formula for this kind of layer."""
        two_maps = self.kind is Kind.MATMUL and len(self.layer.inputs) > 1
        return self.kind not in _UNMEASURED_KINDS and not two_maps

    @property
    def complete(self) -> bool:
        """Whether its time is known, and not a lower bound."""
        return self.arm_time_us is not None or (not self.refusals and self.kind is not Kind.UNKNOWN)

    def to_dict(self) -> dict[str, Any]:
        return {key: _plain(getattr(self, key)) for key in _LAYER_KEYS}

    def __repr__(self) -> str:
        return f"LayerEstimate(name={self.name!r}, op={self.op!r}, time_us={self.time_us:.2f})"


@dataclass(frozen=True)
class Estimate:
    """How one network runs on one core. `time_us` is the C7x time, and `call_time_us` what an application sees."""

    graph: Graph
    deployment: Deployment
    layers: tuple[LayerEstimate, ...] = field(repr=False)
    offload: Offload = field(repr=False)
    call_work: Counts = field(repr=False)  # what a call adds to the C7x time

    @property
    def model(self) -> str:
        return self.graph.name

    @property
    def target(self) -> str:
        return self.deployment.target.name

    @property
    def bits(self) -> int:
        return self.deployment.bits

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.graph.outputs

    @cached_property
    def cycles(self) -> int:
        return sum(layer.cycles for layer in self.layers)

    @property
    def time_us(self) -> float:
        return self.deployment.target.microseconds(self.cycles)

    @property
    def call_time_us(self) -> float:
        target = self.deployment.target
        overhead_us = target.microseconds(cycles_of(self.call_work, prices_in_cycles(target)))
        return self.time_us + overhead_us + sum(layer.arm_time_us or 0 for layer in self.layers)

    @property
    def dispatch_time_us(self) -> float:
        """The part of the call time that a board's C7x spends between layers. perfsim and `time_us` leave it out."""
        target = self.deployment.target
        return target.microseconds(self.call_work["dispatch"] * target.constants["dispatch_cycles"])

    @property
    def frames_per_s(self) -> float | None:
        """With calls overlapped and the whole core to itself; None if nothing runs on the C7x."""
        return self.batch * 1e6 / self.time_us if self.cycles else None

    @property
    def batch(self) -> int:
        """Frames in one call: the first axis of the first input, if that is a batch of images."""
        shape = self.graph.inputs[0].shape if self.graph.inputs else ()
        return shape[0] if len(shape) >= 4 else 1

    @property
    def error_band(self) -> float:
        """The mean error on networks that were left out of the fit, as a fraction of the time."""
        return self.deployment.target.error_band

    @property
    def incomplete_layers(self) -> tuple[LayerEstimate, ...]:
        """The layers that make the times a lower bound: left to the Arm cores, or without a model."""
        return tuple(layer for layer in self.layers if not layer.complete)

    @property
    def complete(self) -> bool:
        return not self.incomplete_layers

    @property
    def macs(self) -> int:
        return sum(layer.macs for layer in self.layers)

    @property
    def parameters(self) -> int:
        """Learned values, each shared tensor once. An exporter that folds batch norms away lowers this a little."""
        sizes: dict[str, int] = {}
        for node in self.graph.nodes:
            sizes.update(
                (tensor.name, tensor.elements) for tensor in learned_tensors(node) if tensor.parameters is None
            )
            sizes.update(source for tensor in node.inputs for source in tensor.parameters or ())
        return sum(sizes.values())

    @property
    def weight_bytes(self) -> int:
        return sum(layer.weight_bytes for layer in self.layers)

    @property
    def ddr_bytes(self) -> int:
        return sum(layer.ddr_bytes for layer in self.layers)

    @property
    def l3_peak_bytes(self) -> int:
        return max((layer.l3_live_bytes for layer in self.layers), default=0)

    @property
    def l3_demand_bytes(self) -> int:
        """The L3 that would hold every live feature map with no spill."""
        return max((layer.live_bytes for layer in self.layers), default=0)

    @property
    def utilisation(self) -> float:
        return sum(layer.utilisation * layer.cycles for layer in self.layers) / max(self.cycles, 1)

    @property
    def layer_count(self) -> int:
        """The MMANet paper's count: convolutions and matrix products."""
        return sum(layer.kind in MATRIX_KINDS for layer in self.layers)

    @property
    def subgraph_count(self) -> int:
        return self.offload.subgraph_count

    def terms(self, layer: LayerEstimate) -> list[Term]:
        """How a layer's cycles add up."""
        prices = prices_in_cycles(self.deployment.target)
        return [
            Term(phase, item, count, prices[item])
            for phase, counts in layer.work._asdict().items()
            for item, count in counts.items()
            if count
        ]

    def time_by_module(self, depth: int = 1) -> dict[str, float]:
        """Microseconds for each PyTorch submodule `depth` levels down. The top module's own work is under ""."""
        if depth < 1:
            raise InputError(f"depth must be 1 or more, not {depth}")
        times_us: dict[str, float] = {}
        for layer in self.layers:
            path = ".".join(layer.module_path.split(".")[:depth])
            times_us[path] = times_us.get(path, 0) + layer.time_us
        return times_us

    def totals(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _TOTAL_KEYS}

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim estimate --format json` prints."""
        return self.totals() | {
            "tidl_release": self.offload.release,
            "inputs": [{"name": tensor.name, "shape": list(tensor.shape)} for tensor in self.graph.inputs],
            "outputs": [{"name": tensor.name, "shape": list(tensor.shape)} for tensor in self.outputs],
            "incomplete_layers": [layer.name for layer in self.incomplete_layers],
            "fallbacks": [{"layer": layer.name, **vars(why)} for layer in self.layers for why in layer.refusals],
            "warnings": [{"layer": name, **vars(why)} for name, whys in self.offload.warnings.items() for why in whys],
            "subgraphs_needed": self.offload.subgraphs_needed,
            "layers": [layer.to_dict() for layer in self.layers],
            "nodes": self.offload.verdicts(self.graph, [layer.layer for layer in self.layers]),
        }

    def to_frame(self) -> "pandas.DataFrame":
        """One row a layer."""
        import pandas

        return pandas.DataFrame([layer.to_dict() for layer in self.layers], columns=_LAYER_KEYS)

    def __repr__(self) -> str:
        return f"Estimate(model={self.model!r}, target={self.target!r}, time_us={self.time_us:.1f})"


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else str(value) if isinstance(value, Kind) else value
