"""A grid of a design's options, and what the simulator says of each point on it. Nothing here trains."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.sweep_grid import OPTION_PREFIX, SETTINGS, read_grid
from mma_sim.analysis.verdicts import check, require_consistent
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.estimating import estimate_graph
from mma_sim.designs import DEFAULT_SIZE, DESIGN_NAMES, options_class
from mma_sim.errors import InputError, unknown_name
from mma_sim.models import build_module, design_name, load_graph
from mma_sim.parsing import Size, parse_size

MAX_CANDIDATES = 200_000
DEFAULT_ESTIMATES = 30
DEFAULT_TRIALS = 20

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

_OTHER_ROW_KEYS = (
    *("busy_time_us", "ranked_time_us", "trial", "miou", "i_auto", "i_i", "on_front", "checkpoint"),
    *("number", "latency_text", "interval_text", "busy_text", "verdict", "file_problems"),  # which the tables read
)

Space = Mapping[str, "str | Sequence[object]"]


@dataclass(frozen=True)
class Candidate:
    options: Mapping[str, Any]  # the varied ones only
    time_us: float  # simulator time
    complete: bool  # if not, the times are a lower bound
    parameters: int
    macs: int
    budget_use: float  # the largest share of any upper limit that it takes; 0 with no budget
    fits: bool  # a lower bound that is within its limit counts
    # A study of format version 1 knows only the simulator time, until a search continues it.
    timing: str = "simulator"
    board_time_us: float | None = None
    arm_time_us: float = 0.0
    call_time_us: float | None = None
    call_time_interval_us: list[float] | None = None
    ranked_time_interval_us: list[float] | None = None

    @property
    def busy_time_us(self) -> float:
        """Board time or simulator time, as its timing says."""
        return self.board_time_us if self.timing == "board" and self.board_time_us is not None else self.time_us

    @property
    def ranked_time_us(self) -> float:
        """What sets its frame rate. Counting the Arm layers keeps a fallback from looking like a saving."""
        return max(self.busy_time_us, self.arm_time_us)

    def to_row(self) -> dict[str, Any]:
        """The varied options first. One that has a figure's name gets a prefix."""
        figures = {key: value for key, value in vars(self).items() if key not in ("options", "fits")}
        figures |= {"busy_time_us": self.busy_time_us, "ranked_time_us": self.ranked_time_us}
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
    deployment: Deployment
    budget: Budget | None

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
        result = estimate_graph(load_graph(module, size=self.size), self.deployment)
        if not result.call_time_us:
            raise InputError(f"{self.model} with {dict(varied)} computes nothing")
        checks = check(result, self.budget).checks if self.budget else ()
        arm_sets_the_pace = result.arm_time_us > result.busy_time_us
        return Candidate(
            options=varied,
            time_us=result.time_us,
            complete=result.complete,
            parameters=result.parameters,
            macs=result.macs,
            budget_use=max((1 - item.margin for item in checks if not item.is_minimum), default=0),
            fits=all(item.result != "fail" for item in checks),
            timing=result.timing,
            board_time_us=result.board_time_us,
            arm_time_us=result.arm_time_us,
            call_time_us=result.call_time_us,
            call_time_interval_us=list(result.call_time_interval_us),
            ranked_time_interval_us=list(
                result.arm_time_interval_us if arm_sets_the_pace else result.busy_time_interval_us
            ),
        )


def pose_problem(
    model: str,
    space: Space | None,
    options: Mapping[str, object] | None,
    size: str | Sequence[int] | None,
    deployment: Deployment,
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
    if budget := asked_for(budget):
        require_consistent([budget])
    return Problem(name or model, fixed, grid, size, deployment, budget)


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
