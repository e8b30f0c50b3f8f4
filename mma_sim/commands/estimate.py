"""`mmasim estimate`."""

from pathlib import Path

import click

from mma_sim.commands.options import FILE, MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.precision import named_layers
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.cost_models.results import Estimate
from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.errors import InputError
from mma_sim.files import check_output
from mma_sim.reports.estimate import module_rows, print_modules, print_summary, print_totals
from mma_sim.reports.explanation import print_terms, term_rows
from mma_sim.reports.phrases import listed
from mma_sim.reports.tables import print_line, print_message, print_result


@click.command()
@click.argument("model", type=MODEL)
@model_options
@deployment_options
@click.option("--layers", "every_layer", is_flag=True, help="List every layer, and not only the slowest.")
@click.option(
    "--modules",
    "depth",
    type=click.IntRange(min=1),
    metavar="DEPTH",
    help="Sum the time by PyTorch submodule, DEPTH levels down.",
)
@click.option("--explain", metavar="LAYER", help="Show why one layer takes its time. Give its name or its number.")
@click.option("--trace", type=FILE, metavar="FILE", help="Also write a timeline for ui.perfetto.dev.")
@format_option
def command(
    model: str,
    model_options: ModelOptions,
    deployment: Deployment,
    every_layer: bool,
    depth: int | None,
    explain: str | None,
    trace: Path | None,
    output_format: str,
) -> None:
    """Predict MODEL's latency and frame rate, and show where the time goes.

    MODEL is an ONNX file, a built-in design such as mmanet, timm:NAME, a checkpoint, or file.py:function.
    """
    if every_layer + (depth is not None) + (explain is not None) > 1:
        raise InputError("give only one of --layers, --modules and --explain")
    if trace:
        check_output(trace)
    estimate = estimate_graph(model_options.load(model), deployment)
    layer = None if explain is None else _named_layer(estimate, explain)
    if trace:
        from mma_sim.reports.trace import write_trace

        write_trace(estimate, trace)
        print_message(f"Wrote {trace}")
    if layer:
        rows = term_rows(estimate, layer)
        print_result(output_format, layer.to_dict() | {"terms": rows}, rows, lambda: print_terms(estimate, layer))
    elif depth:
        _print_modules(estimate, depth, output_format)
    elif output_format == "table":
        print_summary(estimate, every_layer=every_layer)
    elif output_format == "csv":
        print_result(output_format, None, [item.to_dict() for item in estimate.layers], lambda: None)
    else:
        print_result(output_format, estimate.to_dict(), (), lambda: None)
    if output_format == "csv" and not estimate.complete:
        print_message(
            "The real times may be higher, since an operator has no cost model; the table and JSON formats say why."
        )
    if output_format == "csv" and estimate.plan.file_problems:
        print_message("TIDL cannot compile this file as it is; the table and JSON formats say why.")
    if output_format == "csv" and estimate.detection_layer_assumed:
        print_message("TIDL's detection layer is assumed; --no-detection-layer keeps the nodes that it replaces.")


def _print_modules(estimate: Estimate, depth: int, output_format: str) -> None:
    rows = module_rows(estimate, depth)

    def print_terminal() -> None:
        print_totals(estimate)
        print_line()
        print_modules(estimate, rows)

    print_result(output_format, estimate.totals() | {"modules": rows}, rows, print_terminal)


def _named_layer(estimate: Estimate, name: str) -> LayerEstimate:
    """The layer of that name; else the one with that number; else the one of a node, tensor or module so named."""
    by_name = {str(number): layer for number, layer in enumerate(estimate.layers, 1)}
    by_name |= {layer.name: layer for layer in estimate.layers}
    if name in by_name:
        return by_name[name]
    names = [layer.name for layer in named_layers([item.layer for item in estimate.layers], [name])]
    if len(names) > 1:
        raise InputError(f"'{name}' is a module of {len(names):,} layers; name one of them: {listed(names)}")
    return by_name[names[0]]
