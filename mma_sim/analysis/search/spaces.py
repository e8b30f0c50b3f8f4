"""The candidates of a search: a design's options and their values, read as people type them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mma_sim.analysis.budgets import Budget, asked_for
from mma_sim.analysis.grid import EstimateGrid, GridPoint, Position
from mma_sim.analysis.search.candidates import Candidate
from mma_sim.analysis.sweep_grid import SETTINGS, read_grid
from mma_sim.analysis.verdicts import require_consistent
from mma_sim.compiler.deployment import Deployment
from mma_sim.cost_models.results import Estimate
from mma_sim.designs import DEFAULT_SIZE, DESIGN_NAMES, options_class, resolved_options
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Graph
from mma_sim.models import ModelOptions, design_name, load_graph
from mma_sim.parsing import Size

MAX_CANDIDATES = 200_000
BUILT_IN_ESTIMATES = 2000  # the default limits on full estimates
FUNCTION_ESTIMATES = 300
DEFAULT_TOP = 100

DEFAULT_SPACES = {
    "ladder": {
        "widths.2": "31,63",
        **{f"widths.{level}": "63..127:32" for level in (3, 4, 5)},
        "blocks.2": "0..1",
        **{f"blocks.{level}": "0..4" for level in (3, 4, 5)},
        "decoder_width": "31,63",
        "output_level": "2..3",
    },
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

ValuesToVary = Mapping[str, "str | Sequence[object]"]


@dataclass(frozen=True)
class SearchSpace:
    """Which networks to consider, and what they have to fit into."""

    model: str
    fixed: Mapping[str, object]
    axes: Mapping[str, tuple[Any, ...]]  # each varied option's values; `blocks.3` is the third of a list option
    size: Size
    deployment: Deployment
    budget: Budget | None

    @property
    def is_built_in(self) -> bool:
        return design_name(self.model) is not None

    @property
    def grid(self) -> EstimateGrid:
        return EstimateGrid(self.axes, self._read)

    @property
    def candidate_count(self) -> int:
        return math.prod(self.grid.shape)

    def options_for(self, varied: GridPoint) -> dict[str, Any]:
        """The options that build a candidate, with each list option whole."""
        options = {**self.fixed, **{key: value for key, value in varied.items() if "." not in key}}
        elements = {key: value for key, value in varied.items() if "." in key}
        whole = resolved_options(self.model, options) if elements else {}
        for key, value in elements.items():
            name, index = _element(key, whole)
            whole[name][index] = value
            options[name] = whole[name]
        return options

    def estimate(self, varied: GridPoint) -> Estimate:
        result = self.grid.estimate_at(varied)
        if not result.call_time_us:
            raise InputError(f"{self.model} with {dict(varied)} computes nothing")
        return result

    def candidate(self, varied: GridPoint) -> Candidate:
        return Candidate.of(varied, self.estimate(varied), self.budget)

    def _read(self, varied: GridPoint) -> tuple[Graph, Deployment]:
        return load_graph(self.model, size=self.size, options=self.options_for(varied)), self.deployment


class EstimateLimitError(Exception):
    """A search has made as many full estimates as it may."""


class FullEstimates:
    """The candidates that a search has built and estimated in full, which takes nearly all of its time."""

    def __init__(self, space: SearchSpace, limit: int, on_estimate: Callable[[int], None] | None = None) -> None:
        self.space, self.limit, self.on_estimate = space, limit, on_estimate
        self.candidates: dict[Position, Candidate] = {}

    @property
    def left(self) -> int:
        return self.limit - len(self.candidates)

    def estimate_at(self, position: Position) -> Estimate:
        if position not in self.candidates and not self.left:
            raise EstimateLimitError
        varied = self.space.grid.point_at(position)
        estimate = self.space.estimate(varied)
        self.candidates[position] = Candidate.of(varied, estimate, self.space.budget)
        if self.on_estimate:
            self.on_estimate(len(self.candidates))
        return estimate

    def candidate_at(self, position: Position) -> Candidate:
        if position not in self.candidates:
            self.estimate_at(position)
        return self.candidates[position]


def search_space(
    model: str,
    vary: ValuesToVary | None,
    model_options: ModelOptions,
    deployment: Deployment,
    budget: Budget | None,
) -> SearchSpace:
    """Check what the user asks for. With nothing to `vary`, a built-in design has its default space."""
    model_options.refuse_all_but(("size", "options"), "each candidate is built whole, and timed on an image of --size")
    design = design_name(model)
    if not design and ".py:" not in model.lower():
        raise InputError(f"{unknown_name('design', model, DESIGN_NAMES)} (or give file.py:function)")
    fixed = {_key(key, design): value for key, value in model_options.options.items()}
    if design and design not in DEFAULT_SPACES:
        raise InputError(f"{design} has no options to search; `mmasim check {design}` tells whether it fits")
    if not design and not vary:
        raise InputError(f"name the options of {model} to vary, as in --vary depth=1..8")
    # A fixed element of a list is an axis of one value, so that the other elements can still vary.
    elements = {key: [fixed.pop(key)] for key in list(fixed) if design and "." in key}
    vary = vary or {key: each for key, each in _default_space(str(design), fixed).items() if key not in elements}
    axes = {_key(key, design): _checked_values(design, fixed, _key(key, design), each) for key, each in vary.items()}
    if both := sorted(axes.keys() & {*fixed, *elements}):
        raise InputError(f"'{both[0]}' is both fixed and varied")
    vary = {**vary, **elements}
    axes |= {key: _checked_values(design, fixed, key, value) for key, value in elements.items()}
    if len(axes) < len(vary) or any(key.partition(".")[0] in axes for key in axes if "." in key):
        raise InputError("an option is varied twice")
    if not axes:
        raise InputError("every option of the default space is fixed; name one to vary with --vary")
    if (count := math.prod(map(len, axes.values()))) > MAX_CANDIDATES:
        raise InputError(
            f"the space holds {count:,} candidates, over the limit of {MAX_CANDIDATES:,}; take larger steps"
        )
    size = model_options.size or DEFAULT_SIZE
    if budget := asked_for(budget):
        require_consistent([budget])
    return SearchSpace(design or model, fixed, axes, size, deployment, budget)


def is_numeric(values: Sequence[object]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _key(written: str, design: str | None) -> str:
    key = written.strip().replace("-", "_")
    return key.lower() if design else key


def _default_space(design: str, fixed: Mapping[str, object]) -> ValuesToVary:
    """Without the options that are fixed, or that those leave no use for, as a ladder's encoder does its widths."""
    whole = resolved_options(design, fixed)
    return {
        key: values
        for key, values in DEFAULT_SPACES[design].items()
        if (name := key.partition(".")[0]) not in fixed and (name == key or isinstance(whole[name], list))
    }


def _checked_values(
    design: str | None, fixed: Mapping[str, object], key: str, values: str | Sequence[object]
) -> tuple[Any, ...]:
    """Without repeats, numbers in rising order, and a design's values as it writes them."""
    if key.lower() in (*SETTINGS, "classes", "head"):
        raise InputError(f"a search cannot vary {key}; `mmasim sweep` can")
    if "." in key and not design:
        raise InputError(f"cannot vary {key}: only a built-in design's lists can be varied one element at a time")
    (given,) = read_grid({key: values}).values()
    listed = [_design_value(design, fixed, key, value) if design else _as_number(value) for value in given]
    distinct = list({repr(value): value for value in listed}.values())
    return tuple(sorted(distinct) if is_numeric(distinct) else distinct)


def _design_value(design: str, fixed: Mapping[str, object], key: str, value: object) -> Any:
    if "." not in key:
        return options_class(design).from_mapping({key: value}).to_dict()[key]
    whole = resolved_options(design, fixed)
    name, index = _element(key, whole)
    whole[name][index] = value
    return _design_value(design, fixed, name, whole[name])[index]


def _element(key: str, options: Mapping[str, Any]) -> tuple[str, int]:
    """`blocks.3` as ("blocks", 2). Elements count from 1, as a design's levels do."""
    name, _, number = key.partition(".")
    if name not in options:
        raise unknown_name("option", name, options)
    if not isinstance(options[name], list):
        raise InputError(f"cannot vary {key}: with these options, {name} is not a list")
    numbers = [str(each + 1) for each in range(len(options[name]))]
    if number not in numbers:
        raise InputError(f"cannot vary {key}: the elements of {name} are {name}.1 to {name}.{numbers[-1]}")
    return name, numbers.index(number)


def _as_number(value: object) -> object:
    """Text that is a number, as that number. A tuple becomes a list, which is how a study's database gives it back."""
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return list(value) if isinstance(value, tuple) else value
