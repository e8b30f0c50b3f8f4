"""`mmasim calibrate`."""

from dataclasses import asdict
from pathlib import Path

import click

from mma_sim.calibration.user_fit import calibrate
from mma_sim.calibration.validation import refit
from mma_sim.commands.options import (
    FILE,
    MODEL,
    ModelOptions,
    deployment_options,
    format_option,
    model_option_group,
)
from mma_sim.commands.profile import layer_info_option
from mma_sim.compiler.deployment import Deployment
from mma_sim.errors import InputError
from mma_sim.files import check_output, write_text
from mma_sim.reports.measured import print_calibration
from mma_sim.reports.tables import print_message, print_result
from mma_sim.reports.validation import print_validation
from mma_sim.targets import target_text


@click.command()
@click.argument("files", nargs=-1, type=FILE, metavar="FILE...")
@click.option("-o", "--output", type=FILE, metavar="FILE.toml", help="The target file to write.")
@click.option("--published", is_flag=True, help="Fit to the published times instead, as the built-in targets were.")
@click.option("--model", type=MODEL, metavar="MODEL", help="The model that the logs were measured on.")
@layer_info_option
@model_option_group(has_own_model_option=True)
@deployment_options
@format_option
def command(
    files: tuple[Path, ...],
    output: Path | None,
    published: bool,
    model: str | None,
    layer_info: tuple[Path, ...],
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Fit the cost model to your own measurements, and write a file to give as --target.

    It reports the cross-validated error before and after.

    A FILE is perfsim's CSV; a board's cycle log (with --model and --layer-info); or a CSV of whole models, with
    the columns model and call_time_ms. Give the options that the models were compiled with, such as --tidl.
    """
    if published == bool(files):
        raise InputError("give files of measured times, or else --published")
    if published and (model or layer_info or model_options.keywords or deployment.changed):
        raise InputError("the published times have their own models and precisions; give only --target and -o")
    if output:
        check_output(output, (*files, *layer_info, *deployment.target.source_files))
    if published:
        target, validation = refit(deployment.target)
        if output:
            write_text(output, target_text(target))
        print_result(output_format, validation.to_dict(), validation.rows(), lambda: print_validation(validation))
    else:
        result = calibrate(files, deployment, model=model, layer_info=layer_info, **model_options.keywords)
        if output:
            result.save(output)
        for note in result.notes:
            print_message(f"Note: {note}")
        rows = [asdict(item) for items in (result.times, result.unused) for item in items]
        print_result(output_format, result.to_dict(), rows, lambda: print_calibration(result))
    print_message(f"Wrote {output}; use it with --target {output}" if output else "Give -o FILE.toml to keep the fit.")
