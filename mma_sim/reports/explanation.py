"""One layer's time, with all that is needed to redo it by hand."""

from collections.abc import Iterator

from mma_sim.analysis.slow_causes import slow_causes
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.reports.findings import causes
from mma_sim.reports.tables import Column, TableRow, print_line, print_lines, print_paragraph, print_table
from mma_sim.reports.text import shape_text

_WINDOW_KEYS = ("kernel_shape", "strides", "dilations", "pads")
_TERM_COLUMNS = (
    Column("phase", "Phase"),
    Column("item", "Item"),
    Column("count", "Count", ",.1f"),
    Column("cycles_each", "Cycles each", ",.4f"),
    Column("cycles", "Cycles", ",.1f"),
)


def term_rows(estimate: Estimate, layer: LayerEstimate) -> list[TableRow]:
    return [term._asdict() | {"cycles": term.count * term.cycles_each} for term in estimate.terms(layer)]


def print_terms(estimate: Estimate, layer: LayerEstimate) -> None:
    node = layer.layer.node
    operands = " and ".join(shape_text(tensor.shape) for tensor in node.inputs)
    print_paragraph(f"{layer.name}: {layer.op} ({layer.kind}) of {operands} to {shape_text(layer.output_shape)}")
    device = "In floats on the Arm cores" if layer.on_arm else f"{layer.bits}-bit on the C7x"
    settings = [f"{key} {shape_text(value)}" for key in _WINDOW_KEYS if (value := node.attributes.get(key))]
    print_paragraph(", ".join([f"{device} of {estimate.target}", f"{layer.macs:,} MACs", *settings]))
    if len(layer.onnx_names) > 1:
        print_paragraph(", ".join(layer.onnx_names), "Fuses ")
    print_line()
    for cause in slow_causes(estimate, layer):
        print_paragraph(f"{cause.share:.0%} of its time: {cause.name}. {cause.explanation}")
    if rows := term_rows(estimate, layer):
        print_line()
        print_table(_TERM_COLUMNS, rows)
        print_lines(["", *_sum_lines(layer, estimate.deployment.target.clock_mhz)])
    if notes := list(layer_notes(layer)):
        print_line()
        print_paragraph(" ".join(notes))


def layer_notes(layer: LayerEstimate) -> Iterator[str]:
    """Why a layer is not on the C7x, and what its time rests on."""
    for constraint, remedy in causes(layer):
        yield f"{constraint}." + (f" Remedy: {remedy}." if remedy else "")
    if layer.time_is_given:
        yield f"Its time of {layer.arm_time_us:,g} us is the one that you gave."
    elif layer.complete and not layer.measured:
        yield "Its time is less certain: there is no published timing for this type of layer."


def _sum_lines(layer: LayerEstimate, clock_mhz: float) -> list[str]:
    """The terms are in cycles of the C7x's clock, on the Arm cores too."""
    at_clock = f"at the C7x's {clock_mhz:,g} MHz"
    if layer.on_arm:
        return [
            f"Arm time        {layer.arm_time_us * clock_mhz:,.1f} cycles, or {layer.arm_time_us:,.2f} us {at_clock}"
        ]
    return [
        "Simulator time  setup + fill + max(compute, transfer)",
        f"                = {layer.setup_cycles:,.1f} + {layer.fill_cycles:,.1f} + "
        f"max({layer.compute_cycles:,.1f}, {layer.transfer_cycles:,.1f})",
        f"                = {layer.cycles:,} cycles, or {layer.time_us:,.2f} us {at_clock}",
        f"Board time      {layer.time_us:,.2f} us + {layer.dispatch_time_us:,.2f} us of dispatch "
        f"= {layer.board_time_us:,.2f} us",
    ]
