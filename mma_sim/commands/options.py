"""Options that several commands share. Each group reaches its command as one value."""

from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import click

from mma_sim.compiler.deployment import TIMINGS, Deployment
from mma_sim.compiler.releases import NEWEST_RELEASE, RELEASES
from mma_sim.designs import DESIGN_NAMES
from mma_sim.errors import InputError
from mma_sim.models import ModelOptions as ModelOptions
from mma_sim.models import as_model_options
from mma_sim.parsing import listed_names
from mma_sim.targets import DEFAULT_TARGET, SOC_NAMES, load_target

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
    "--bits", type=click.Choice([8, 16]), default=8, show_default=True, help="Precision of features and weights."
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
    "--deny", multiple=True, metavar="OP|NODE", help="Run these on the Arm cores. A * stands for any text."
)
arm_threads_option = click.option(
    "--arm-threads",
    type=click.IntRange(min=1),
    metavar="N",
    help="Threads for the layers on the Arm cores.  [default: one a core]",
)
detection_layer_option = click.option(
    "--detection-layer/--no-detection-layer",
    default=None,
    help="Whether TIDL's detection layer follows the heads.  [default: where a detector's tail is recognised]",
)
_FUNCTION_HELP = "The function that builds a checkpoint's network, if it is your own."
function_option = click.option("--model", "--function", "function", metavar="FILE.py:FUNCTION", help=_FUNCTION_HELP)
size_option = click.option("--size", metavar="WIDTHxHEIGHT", help="The input image's size.")


def option_group(argument: str, build: Callable[..., object], options: Iterable[Decorator]) -> Decorator:
    """A decorator that adds `options` and passes the command `argument`: `build` of the values its parameters name."""
    names = build.__code__.co_varnames[: build.__code__.co_argcount]
    options = list(options)

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_group(**values: Any) -> Any:
            values[argument] = build(*[values.pop(name) for name in names])
            return command(**values)

        decorated: Command = with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def assignments(texts: Iterable[str], option: str, *, name_optional: bool = False) -> dict[str, str]:
    """Repeated NAME=VALUE options as a mapping."""
    values: dict[str, str] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.rpartition("="))
        if not name and not name_optional:
            raise InputError(f"{option} takes NAME=VALUE, not '{text}'")
        if name in values:
            raise InputError(f"{option} is given twice for '{name}'" if name else f"name each input: {option} NAME=...")
        values[name] = value
    return values


def _design_options(classes: int | None, head: str | None, settings: tuple[str, ...]) -> dict[str, object]:
    shorthands = [f"{name}={value}" for name, value in (("classes", classes), ("head", head)) if value is not None]
    return {**assignments([*shorthands, *settings], "--set")}


def _model_options(
    input_shape: tuple[str, ...],
    size: str | None,
    design_options: Mapping[str, object],
    start: tuple[str, ...],
    end: tuple[str, ...],
    function: str | None,
) -> ModelOptions:
    shapes = assignments(input_shape, "--input-shape", name_optional=True)
    return as_model_options(
        shapes, size=size, options=design_options, start=listed_names(start), end=listed_names(end), function=function
    )


def _deployment(
    target: str,
    bits: int,
    layers_16bit: tuple[str, ...],
    weights_16bit: tuple[str, ...],
    arm_time_us: tuple[str, ...],
    tidl: str,
    timing: str,
    deny: tuple[str, ...],
    arm_threads: int | None,
    detection_layer: bool | None,
) -> Deployment:
    arm_times_us: Mapping[str, Any] = assignments(arm_time_us, "--arm-time-us")  # Deployment reads the numbers
    return Deployment(
        load_target(target),
        bits,
        listed_names(layers_16bit),
        listed_names(weights_16bit),
        arm_times_us,
        tidl,
        timing,
        listed_names(deny),
        arm_threads,
        detection_layer,
    )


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
            help="Another option; `mmasim designs NAME` lists them.",
        ),
    ],
)


def _model_option_group(function: Decorator) -> Decorator:
    return option_group(
        "model_options",
        _model_options,
        [
            size_option,
            click.option("--input-shape", multiple=True, metavar="[NAME=]SHAPE", help="Such as 1x3x480x640."),
            design_options,
            click.option("--start", multiple=True, metavar="NAMES", help="Keep the part from these nodes or tensors."),
            click.option("--end", multiple=True, metavar="NAMES", help="Keep the part up to these nodes or tensors."),
            function,
        ],
    )


model_options = _model_option_group(function_option)
# For `calibrate`, whose --model is the network itself.
model_options_without_alias = _model_option_group(
    click.option("--function", metavar="FILE.py:FUNCTION", help=_FUNCTION_HELP)
)

deployment_options = option_group(
    "deployment",
    _deployment,
    [
        target_option,
        tidl_option,
        timing_option,
        bits_option,
        click.option("--layers-16bit", multiple=True, metavar="NAMES", help="Layers with 16-bit output and weights."),
        click.option("--weights-16bit", multiple=True, metavar="NAMES", help="Layers with 16-bit weights only."),
        click.option(
            "--arm-time-us", multiple=True, metavar="NAME=US", help="The measured time of a layer on the Arm cores."
        ),
        deny_option,
        arm_threads_option,
        detection_layer_option,
    ],
)
