"""The summary of an Estimate, in words. The terminal and the page only lay it out, so they cannot disagree."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mma_sim.analysis.load import arm_frames_per_s
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.designs import DESIGN_NAMES
from mma_sim.graphs.layers import LayerKind
from mma_sim.reports.phrases import counted, interval_text, kb_text, listed, scaled, time_text
from mma_sim.reports.text import shape_text


class KeyFigure(NamedTuple):
    """It reads as one line: `Latency  15.85 ms (likely 13.6 to 18.5)`."""

    label: str
    value: str
    note: str = ""


class LatencyPart(NamedTuple):
    key: str  # c7x, dispatch, conversion, arm or copies
    time: str
    share: float
    activity: str


class EstimateSummary(NamedTuple):
    title: str
    headlines: Sequence[KeyFigure]  # latency, frames/s and what is offloaded
    latency_parts: Sequence[LatencyPart]
    resources: Sequence[KeyFigure]
    caveats: Sequence[KeyFigure]


def summarise(estimate: Estimate) -> EstimateSummary:
    latency = _time_figure("Latency", estimate.call_time_us, estimate.call_time_interval_us, estimate.complete)
    return EstimateSummary(
        title(estimate),
        [latency, *_frame_rate(estimate), _offloaded(estimate)],
        list(_latency_parts(estimate)),
        list(_resources(estimate)),
        list(_caveats(estimate)),
    )


def title(estimate: Estimate) -> str:
    shapes = listed([shape_text(tensor.shape) for tensor in estimate.graph.inputs])
    own_layers = [layer for layer in estimate.layers if not layer.on_arm and layer.kind is not LayerKind.CONVERT]
    widened = sum(layer.bits > estimate.bits for layer in own_layers)
    precision = f"{estimate.bits}-bit" + (f" with {counted(widened, 'layer')} at 16" if widened else "")
    return f"{estimate.model} on {estimate.target}, {precision}, input {shapes}, {estimate.deployment.release.title}"


def is_unvalidated(layer: LayerEstimate) -> bool:
    """Whether no published measurement backs its predicted time."""
    return not layer.measured and not layer.time_is_given


def latency_share(estimate: Estimate, time_us: float) -> float:
    return time_us / estimate.call_time_us if estimate.call_time_us else 0.0


def _time_figure(label: str, time_us: float, interval_us: Sequence[float], complete: bool) -> KeyFigure:
    """A lower bound has no interval."""
    if not complete:
        return KeyFigure(label, f"at least {time_text(time_us)}")
    return KeyFigure(label, time_text(time_us), f"(likely {interval_text(time_us, interval_us)})" if time_us else "")


def _frame_rate(estimate: Estimate) -> Iterator[KeyFigure]:
    """With what limits it, and the rate of the whole SoC if the Arm cores hold that lower."""
    if (rate := estimate.frames_per_s) is None:
        return
    deployment, target = estimate.deployment, estimate.deployment.target
    note = f"if batches of {estimate.batch} overlap" if estimate.batch > 1 else "if inferences overlap"
    if estimate.arm_time_us > estimate.busy_time_us:
        soc_rate = rate
        note += f", limited by the CPU fallbacks on {deployment.arm_cores_used} of {target.arm_cores} Arm cores"
    else:
        soc_rate = target.cores * rate
        note += f", on each of {target.cores} C7x cores" if target.cores > 1 else ", limited by the C7x"
        note += ", by simulator time" if estimate.timing == "simulator" else ""
    if (arm_rate := arm_frames_per_s(estimate)) < 0.99 * soc_rate:
        note += f"; with the copying, the Arm cores allow only {arm_rate:,.1f} for the whole SoC"
    yield KeyFigure("Frames/s", f"{'' if estimate.complete else 'at most '}{rate:,.1f}", note)


def _offloaded(estimate: Estimate) -> KeyFigure:
    plan, count = estimate.plan, len(estimate.layers)
    on_arm = sum(layer.on_arm for layer in estimate.layers)
    note = f"to the C7x, in {counted(estimate.subgraph_count, 'subgraph')}" if on_arm < count else "to the C7x"
    if on_arm:
        note += f"; {on_arm:,} left on the Arm cores"
    if plan.too_many_subgraphs:
        note += f"; TOO MANY subgraphs: it needs {plan.subgraphs_needed:,}, and TIDL runs at most {plan.subgraph_count}"
    return KeyFigure("Offloaded", f"{count - on_arm:,} of {counted(count, 'layer')}", note)


def _latency_parts(estimate: Estimate) -> Iterator[LatencyPart]:
    """Those that take any time, all in the latency's unit."""
    parts = estimate.breakdown
    for key, time_us, activity in (
        ("c7x", parts.c7x_us, "running the layers on the C7x"),
        ("dispatch", parts.dispatch_us, "starting each layer on the C7x (dispatch)"),
        ("conversion", parts.conversion_us, "converting inputs and outputs to and from TIDL's format"),
        ("arm", parts.arm_us, "running the CPU fallbacks on the Arm cores"),
        ("copies", parts.copies_us, "copying tensors between the Arm cores and the C7x"),
    ):
        if time_us:
            time = f"{time_us / 1e3:,.2f} ms" if estimate.call_time_us >= 1e3 else time_text(time_us)
            yield LatencyPart(key, time, latency_share(estimate, time_us), activity)


def _resources(estimate: Estimate) -> Iterator[KeyFigure]:
    yield _busy_time(estimate)
    layers = counted(estimate.layer_count, "conv/matmul layer")
    yield KeyFigure(
        "Compute", f"{scaled(estimate.macs)} MACs", f"in {layers}, at {estimate.utilisation:.1%} of the MMA's peak"
    )
    traffic = f"all DDR traffic is {kb_text(estimate.ddr_bytes)} per inference"
    yield KeyFigure(
        "Weights", kb_text(estimate.weight_bytes), f"for {scaled(estimate.parameters)} parameters; {traffic}"
    )
    target = estimate.deployment.target
    if overflow_bytes := estimate.l3_overflow_bytes:
        room = f"up to {kb_text(overflow_bytes)} do not fit on chip, and spill to DDR"
    else:
        room = f"their share of L3 is {kb_text(target.l3_tensor_bytes)}"
    yield KeyFigure("L3 memory", kb_text(estimate.l3_demand_bytes), f"of tensors at the peak; {room}")


def _busy_time(estimate: Estimate) -> KeyFigure:
    """The time that budgets use, and then the other."""
    if estimate.timing == "board":
        label, other = "Board time", f"TI's simulator would show {time_text(estimate.time_us)}"
    else:
        label, other = "Simulator time", f"a board would take {time_text(estimate.board_time_us)}"
    figure = _time_figure(label, estimate.busy_time_us, estimate.busy_time_interval_us, estimate.complete)
    return figure._replace(note=f"{figure.note} on the C7x alone; {other}".lstrip())


def _caveats(estimate: Estimate) -> Iterator[KeyFigure]:
    if missing := _missing_head(estimate):
        yield KeyFigure("Not counted", missing, "(--head argmax includes it)")
    if layers := list(filter(is_unvalidated, estimate.layers)):
        share = latency_share(estimate, sum(layer.latency_us for layer in layers))
        note = f"is in {counted(len(layers), 'layer')} (marked *) of types with no published timing"
        yield KeyFigure("Less certain", f"{share:.1%} of the latency", note)


def _missing_head(estimate: Estimate) -> str:
    """For a whole built-in design that ends before its labels: what a deployed one would add."""
    graph = estimate.graph
    ends = [tensor.name for tensor in graph.inputs + graph.outputs]
    if graph.name not in DESIGN_NAMES or graph.source_files or ends != ["image", "output"]:
        return ""
    if graph.nodes[-1].op == "ArgMax":
        return ""
    is_full_size = graph.outputs[0].shape[2:] == graph.inputs[0].shape[2:]
    return "the final argmax" if is_full_size else "the final resize and argmax"
