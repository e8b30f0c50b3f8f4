"""What an estimate holds. Its times are those of the timeline, and its verdicts those of the plan."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.plan import ExecutionPlan
from mma_sim.cost_models.timeline import LAYER_KEYS, Breakdown, LayerEstimate, Timeline
from mma_sim.cost_models.uncertainty import Interval, interval
from mma_sim.cost_models.work import TimeTotal, cycles_per_unit
from mma_sim.errors import InputError
from mma_sim.graphs.graph import Graph, Tensor
from mma_sim.graphs.layers import MATRIX_KINDS, learned_tensors

if TYPE_CHECKING:
    import pandas

_TOTAL_KEYS = (
    *("model", "target", "bits", "tidl", "timing", "time_us", "board_time_us", "call_time_us"),
    *("conversion_time_us", "dispatch_time_us", "arm_time_us", "copy_time_us", "error_band", "frames_per_s"),
    *("complete", "macs", "parameters", "weight_bytes", "ddr_bytes", "l3_peak_bytes", "l3_demand_bytes"),
    *("utilisation", "layer_count", "subgraph_count", "detection_layer_assumed"),
)
_INTERVAL_KEYS = ("time_interval_us", "board_time_interval_us", "call_time_interval_us")


class CostTerm(NamedTuple):
    """One line of a layer's breakdown."""

    phase: str  # setup, fill, compute, transfer, dispatch or arm
    item: str
    count: float  # type: ignore[assignment]
    cycles_each: float  # of the C7x's clock, on the Arm cores too


@dataclass(frozen=True)
class Estimate:
    """How one network runs on one C7x core and the Arm cores beside it."""

    plan: ExecutionPlan
    timeline: Timeline = field(repr=False)

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    @property
    def deployment(self) -> Deployment:
        return self.plan.deployment

    @cached_property
    def layers(self) -> tuple[LayerEstimate, ...]:
        """On both devices, in the order in which they run, with those that TIDL adds."""
        return tuple([task for task in self.timeline.tasks if isinstance(task, LayerEstimate)])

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
    def tidl(self) -> str:
        return self.deployment.tidl

    @property
    def timing(self) -> str:
        return self.deployment.timing

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.graph.outputs

    @cached_property
    def cycles(self) -> int:
        return sum([layer.cycles for layer in self.layers])

    @property
    def breakdown(self) -> Breakdown:
        return self.timeline.breakdown

    @property
    def time_us(self) -> float:
        """Simulator time: the C7x's layers, as TI's perfsim counts them."""
        return self.breakdown.simulator_us

    @property
    def board_time_us(self) -> float:
        """How long a board's C7x is busy, with the dispatch of each layer."""
        return self.breakdown.board_us

    @property
    def call_time_us(self) -> float:
        """Latency: what an application waits for one inference."""
        return self.breakdown.latency_us

    @property
    def busy_time_us(self) -> float:
        """Board time or simulator time, as the deployment's timing says. Budgets, frames/s and savings use it."""
        return self.board_time_us if self.timing == "board" else self.time_us

    def busy_time_us_of(self, layer: LayerEstimate) -> float:
        """`layer`'s part of `busy_time_us`."""
        return layer.board_time_us if self.timing == "board" else layer.time_us

    @property
    def conversion_time_us(self) -> float:
        return self.breakdown.conversion_us

    @property
    def dispatch_time_us(self) -> float:
        return self.breakdown.dispatch_us

    @property
    def arm_time_us(self) -> float:
        return self.breakdown.arm_us

    @property
    def copy_time_us(self) -> float:
        return self.breakdown.copies_us

    @cached_property
    def time_interval_us(self) -> Interval:
        return self._interval("simulator_us")

    @cached_property
    def board_time_interval_us(self) -> Interval:
        return self._interval("board_us")

    @cached_property
    def arm_time_interval_us(self) -> Interval:
        return self._interval("arm_us")

    @cached_property
    def call_time_interval_us(self) -> Interval:
        return self._interval("latency_us")

    def _interval(self, total: TimeTotal) -> Interval:
        return interval(self.timeline, self.deployment, total)

    @property
    def busy_time_interval_us(self) -> Interval:
        return self.board_time_interval_us if self.timing == "board" else self.time_interval_us

    @property
    def frames_per_s(self) -> float | None:
        """With inferences overlapped, so that the slower of the C7x and the Arm layers sets the pace."""
        pace_us = max(self.busy_time_us, self.arm_time_us)
        return self.batch * 1e6 / pace_us if pace_us else None

    @property
    def batch(self) -> int:
        """Frames in one call: the first axis of the first input, if that is a batch of images."""
        shape = self.graph.inputs[0].shape if self.graph.inputs else ()
        return shape[0] if len(shape) >= 4 else 1

    @property
    def error_band(self) -> float:
        """Half the width of the latency's interval, as a fraction of the latency."""
        low_us, high_us = self.call_time_interval_us
        return (high_us - low_us) / 2 / self.call_time_us if high_us else 0.0

    @property
    def offloads_whole(self) -> bool:
        return not self.plan.fallbacks

    @property
    def incomplete_layers(self) -> tuple[LayerEstimate, ...]:
        """The layers that make the times a lower bound, since their work is not known."""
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
        """That the C7x streams from DDR for each inference."""
        return sum(layer.weight_bytes for layer in self.layers if not layer.on_arm)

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
    def l3_overflow_bytes(self) -> int:
        return max((layer.overflow_bytes for layer in self.layers), default=0)

    @property
    def utilisation(self) -> float:
        return sum(layer.utilisation * layer.cycles for layer in self.layers) / max(self.cycles, 1)

    @property
    def layer_count(self) -> int:
        """The MMANet paper's count: convolutions and matrix products."""
        return sum(layer.kind in MATRIX_KINDS for layer in self.layers)

    @property
    def subgraph_count(self) -> int:
        return self.plan.subgraph_count

    @property
    def detection_layer_assumed(self) -> bool:
        return self.plan.assumed_detection_layer is not None

    def terms(self, layer: LayerEstimate) -> list[CostTerm]:
        """How a layer's cycles add up."""
        unit_cycles = cycles_per_unit(self.deployment)
        return [
            CostTerm(phase, item, count, unit_cycles[item])
            for phase, counts in layer.work._asdict().items()
            for item, count in counts.items()
            if count
        ]

    def time_by_module(self, depth: int = 1) -> dict[str, float]:
        """Microseconds on either device for each PyTorch submodule `depth` levels down, on the deployment's timing.

        The top module's own work, and the conversions, are under "".
        """
        if depth < 1:
            raise InputError(f"depth must be 1 or more, not {depth}")
        times_us: dict[str, float] = {}
        for layer in self.layers:
            path = ".".join(layer.module_path.split(".")[:depth])
            times_us[path] = times_us.get(path, 0) + self.busy_time_us_of(layer) + layer.arm_time_us
        return times_us

    def totals(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _TOTAL_KEYS}

    def intervals(self) -> dict[str, list[float]]:
        return {key: list(getattr(self, key)) for key in _INTERVAL_KEYS}

    def to_dict(self) -> dict[str, Any]:
        """What `mmasim estimate --format json` prints."""
        nodes = self.plan.node_verdicts()
        owners = {node["name"]: node["layer"] for node in nodes}
        return {
            **self.totals(),
            **self.intervals(),
            "tidl_release": self.deployment.release.title,
            "inputs": [{"name": tensor.name, "shape": list(tensor.shape)} for tensor in self.graph.inputs],
            "outputs": [{"name": tensor.name, "shape": list(tensor.shape)} for tensor in self.outputs],
            "incomplete_layers": [layer.name for layer in self.incomplete_layers],
            "fallbacks": [{"layer": owners.get(name, name), **vars(why)} for name, why in self.plan.fallbacks.items()],
            "warnings": [{"layer": owners.get(name, name), **vars(why)} for name, why in self.plan.warnings.items()],
            "file_problems": [vars(problem) for problem in self.plan.file_problems],
            "subgraphs_needed": self.plan.subgraphs_needed,
            "layers": [layer.to_dict() for layer in self.layers],
            "nodes": nodes,
        }

    def to_frame(self) -> "pandas.DataFrame":
        """One row a layer."""
        import pandas

        return pandas.DataFrame([layer.to_dict() for layer in self.layers], columns=LAYER_KEYS)

    def __repr__(self) -> str:
        return f"Estimate(model={self.model!r}, target={self.target!r}, call_time_us={self.call_time_us:.1f})"
