"""An Estimate for the terminal: its summary, its layers and its submodules."""

from collections.abc import Iterable, Sequence
from heapq import nlargest

from mma_sim.analysis.load import arm_frames_per_s
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.designs import DESIGN_NAMES
from mma_sim.graphs.layers import LayerKind
from mma_sim.reports.findings import file_problem_lines, finding_lines
from mma_sim.reports.phrases import counted, kb_text, likely_text, listed, scaled
from mma_sim.reports.tables import (
    Column,
    Row,
    paragraph_lines,
    print_line,
    print_lines,
    print_table,
    shortened_to_screen,
)
from mma_sim.reports.text import shape_text

_SCREEN_LINES = 30
_TABLE_HEAD_LINES = 3
_WANTED_SHOWN, _MOST_SHOWN = 3, 6  # of the slowest layers
_LABEL_WIDTH = 16

_SHARE_COLUMNS = (Column("time_us", "Time us", ",.1f"), Column("share", "Share", ".1%"))
_LAYER_COLUMNS = (
    Column("number", "#", "d"),
    Column("name", "Layer"),
    Column("op", "Op"),
    Column("output_shape", "Output"),
    *_SHARE_COLUMNS,
    Column("utilisation", "MMA", ".0%"),
    Column("unit", "Unit"),
    Column("bound", "Bound"),
)
_MODULE_COLUMNS = (Column("module", "Submodule"), *_SHARE_COLUMNS)


def print_totals(estimate: Estimate) -> None:
    print_lines(_total_lines(estimate, in_full=False))


def print_summary(estimate: Estimate, *, every_layer: bool = False) -> None:
    """The totals, then every layer, or as many of the slowest as there is room for. Blank lines give way first."""
    lines = [*_total_lines(estimate, in_full=every_layer), ""]
    while not every_layer and "" in lines and len(lines) + _TABLE_HEAD_LINES + _WANTED_SHOWN > _SCREEN_LINES:
        lines.remove("")
    print_lines(lines)
    shown = min(max(_SCREEN_LINES - len(lines) - _TABLE_HEAD_LINES, 1), _MOST_SHOWN)
    numbered = list(enumerate(estimate.layers, 1))
    if every_layer or len(numbered) <= shown:
        heading = "Layers, in the order they run, and their share of the latency"
    else:
        heading = f"The slowest of {len(numbered):,} layers, by share of the latency (--layers lists all)"
        numbered = nlargest(shown, numbered, key=lambda item: item[1].latency_us)
    rows = _layer_rows(estimate, numbered)
    print_table(_LAYER_COLUMNS, rows if every_layer else shortened_to_screen(_LAYER_COLUMNS, rows, "name"), heading)


def _total_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    """The totals, and what qualifies them."""
    facts = [line for label, text in _facts(estimate) for line in paragraph_lines(text, label.ljust(_LABEL_WIDTH))]
    findings = finding_lines(estimate, in_full=in_full)
    blocks = (file_problem_lines(estimate), facts, findings)
    return [title(estimate), *(line for block in blocks if block for line in ("", *block))]


def title(estimate: Estimate) -> str:
    shapes = listed([shape_text(tensor.shape) for tensor in estimate.graph.inputs])
    own_layers = [layer for layer in estimate.layers if not layer.on_arm and layer.kind is not LayerKind.CONVERT]
    widened = sum(layer.bits > estimate.bits for layer in own_layers)
    precision = f"{estimate.bits}-bit" + (f" with {counted(widened, 'layer')} at 16" if widened else "")
    return f"{estimate.model} on {estimate.target}, {precision}, input {shapes}, {estimate.deployment.release.title}"


def module_rows(estimate: Estimate, depth: int) -> list[Row]:
    times_us = estimate.time_by_module(depth)
    total_us = sum(times_us.values()) or 1
    return [{"module": path, "time_us": time_us, "share": time_us / total_us} for path, time_us in times_us.items()]


def print_modules(estimate: Estimate, rows: Sequence[Row]) -> None:
    print_line(f"{estimate.timing.capitalize()} time{' and Arm time' if estimate.arm_time_us else ''}, by submodule")
    print_table(_MODULE_COLUMNS, [{**row, "module": row["module"] or "(top level)"} for row in rows])
    if not any(row["module"] for row in rows):
        print_line("This model names no submodules. A file from PyTorch's exporter does, as does file.py:function.")


def breakdown_parts(estimate: Estimate) -> dict[str, float]:
    """The parts of the latency that take any time, in microseconds, by their titles."""
    parts = estimate.breakdown
    times_us = {
        "C7x": parts.c7x_us,
        "dispatch": parts.dispatch_us,
        "conversion": parts.conversion_us,
        "Arm": parts.arm_us,
        "copies": parts.copies_us,
    }
    return {name: time_us for name, time_us in times_us.items() if time_us}


def frame_rate_basis(estimate: Estimate) -> str:
    """What sets `frames_per_s`, and the rate of the whole SoC if the Arm cores hold that lower."""
    deployment, target = estimate.deployment, estimate.deployment.target
    batches = f", in batches of {estimate.batch}" if estimate.batch > 1 else ""
    if estimate.arm_time_us > estimate.busy_time_us:
        threads = f"{deployment.arm_cores_used} of {target.arm_cores} Arm cores"
        basis, soc_rate = f"from the Arm layers, on {threads}{batches}", estimate.frames_per_s or 0
    else:
        cores = f", on each of {target.cores} C7x cores" if target.cores > 1 else ""
        basis, soc_rate = (
            f"from the {estimate.timing} time{cores}{batches}",
            target.cores * (estimate.frames_per_s or 0),
        )
    if (arm_rate := arm_frames_per_s(estimate)) < 0.99 * soc_rate:
        return f"{basis}; with the copies, the Arm cores allow {arm_rate:,.1f} in all"
    return basis


def left_out_text(estimate: Estimate) -> str:
    """For a whole built-in design that ends before its labels: what a deployed one would add, and how to add it."""
    graph = estimate.graph
    ends = [tensor.name for tensor in graph.inputs + graph.outputs]
    if graph.name not in DESIGN_NAMES or graph.source_files or ends != ["image", "output"]:
        return ""
    if graph.nodes[-1].op == "ArgMax":
        return ""
    if graph.outputs[0].shape[2:] == graph.inputs[0].shape[2:]:
        return "the last argmax; --head argmax includes it"
    return "the last resize to full size and the argmax; --head argmax includes them"


def _facts(estimate: Estimate) -> Iterable[tuple[str, str]]:
    yield from _time_facts(estimate)
    target = estimate.deployment.target
    work = f"{scaled(estimate.macs)} in {counted(estimate.layer_count, 'convolution or matrix layer')}"
    yield "MACs", f"{work}, using {estimate.utilisation:.1%} of the MMA's peak"
    weights = f"{kb_text(estimate.weight_bytes)} for {scaled(estimate.parameters)} parameters"
    yield "Weights", f"{weights}; all DDR traffic is {kb_text(estimate.ddr_bytes)} an inference"
    spills = estimate.l3_demand_bytes > estimate.l3_peak_bytes
    spill = f", all that tensors may take; they need {kb_text(estimate.l3_demand_bytes)}, and spill to DDR"
    yield "L3 peak", f"{kb_text(estimate.l3_peak_bytes)} of {kb_text(target.l3_bytes)}{spill if spills else ''}"
    yield "Subgraphs", subgraph_text(estimate)
    if unmeasured := [layer for layer in estimate.layers if _is_marked(layer)]:
        share = _share(estimate, sum(layer.latency_us for layer in unmeasured))
        layers = f"{counted(len(unmeasured), 'layer')} marked *"
        yield "Unmeasured", f"{share:.1%} of the latency, in {layers}: no published time backs their formulas"


def _time_facts(estimate: Estimate) -> Iterable[tuple[str, str]]:
    complete = estimate.complete
    yield "Latency", likely_text(estimate.call_time_us, estimate.call_time_interval_us, complete)
    if parts := breakdown_parts(estimate):
        unit, unit_us, decimals = ("ms", 1e3, 2) if estimate.call_time_us >= 1e3 else ("us", 1, 1)
        terms = [f"{name} {time_us / unit_us:,.{decimals}f}" for name, time_us in parts.items()]
        yield "  made of", f"{' + '.join(terms)} {unit}"
    yield "  leaves out", left_out_text(estimate)
    board = likely_text(estimate.board_time_us, estimate.board_time_interval_us, complete)
    yield "Board time", f"{board}: how long the C7x is busy"
    simulator = likely_text(estimate.time_us, estimate.time_interval_us, complete)
    yield "Simulator time", f"{simulator}: without dispatch, as TI's simulator counts it"
    if estimate.frames_per_s is not None:
        rate = f"{'' if complete else 'at most '}{estimate.frames_per_s:,.1f}"
        yield "Frames/s", f"{rate} if inferences overlap, {frame_rate_basis(estimate)}"


def subgraph_text(estimate: Estimate) -> str:
    on_arm = sum(layer.on_arm for layer in estimate.layers)
    split = f"with {counted(on_arm, 'layer')} on the Arm cores" if on_arm else "all on the C7x"
    plan = estimate.plan
    too_many = f"; TOO MANY: it needs {plan.subgraphs_needed:,}, and TIDL runs at most {plan.subgraph_count}"
    return f"{estimate.subgraph_count}, {split}{too_many if plan.too_many_subgraphs else ''}"


def _is_marked(layer: LayerEstimate) -> bool:
    return not layer.measured and not layer.time_is_given


def _layer_rows(estimate: Estimate, numbered: Iterable[tuple[int, LayerEstimate]]) -> list[Row]:
    return [
        {
            "number": number,
            "name": layer.name,
            "op": f"{layer.op}*" if _is_marked(layer) else layer.op,
            "output_shape": shape_text(layer.output_shape),
            "time_us": layer.latency_us,
            "share": _share(estimate, layer.latency_us),
            "utilisation": layer.utilisation if layer.macs and not layer.on_arm else None,
            "unit": layer.unit,
            "bound": None if layer.on_arm else layer.bound,
        }
        for number, layer in numbered
    ]


def _share(estimate: Estimate, time_us: float) -> float:
    return time_us / estimate.call_time_us if estimate.call_time_us else 0.0
