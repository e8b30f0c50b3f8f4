"""The options that set a budget, for every command that gives a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from mma_sim.analysis.budgets import BUDGET_KEYS, SOC_KEYS, Budget, asked_for
from mma_sim.analysis.verdicts import require_consistent
from mma_sim.commands.options import FILE, option_group
from mma_sim.errors import InputError

_HELP = {
    "cameras": ("N", "Cameras that feed the model.  [with --fps alone: 1]"),
    "fps": ("N", "Frames per second from each camera.  [with --cameras alone: 20]"),
    "max_load": ("SHARE", "The share of the C7x's time that may be used, such as 85%.  [default: all]"),
    "max_ddr_gb_per_s": ("N", "Limit on the DDR traffic at that frame rate.  [default: all]"),
    "max_time_ms": ("MS", "Limit on the time that one inference keeps the C7x busy."),
    "max_latency_ms": ("MS", "Limit on the latency, which is what an application waits."),
    "max_weight_kb": ("KB", "Limit on the weights."),
    "max_weight_share": ("SHARE", "Limit on the weights, as a share of L3."),
    "max_l3_kb": ("KB", "Limit on the tensors that must be in L3 (on-chip memory) at once."),
    "min_layers": ("N", "Minimum number of conv/matmul layers."),
}


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


@dataclass(frozen=True)
class BudgetOptions:
    """Limits as typed: each once for all the models, or once for each in order."""

    values: Mapping[str, tuple[str, ...]]
    confident: bool | None
    file: Path | None

    def typed_budgets(self, models: int) -> list[Budget]:
        """The limits of the options alone, for each of `models` models."""
        limits: list[dict[str, float]] = [{} for _ in range(models)]
        for key, texts in self.values.items():
            allowed = 1 if key in SOC_KEYS else models
            if len(texts) not in (0, 1, allowed):
                rule = "once" if allowed == 1 else f"once for all, or once for each of the {models} models"
                raise InputError(f"{_flag(key)} is given {len(texts)} times; give it {rule}")
            for own, text in zip(limits, texts * models, strict=False):
                own[key] = BUDGET_KEYS[key](text, _flag(key))
        return [Budget(**own, confident=self.confident) for own in limits]  # type: ignore[arg-type]

    def budgets(self, models: int) -> list[Budget]:
        """For each model, the options over the file's limits."""
        budgets = self.typed_budgets(models)
        if self.file:
            from mma_sim.analysis.budget_files import load_budget

            stored = load_budget(self.file)
            budgets = [stored.overridden_by(budget) for budget in budgets]
        require_consistent(budgets)
        return budgets


def _typed(
    cameras: tuple[str, ...],
    fps: tuple[str, ...],
    max_load: tuple[str, ...],
    max_ddr_gb_per_s: tuple[str, ...],
    max_time_ms: tuple[str, ...],
    max_latency_ms: tuple[str, ...],
    max_weight_kb: tuple[str, ...],
    max_weight_share: tuple[str, ...],
    max_l3_kb: tuple[str, ...],
    min_layers: tuple[str, ...],
    confident: bool,
    budget_file: Path | None,
) -> BudgetOptions:
    values = locals()
    return BudgetOptions({key: values[key] for key in BUDGET_KEYS}, confident or None, budget_file)


# Passes `typed_budgets`, a BudgetOptions, for a command whose models may each have their own limits.
budget_options_by_model = option_group(
    "typed_budgets",
    _typed,
    [
        *(click.option(_flag(key), multiple=True, metavar=name, help=text) for key, (name, text) in _HELP.items()),
        click.option("--confident", is_flag=True, help="Pass only if the whole likely range of each time fits."),
        click.option("--budget", "budget_file", type=FILE, metavar="FILE", help="A TOML file of limits."),
    ],
)

# Passes `budget`, which is None if none was asked for.
budget_options = option_group(
    "budget", lambda typed_budgets: asked_for(typed_budgets.budgets(1)[0]), [budget_options_by_model]
)
