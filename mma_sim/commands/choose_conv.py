"""`mmasim choose-conv`."""

import click
from click.core import ParameterSource

from mma_sim.analysis.conv_choice import DEFAULT_BUDGET_MS, choose_conv, choose_convs
from mma_sim.commands.options import MODEL, ModelOptions, deployment_options, format_option, model_options
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.conv_forms import DEFAULT_MIN_SAVING
from mma_sim.errors import InputError
from mma_sim.reports.conv_choice import print_choices, print_forms
from mma_sim.reports.tables import print_result

_SHAPE_OPTIONS = {"channels", "out_channels", "stride", "budget_ms"}
_OPTIONS_OF_BOTH_MODES = {"model", "size", "min_saving", "target", "tidl", "timing", "bits", "output_format"}


@click.command()
@click.argument("model", type=MODEL, required=False)
@click.option("--channels", type=click.IntRange(min=1), default=64, show_default=True, help="Input channels.")
@click.option("--out-channels", type=click.IntRange(min=1), help="Output channels.  [default: as the input]")
@click.option("--stride", type=click.IntRange(min=1), default=1, show_default=True)
@click.option(
    "--budget-ms", default=DEFAULT_BUDGET_MS, show_default=True, help="Count the convolutions that fit this time."
)
@click.option(
    "--min-saving",
    default=str(DEFAULT_MIN_SAVING),
    show_default=True,
    metavar="SHARE",
    help="The share of the time that the separable form must save.",
)
@model_options
@deployment_options
@format_option
def command(
    model: str | None,
    channels: int,
    out_channels: int | None,
    stride: int,
    budget_ms: float,
    min_saving: str,
    model_options: ModelOptions,
    deployment: Deployment,
    output_format: str,
) -> None:
    """Choose between a standard and a depthwise separable convolution (DSC).

    With --size alone, time each form of one 3x3 convolution whose input has that size. With MODEL, make the choice
    for each of its convolutions; --size is then the model's input size.

    A standard convolution can learn more, so the separable form is chosen only where it saves --min-saving. That is
    the MMANet paper's rule, on the time of TI's simulator whatever --timing says. Board times are shown beside it.
    """
    _refuse_other_modes_options(with_model=model is not None)
    if model is not None:
        choices = choose_convs(model, min_saving, deployment=deployment, **model_options.keywords)
        document = choices.to_dict()
        print_result(output_format, document, document["sites"], lambda: print_choices(choices))
        return
    if model_options.size is None:
        raise InputError("give a MODEL, or the size of one convolution's input, as in --size 80x60")
    forms = choose_conv(
        model_options.size,
        channels,
        out_channels,
        stride,
        min_saving=min_saving,
        budget_ms=budget_ms,
        deployment=deployment,
    )
    print_result(output_format, forms.to_dict(), forms.rows(), lambda: print_forms(forms))


def _refuse_other_modes_options(*, with_model: bool) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        typed = context.get_parameter_source(str(option.name)) is ParameterSource.COMMANDLINE
        if typed and option.name not in _OPTIONS_OF_BOTH_MODES and (option.name in _SHAPE_OPTIONS) == with_model:
            raise InputError(f"{option.opts[0]} applies only {'without' if with_model else 'with'} a MODEL")
