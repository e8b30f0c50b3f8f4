"""An Estimate for the terminal: its summary, its layers, its submodules and one layer's terms."""

from collections.abc import Iterable, Sequence
from heapq import nlargest

from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.reports.findings import causes, finding_lines
from mma_sim.reports.phrases import counted, kb_text, listed, scaled, time_text
from mma_sim.reports.tables import (
    Column,
    Row,
    paragraph_lines,
    print_line,
    print_lines,
    print_paragraph,
    print_table,
    shortened_to_screen,
)
from mma_sim.reports.text import shape_text

_SCREEN_LINES = 30
_TABLE_HEAD_LINES = 3
_FEWEST_SHOWN, _MOST_SHOWN = 3, 6  # of the slowest layers
_LABEL_WIDTH = 13
_WINDOW_KEYS = ("kernel_shape", "strides", "dilations", "pads")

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
_TERM_COLUMNS = (
    Column("phase", "Phase"),
    Column("item", "Item"),
    Column("count", "Count", ",.1f"),
    Column("cycles_each", "Cycles each", ",.4f"),
    Column("cycles", "Cycles", ",.1f"),
)


def print_totals(estimate: Estimate) -> None:
    print_lines(_total_lines(estimate, in_full=False))


def print_summary(estimate: Estimate, *, every_layer: bool = False) -> None:
    """The totals, then every layer, or as many of the slowest as there is room for."""
    lines = [*_total_lines(estimate, in_full=every_layer), ""]
    print_lines(lines)
    shown = min(max(_SCREEN_LINES - len(lines) - _TABLE_HEAD_LINES, _FEWEST_SHOWN), _MOST_SHOWN)
    numbered = list(enumerate(estimate.layers, 1))
    if every_layer or len(numbered) <= shown:
        heading = "Layers, in the order they run"
    else:
        heading = f"The {shown} slowest of {len(numbered):,} layers (--layers lists all)"
        numbered = nlargest(shown, numbered, key=lambda item: item[1].cycles)
    rows = _layer_rows(estimate, numbered)
    print_table(_LAYER_COLUMNS, rows if every_layer else shortened_to_screen(_LAYER_COLUMNS, rows, "name"), heading)


def _total_lines(estimate: Estimate, *, in_full: bool) -> list[str]:
    """The totals, and what qualifies them."""
    facts = [line for label, text in _facts(estimate) for line in paragraph_lines(text, label.ljust(_LABEL_WIDTH))]
    findings = finding_lines(estimate, in_full=in_full)
    return [title(estimate), "", *facts, *(["", *findings] if findings else [])]


def title(estimate: Estimate) -> str:
    shapes = listed([shape_text(tensor.shape) for tensor in estimate.graph.inputs])
    wide = sum(layer.bits != estimate.bits for layer in estimate.layers)
    precision = f"{estimate.bits}-bit" + (f" with {counted(wide, 'layer')} at 16" if wide else "")
    return f"{estimate.model} on {estimate.target}, {precision}, input {shapes}"


def module_rows(estimate: Estimate, depth: int) -> list[Row]:
    return [
        {"module": path, "time_us": time_us, "share": _share(estimate, time_us)}
        for path, time_us in estimate.time_by_module(depth).items()
    ]


def print_modules(rows: Sequence[Row]) -> None:
    print_table(_MODULE_COLUMNS, [{**row, "module": row["module"] or "(top level)"} for row in rows])
    if not any(row["module"] for row in rows):
        print_line("This model names no submodules. A file from PyTorch's exporter does, as does file.py:function.")


def term_rows(estimate: Estimate, layer: LayerEstimate) -> list[Row]:
    return [term._asdict() | {"cycles": term.count * term.cycles_each} for term in estimate.terms(layer)]


def print_terms(estimate: Estimate, layer: LayerEstimate) -> None:
    """All that is needed to redo one layer by hand."""
    node = layer.layer.node
    operands = " and ".join(shape_text(tensor.shape) for tensor in node.inputs)
    print_paragraph(f"{layer.name}: {layer.op} ({layer.kind}) of {operands} to {shape_text(layer.output_shape)}")
    settings = [f"{key} {shape_text(value)}" for key in _WINDOW_KEYS if (value := node.attributes.get(key))]
    print_paragraph(", ".join([f"{layer.bits}-bit on {estimate.target}", f"{layer.macs:,} MACs", *settings]))
    if len(layer.onnx_names) > 1:
        print_paragraph(", ".join(layer.onnx_names), "Fuses ")
    print_line()
    print_table(_TERM_COLUMNS, term_rows(estimate, layer))
    print_line()
    print_line("setup + fill + max(compute, transfer)")
    print_line(
        f"= {layer.setup_cycles:,.1f} + {layer.fill_cycles:,.1f} + "
        f"max({layer.compute_cycles:,.1f}, {layer.transfer_cycles:,.1f}) = {layer.cycles:,} cycles, "
        f"or {layer.time_us:,.2f} us at {estimate.deployment.target.clock_mhz:,g} MHz"
    )
    for constraint, remedy in causes(layer):
        print_paragraph(constraint, "Not on the C7x: ")
        if remedy:
            print_paragraph(remedy, "Remedy: ")
    if layer.time_is_given:
        print_line(f"Its given Arm time of {layer.arm_time_us:,g} us counts in the call time.")
    elif not layer.measured:
        print_line("No published time backs the formula for this kind of layer.")


def _facts(estimate: Estimate) -> Iterable[tuple[str, str]]:
    target, band = estimate.deployment.target, estimate.error_band
    at_least, at_most = ("", "") if estimate.complete else ("at least ", "at most ")
    low_us, high_us = max(estimate.time_us * (1 - band), 0), estimate.time_us * (1 + band)
    spread = f" +/- {band:.0%} ({time_text(low_us)} to {time_text(high_us)})" if estimate.complete else ""
    yield "C7x time", f"{at_least}{time_text(estimate.time_us)}{spread}"
    yield "Error band", f"{band:.1%}: {target.error_basis}"
    dispatch = f"{time_text(estimate.dispatch_time_us)} of dispatch between layers"
    yield "Call time", f"{at_least}{time_text(estimate.call_time_us)} as an application sees it, with {dispatch}"
    if estimate.frames_per_s is not None:
        batches = f", in batches of {estimate.batch}" if estimate.batch > 1 else ""
        cores = f" on each of {target.cores} cores" if target.cores > 1 else ""
        yield "Frames/s", f"{at_most}{estimate.frames_per_s:,.1f}{cores}{batches}"
    work = f"{scaled(estimate.macs)} in {counted(estimate.layer_count, 'convolution or matrix layer')}"
    yield "MACs", f"{work}, using {estimate.utilisation:.1%} of the MMA's peak"
    yield "Weights", f"{kb_text(estimate.weight_bytes)} for {scaled(estimate.parameters)} parameters"
    spills = estimate.l3_demand_bytes > estimate.l3_peak_bytes
    spill = f"; maps spill to DDR, and {kb_text(estimate.l3_demand_bytes)} would hold them all" if spills else ""
    yield "L3 peak", f"{kb_text(estimate.l3_peak_bytes)} of {kb_text(target.l3_bytes)}{spill}"
    yield "DDR traffic", f"{kb_text(estimate.ddr_bytes)} a call"
    yield "Subgraphs", _subgraph_text(estimate)
    if unmeasured := [layer for layer in estimate.layers if not layer.measured and layer.cycles]:
        share = _share(estimate, sum(layer.time_us for layer in unmeasured))
        ops = listed(list({layer.op: None for layer in unmeasured}))
        layers = f"{counted(len(unmeasured), 'layer')} marked * ({ops})"
        yield "Unmeasured", f"{share:.1%} of the time, in {layers}: no published time backs their formulas"


def _subgraph_text(estimate: Estimate) -> str:
    on_arm = sum(layer.on_arm or bool(layer.fallbacks) for layer in estimate.layers)
    split = f"with {counted(on_arm, 'layer')} on the Arm cores" if on_arm else "all on the C7x"
    offload = estimate.plan
    too_many = f"; TOO MANY: it needs {offload.subgraphs_needed:,}, and TIDL runs at most {offload.subgraph_count}"
    return f"{estimate.subgraph_count}, {split}{too_many if offload.too_many_subgraphs else ''}"


def _layer_rows(estimate: Estimate, numbered: Iterable[tuple[int, LayerEstimate]]) -> list[Row]:
    return [
        {
            "number": number,
            "name": layer.name,
            "op": layer.op if layer.measured else f"{layer.op}*",
            "output_shape": shape_text(layer.output_shape),
            "time_us": layer.time_us,
            "share": _share(estimate, layer.time_us),
            "utilisation": layer.utilisation if layer.macs else None,
            "unit": layer.unit,
            "bound": layer.bound,
        }
        for number, layer in numbered
    ]


def _share(estimate: Estimate, time_us: float) -> float:
    return time_us / estimate.time_us if estimate.cycles else 0.0
