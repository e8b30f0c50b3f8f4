"""How to train: the optimiser, the schedule, the loss and the augmentation, read from a TOML file."""

import math
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Any

from mma_sim import stored
from mma_sim.errors import InputError, located, unknown_name
from mma_sim.files import PathLike, read_toml
from mma_sim.parsing import positive_count, positive_number

DEFAULT_RECIPE = "quick"
PRESETS = {path.stem: path for path in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
OPTIMIZERS = ("sgd", "adam", "adamw")
PRECISIONS = ("auto", "fp32", "bf16")

_WARMUP_START = 1 / 3
_DEFAULT_VALIDATIONS = 25


@dataclass(frozen=True)
class Recipe:
    """A default leaves its feature off, and the last two keys need a teacher. docs/training.md describes each key."""

    epochs: int
    batch_size: int
    optimizer: str
    learning_rate: float
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup_steps: int = 0
    poly_power: float = 0.9
    validate_every: int = 0
    class_weight_offset: float = 0.0
    ohem_threshold: float = 0.0
    ohem_min_pixels: int = 0
    ohem_min_share: float = 0.0
    scales: tuple[float, ...] = (1.0,)
    crop: str = ""
    flip: bool = False
    color_jitter: float = 0.0
    lighting_noise: float = 0.0
    paste: float = 0.0
    teacher_temperature: float = 2.0
    teacher_weight: float = 4.0

    def learning_rate_at(self, step: int, total_steps: int) -> float:
        """A linear climb from a third of the rate, then (1 - progress)^power. The climb is at most a tenth long."""
        warmup_steps = min(self.warmup_steps, total_steps // 10)
        if step < warmup_steps:
            return self.learning_rate * (_WARMUP_START + (1 - _WARMUP_START) * step / warmup_steps)
        return self.learning_rate * (1 - (step - warmup_steps) / (total_steps - warmup_steps)) ** self.poly_power

    def validates_after(self, epoch: int) -> bool:
        interval = self.validate_every or math.ceil(self.epochs / _DEFAULT_VALIDATIONS)
        return epoch % interval == 0 or epoch == self.epochs

    def to_dict(self) -> dict[str, Any]:
        """The recipe as its file holds it."""
        return {**_FORMAT.header, **asdict(self), "scales": list(self.scales)}


@dataclass(frozen=True)
class Acceleration:
    """How to run the steps. `auto` is bf16 on a GPU that has it.

    CUDA graphs apply to one process on a GPU. By default only the built-in designs use them: a replay skips a module's
    Python code, and with it any counter or random choice there.
    """

    precision: str = "auto"
    cuda_graph: bool | None = None
    compile: bool = False

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise unknown_name("precision", self.precision, PRECISIONS)

    def replays(self, *, is_built_in: bool) -> bool:
        return is_built_in if self.cuda_graph is None else self.cuda_graph


DEFAULT_ACCELERATION = Acceleration()


def load_recipe(recipe: PathLike | Recipe = DEFAULT_RECIPE, **overrides: object) -> Recipe:
    """A preset or a recipe file, with those `overrides` that are not None."""
    if isinstance(recipe, Recipe):
        where, table = "the recipe", recipe.to_dict()
    else:
        where, table = str(recipe), read_toml(recipe_path(recipe))
    given = {key: value for key, value in overrides.items() if value is not None}
    values = _FORMAT.read(table, where) | _FORMAT.table.read(given)
    with located(where):
        stored.require(values, [field.name for field in fields(Recipe) if field.default is MISSING])
    result = Recipe(**values)
    if (result.ohem_min_pixels or result.ohem_min_share) and not result.ohem_threshold:
        raise InputError(f"{where}: ohem_min_pixels and ohem_min_share need an ohem_threshold, such as 0.7")
    return result


def recipe_path(recipe: PathLike) -> Path:
    """A preset's file, or the path itself. Only bare text can name a preset."""
    if isinstance(recipe, str):
        if preset := PRESETS.get(recipe.lower().replace("_", "-")):
            return preset
        if Path(recipe).stem == recipe and not Path(recipe).exists():
            raise unknown_name("recipe", recipe, PRESETS)
    return Path(recipe)


def _or_zero(read: Callable[[object, str], float]) -> Callable[[object, str], float]:
    return lambda value, name: 0 if value in (0, "0") else read(value, name)


def _fraction(value: object, name: str) -> float:
    if (number := positive_number(value, name)) >= 1:
        raise InputError(f"{name} must be below 1, not {value!r}")
    return number


def _above_one(value: object, name: str) -> float:
    if (number := positive_number(value, name)) <= 1:
        raise InputError(f"{name} must be above 1 (or 0 for no class weights), not {value!r}")
    return number


def _optimizer(value: object, name: str) -> str:
    if (optimizer := str(value).strip().lower()) not in OPTIMIZERS:
        raise InputError(f"{name}: {unknown_name('optimizer', str(value), OPTIMIZERS)}")
    return optimizer


def _scales(value: object, name: str) -> tuple[float, ...]:
    scales = tuple(positive_number(scale, name) for scale in (value if isinstance(value, list | tuple) else [value]))
    if not scales or not all(1 / 8 <= scale <= 8 for scale in scales):
        raise InputError(f"{name} must list factors from 0.125 to 8, not {value!r}")
    return scales


def _crop(value: Any, name: str) -> str:
    return "" if value == "" else str(stored.image_size(value, name))


_READERS: Mapping[str, stored.Reader] = {
    "epochs": positive_count,
    "batch_size": positive_count,
    "optimizer": _optimizer,
    "learning_rate": positive_number,
    "momentum": _or_zero(_fraction),
    "weight_decay": _or_zero(positive_number),
    "warmup_steps": _or_zero(positive_count),
    "poly_power": _or_zero(positive_number),
    "validate_every": _or_zero(positive_count),
    "class_weight_offset": _or_zero(_above_one),
    "ohem_threshold": _or_zero(_fraction),
    "ohem_min_pixels": _or_zero(positive_count),
    "ohem_min_share": _or_zero(_fraction),
    "scales": _scales,
    "crop": _crop,
    "flip": stored.switch,
    "color_jitter": _or_zero(_fraction),
    "lighting_noise": _or_zero(_fraction),
    "paste": _or_zero(_fraction),
    "teacher_temperature": positive_number,
    "teacher_weight": positive_number,
}
_FORMAT = stored.FileFormat(stored.StoredTable(_READERS), is_hand_typed=True)
