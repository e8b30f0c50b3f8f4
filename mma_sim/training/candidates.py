"""A grid of a design's options, and what the simulator says of each point on it. Nothing here trains."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mma_sim.analysis.budgets import PAPER_BUDGET, Budget
from mma_sim.analysis.sweep_grid import OPTION_PREFIX, SETTINGS, read_grid
from mma_sim.analysis.verdicts import check
from mma_sim.designs import DEFAULT_SIZE, DESIGN_NAMES, options_class
from mma_sim.errors import InputError, unknown_name
from mma_sim.files import PathLike
from mma_sim.models import build_module, design_name, estimate
from mma_sim.parsing import Size, parse_size
from mma_sim.targets import Target, load_target

MAX_CANDIDATES = 200_000
DEFAULT_ESTIMATES = 30
DEFAULT_TRIALS = 20

# The paper's floor on the layer count is about MMANet, and would rule out every LMFFNet.
DEFAULT_BUDGET = replace(PAPER_BUDGET, min_layers=None)
DEFAULT_SPACES = {
    "lmffnet": {"m": "1..8", "n": "1..15"},
    "mmanet": {
        "level3_channels": "32..64:16",
        "level4_channels": "32..64:16",
        "level2_modules": "1..4",
        "level3_modules": "2..20:2",
        "level4_modules": "4..40:2",
        "level2_conv": "standard,dsc",
        "level3_conv": "standard,dsc",
        "level4_conv": "standard,dsc",
    },
    "cgnet": {"activation": "prelu,relu", "attention": "true,false"},
    "dabnet": {"activation": "prelu,relu"},
    "espnetv2": {"activation": "prelu,relu"},
}

_OTHER_ROW_KEYS = ("trial", "number", "time", "miou", "i_auto", "i_i", "on_front", "checkpoint")

Space = Mapping[str, "str | Sequence[object]"]


@dataclass(frozen=True)
class Candidate:
    options: Mapping[str, Any]  # the varied ones only
    time_us: float
    complete: bool  # if not, the time is a lower bound
    parameters: int
    macs: int
    budget_use: float  # the largest share of any upper limit that it takes
    fits: bool  # a lower bound that is within its limit counts

    def to_row(self) -> dict[str, Any]:
        """The varied options first. One that has a figure's name gets a prefix."""
        figures = {key: value for key, value in vars(self).items() if key not in ("options", "fits")}
        return {option_key(name): value for name, value in self.options.items()} | figures


def option_key(name: str) -> str:
    return OPTION_PREFIX + name if name in (*Candidate.__annotations__, *_OTHER_ROW_KEYS) else name


@dataclass(frozen=True)
class Problem:
    """Which networks to consider, and what they have to fit into."""

    model: str
    options: Mapping[str, object]
    space: Mapping[str, tuple[Any, ...]]
    size: Size
    target: Target
    bits: int
    budget: Budget

    @property
    def is_built_in(self) -> bool:
        return design_name(self.model) is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.space.values()))

    def options_at(self, position: Sequence[int]) -> dict[str, Any]:
        return {name: values[index] for (name, values), index in zip(self.space.items(), position, strict=True)}

    def position_of(self, varied: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(values.index(varied[name]) for name, values in self.space.items())

    def assess(self, varied: Mapping[str, Any]) -> Candidate:
        module = build_module(self.model, {**self.options, **varied})
        result = estimate(module, size=self.size, target=self.target, bits=self.bits)
        if not result.time_us:
            raise InputError(f"{self.model} with {dict(varied)} gives the C7x nothing to do")
        verdict = check(result, self.budget)
        use = max((1 - item.margin for item in verdict.checks if not item.is_minimum), default=0)
        return Candidate(
            varied, result.time_us, result.complete, result.parameters, result.macs, use, verdict.result != "fail"
        )


def pose_problem(
    model: str,
    space: Space | None,
    options: Mapping[str, object] | None,
    size: str | Sequence[int] | None,
    target: PathLike | Target,
    bits: int,
    budget: Budget | None,
) -> Problem:
    """A built-in's default space leaves out the options that `options` fix."""
    name = design_name(model)
    if not name and ":" not in model:
        raise InputError(f"{unknown_name('design', model, DESIGN_NAMES)} (or give file.py:function)")
    fixed = {_key(key, name): value for key, value in (options or {}).items()}
    if name and name not in DEFAULT_SPACES:
        raise InputError(f"{name} has no options to search; `mmasim check {name}` tells whether it fits")
    if not name and not space:
        raise InputError(f"name the options of {model} to vary, as in --vary depth=1..8")
    space = space or {key: values for key, values in DEFAULT_SPACES[str(name)].items() if key not in fixed}
    grid = {_key(key, name): _checked_values(name, _key(key, name), values) for key, values in space.items()}
    if len(grid) < len(space):
        raise InputError("an option is varied twice")
    if both := sorted(grid.keys() & fixed.keys()):
        raise InputError(f"'{both[0]}' is both fixed and varied")
    if not grid:
        raise InputError("every option of the default space is fixed; name one to vary with --vary")
    if (count := math.prod(map(len, grid.values()))) > MAX_CANDIDATES:
        raise InputError(
            f"the space holds {count:,} candidates, over the limit of {MAX_CANDIDATES:,}; take larger steps"
        )
    size = DEFAULT_SIZE if size is None else parse_size(size)
    budget = budget if budget and budget.limits else DEFAULT_BUDGET
    return Problem(name or model, fixed, grid, size, load_target(target), bits, budget)


def is_numeric(values: Sequence[object]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _key(written: str, design: str | None) -> str:
    key = written.strip().replace("-", "_")
    return key.lower() if design else key


def _checked_values(design: str | None, key: str, values: str | Sequence[object]) -> tuple[Any, ...]:
    """Without repeats, numbers in rising order, and a design's values as it spells them."""
    if key.lower() in (*SETTINGS, "classes", "head"):
        raise InputError(f"a search cannot vary {key}; `mmasim sweep` can")
    (given,) = read_grid({key: values}).values()
    if design:
        listed = [options_class(design).from_mapping({key: value}).to_dict()[key] for value in given]
    else:
        listed = list(map(_as_number, given))
    distinct = list({repr(value): value for value in listed}.values())
    return tuple(sorted(distinct) if is_numeric(distinct) else distinct)


def _as_number(value: object) -> object:
    """Text that is a number, as that number. A tuple becomes a list, which is how a study's database gives it back."""
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return list(value) if isinstance(value, tuple) else value
