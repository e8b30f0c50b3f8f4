"""The `mmasim` command. A subcommand's module loads only when it is called."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from mma_sim import __version__
from mma_sim.errors import InputError, unknown_name
from mma_sim.reports.text import printable

# Kept here so that `mmasim --help` imports no command.
_SUMMARIES_BY_TASK = {
    "See whether a network fits": {
        "estimate": "Predict a network's latency, and show where the time goes.",
        "check": "Check networks against a budget of frame rate, latency or memory.",
        "report": "Write an HTML page about a network.",
        "plot": "Draw each layer's time, or how many convolutions fit a time budget.",
        "targets": "List the SoCs, and how accurate the predictions are for each.",
    },
    "Compare networks and changes": {
        "compare": "Rank networks, or put one network on several SoCs.",
        "diff": "Show what a change did to each layer, and fail a pull request that is slower.",
        "sweep": "Vary a network's options, size, precision or SoC.",
    },
    "Make a network faster": {
        "advise": "Rank the changes that would make a network faster.",
        "optimize": "Rewrite an ONNX file into a faster one with the same outputs.",
        "adapt": "Change a network to meet a budget, and keep what accuracy it can.",
        "choose-conv": "Choose between a standard and a depthwise separable convolution.",
    },
    "Check it on a board": {
        "export": "Write a PyTorch module, a built-in design or a checkpoint as ONNX.",
        "deploy": "Write a folder that TI's tools can compile, with scripts to compile and time it.",
        "profile": "Show measured layer times, from a board or TI's simulator, beside the predicted ones.",
        "calibrate": "Fit the predictions to the times that you measured.",
        "validate": "Show predicted times beside published ones.",
    },
    "Train a segmentation network": {
        "designs": "List the built-in designs, or one design's options.",
        "search": "Search a design's options for accuracy within a time budget.",
        "train": "Train a network on a folder of images and masks.",
        "evaluate": "Score a checkpoint's accuracy beside its predicted latency.",
        "predict": "Draw a checkpoint's labels over images.",
    },
}
_SUMMARIES = {name: summary for summaries in _SUMMARIES_BY_TASK.values() for name, summary in summaries.items()}
_INTERRUPTED = 130  # as a shell reports Ctrl-C; click's 1 would read as a failed budget


class _BadInput(click.ClickException):
    exit_code = 2


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUMMARIES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        return import_module(f"mma_sim.commands.{cmd_name.replace('-', '_')}").command

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _SUMMARIES and not ctx.resilient_parsing:
            ctx.fail(printable(str(unknown_name("command", args[0], _SUMMARIES))))
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        commands = [CompletionItem(name, help=text) for name, text in _SUMMARIES.items() if name.startswith(incomplete)]
        return commands + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _SUMMARIES))
        for task, summaries in _SUMMARIES_BY_TASK.items():
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except InputError as error:
            raise _BadInput(printable(str(error))) from None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="mmasim")
def main() -> None:
    """Predict how a neural network runs on TI's C7x and its matrix accelerator, without a board.

    Start with `mmasim estimate model.onnx`, or try a built-in design: `mmasim estimate mmanet`.

    Exit status: 0 done, 1 a budget or a limit on the slowdown is not met, 2 bad input.
    """
