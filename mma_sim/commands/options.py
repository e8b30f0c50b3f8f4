"""Options that several commands share. Each group reaches its command as one value."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from mma_sim.compiler.deployment import TIMINGS, Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE, RELEASES
from mma_sim.designs import DESIGN_NAMES
from mma_sim.models import ModelOptions as ModelOptions
from mma_sim.models import as_model_options
from mma_sim.parsing import assignments, listed_names
from mma_sim.targets import DEFAULT_TARGET, SOC_NAMES

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


class _NameOrFile(click.types.StringParamType):
    """Text that a shell completes as a file or, where no file begins that way, as a built-in name."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = tuple(names)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        names = [CompletionItem(name) for name in self.names if name.startswith(incomplete.lower())]
        return names if names and not any(Path().glob(f"{incomplete}*")) else [CompletionItem(incomplete, "file")]


FILE = click.Path(path_type=Path)
MODEL = _NameOrFile(DESIGN_NAMES)
TARGET = _NameOrFile(SOC_NAMES)

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    help="How to print the result.",
)
target_option = click.option(
    "--target",
    type=TARGET,
    default=DEFAULT_TARGET,
    show_default=True,
    metavar="SOC|FILE",
    help="A SoC's name or a target file.",
)
bits_option = click.option(
    "--bits", type=click.Choice([8, 16]), default=8, show_default=True, help="Precision of tensors and weights."
)
tidl_option = click.option(
    "--tidl",
    default=NEWEST_RELEASE,
    show_default=True,
    metavar="RELEASE",
    help=f"The release of TI's runtime: {', '.join(RELEASES)}.",
)
timing_option = click.option(
    "--timing",
    type=click.Choice(TIMINGS, case_sensitive=False),
    default="board",
    show_default=True,
    help="The time that budgets, frames/s and savings use: a board's, or that of TI's simulator.",
)
deny_option = click.option(
    "--deny",
    multiple=True,
    metavar="OP|NODE",
    help="Run these operators or nodes on the Arm cores; * matches any text.",
)
arm_threads_option = click.option(
    "--arm-threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Threads for the layers on the Arm cores.  [default: one per core]",
)
detection_layer_option = click.option(
    "--detection-layer/--no-detection-layer",
    default=None,
    help="Let TIDL's detection layer decode the boxes and run NMS.  [default: for a recognised detector]",
)
_FUNCTION_HELP = "The function that builds a checkpoint's network, if it is your own."
function_option = click.option("--model", "--function", "function", metavar="FILE.py:FUNCTION", help=_FUNCTION_HELP)
size_option = click.option("--size", metavar="WIDTHxHEIGHT", help="The input image's size.  [default: the model's own]")


def option_group(
    argument: str, build: Callable[..., object], options: Iterable[Decorator], names: Sequence[str] = ()
) -> Decorator:
    """A decorator that adds `options` and passes the command `argument`, which `build` makes of their values.

    `names` are those values' names, and by default all the parameters of `build`.
    """
    names = names or build.__code__.co_varnames[: build.__code__.co_argcount]
    options = list(options)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_group(**values: Any) -> Any:
            values[argument] = build(**{name: values.pop(name) for name in names})
            return command(**values)

        decorated: Command = with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def typed_settings(deployment: Deployment) -> dict[str, Any]:
    """The settings of the command's `deployment` that the user typed, even at their defaults, as API keywords."""
    source_of = click.get_current_context().get_parameter_source
    return {name: value for name, value in vars(deployment).items() if source_of(name) is ParameterSource.COMMANDLINE}


def _design_options(classes: int | None, head: str | None, settings: tuple[str, ...]) -> dict[str, object]:
    shorthands = [f"{name}={value}" for name, value in (("classes", classes), ("head", head)) if value is not None]
    return {**assignments([*shorthands, *settings], "--set")}


def _model_options(
    input_shape: tuple[str, ...] = (),
    size: str | None = None,
    design_options: Mapping[str, object] | None = None,
    start: tuple[str, ...] = (),
    end: tuple[str, ...] = (),
    function: str | None = None,
) -> ModelOptions:
    shapes = assignments(input_shape, "--input-shape", name_optional=True)
    return as_model_options(
        shapes, size=size, options=design_options, start=listed_names(start), end=listed_names(end), function=function
    )


def _deployment(**values: Any) -> Deployment:
    listed = {key: listed_names(values[key]) for key in ("layers_16bit", "weights_16bit", "deny") if key in values}
    times_us = assignments(values.get("arm_times_us", ()), "--arm-time-us")  # Deployment reads the numbers
    values.update(listed.items(), arm_times_us=times_us)
    return Deployment(**values)


design_options = option_group(
    "design_options",
    _design_options,
    [
        click.option("--classes", type=click.IntRange(min=1), help="A design's number of classes.  [default: 19]"),
        click.option(
            "--head",
            type=click.Choice(["scores", "resize", "argmax"], case_sensitive=False),
            help="Where a design ends: at the class scores, after their resize to full size, or after argmax.",
        ),
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="NAME=VALUE",
            help="An option of the design or function; `mmasim designs NAME` lists them.",
        ),
    ],
)


_MODEL_OPTIONS: Mapping[str, Decorator] = {
    "size": size_option,
    "input_shape": click.option(
        "--input-shape", multiple=True, metavar="[NAME=]SHAPE", help="An input's shape, such as 1x3x480x640."
    ),
    "options": design_options,
    "start": click.option(
        "--start", multiple=True, metavar="NAMES", help="Use only the part from these nodes or tensors."
    ),
    "end": click.option(
        "--end", multiple=True, metavar="NAMES", help="Use only the part up to these nodes or tensors."
    ),
    "function": function_option,
}


def model_option_group(*fields: str, has_own_model_option: bool = False) -> Decorator:
    """The options for these `fields` of ModelOptions, or for all. A command offers only those that it can honour."""
    options = {field: _MODEL_OPTIONS[field] for field in fields or _MODEL_OPTIONS}
    if has_own_model_option:
        options["function"] = click.option("--function", metavar="FILE.py:FUNCTION", help=_FUNCTION_HELP)
    names = ["design_options" if field == "options" else field for field in options]
    return option_group("model_options", _model_options, options.values(), names)


model_options = model_option_group()

_DEPLOYMENT_OPTIONS: Mapping[str, Decorator] = {
    "target": target_option,
    "tidl": tidl_option,
    "timing": timing_option,
    "bits": bits_option,
    "layers_16bit": click.option(
        "--layers-16bit", multiple=True, metavar="NAMES", help="Layers with 16-bit output and weights."
    ),
    "weights_16bit": click.option(
        "--weights-16bit", multiple=True, metavar="NAMES", help="Layers with 16-bit weights only."
    ),
    "arm_times_us": click.option(
        "--arm-time-us",
        "arm_times_us",
        multiple=True,
        metavar="NAME=US",
        help="The measured time of a layer on the Arm cores.",
    ),
    "deny": deny_option,
    "arm_threads": arm_threads_option,
    "detection_layer": detection_layer_option,
}


def deployment_option_group(*fields: str) -> Decorator:
    """The options for these `fields` of Deployment, or for all."""
    fields = fields or tuple(_DEPLOYMENT_OPTIONS)
    return option_group("deployment", _deployment, [_DEPLOYMENT_OPTIONS[field] for field in fields], fields)


deployment_options = deployment_option_group()
