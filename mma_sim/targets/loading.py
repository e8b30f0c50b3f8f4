"""Target files, built-in and the user's."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType
from typing import Any

from mma_sim.errors import InputError, located, unknown_name
from mma_sim.files import PathLike, check_format_version, checked_keys, read_toml
from mma_sim.parsing import number_within, positive_count, share
from mma_sim.targets.constants import CONSTANTS
from mma_sim.targets.target import Target

FORMAT_VERSION = 1
DEFAULT_TARGET = "tda4vm"
SOC_NAMES = ("tda4vm", "am62a", "am67a", "am68a", "am69a")
_FOLDER = Path(__file__).parent


def _text(value: object, name: str) -> str:
    if not (isinstance(value, str) and value.strip()):
        raise InputError(f"{name} must be some text in quotes, not {value!r}")
    return value


# The ranges are wide, but catch a figure given in the wrong unit.
_USER_KEYS: dict[str, Callable[[object, str], object]] = {
    "name": _text,
    "cores": partial(positive_count, most=64),
    "clock_mhz": partial(number_within, low=10, high=10_000),
    "l2_kb": partial(number_within, low=16, high=16_384),
    "l3_kb": partial(number_within, low=16, high=262_144),
    "ddr_gb_per_s": partial(number_within, low=0.1, high=1000),
    "error_band": share,
    "error_basis": _text,
}


def load_target(target: PathLike | Target) -> Target:
    """A SoC by any of its part names, or a target file."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and not re.search(r"[./\\]", target):
        return _named_soc(target)
    return _user_target(Path(target))


def target_text(target: Target) -> str:
    """`target` as a user's file: its SoC, what differs from that, its error band and every constant."""
    import tomli_w

    base = _soc(target.soc)
    changes = {key: getattr(target, key) for key in _USER_KEYS if getattr(target, key) != getattr(base, key)}
    changes |= {"error_band": target.error_band, "error_basis": target.error_basis}
    constants = {name: float(f"{value:.5g}") for name, value in target.constants.items()}
    return tomli_w.dumps({"format_version": FORMAT_VERSION, "base": base.name, **changes, "constants": constants})


def _named_soc(name: str) -> Target:
    key = re.sub(r"[-_ ]", "", name.lower())
    if key in SOC_NAMES:
        return _soc(key)
    by_alias = {alias.replace("-", ""): soc for soc in map(_soc, SOC_NAMES) for alias in soc.aliases}
    if key not in by_alias:
        raise unknown_name("target", name, [*SOC_NAMES, *by_alias])
    return by_alias[key]


@cache
def _soc(name: str) -> Target:
    hardware = read_toml(_FOLDER / f"{name}.toml")
    fitted = read_toml(_FOLDER / "fitted" / f"{name}.toml")
    return Target(
        name=name,
        soc=name,
        aliases=tuple(hardware.pop("aliases")),
        **hardware,
        constants=MappingProxyType(fitted["constants"]),
        error_band=fitted["error_band"],
        error_basis=fitted["error_basis"],
    )


def _user_target(path: Path) -> Target:
    table = checked_keys(read_toml(path), ("format_version", "base", "constants", *_USER_KEYS), str(path))
    check_format_version(table.pop("format_version", FORMAT_VERSION), FORMAT_VERSION, str(path))
    with located(str(path)):
        if "base" not in table:
            raise InputError(f'name the SoC that it starts from, as in base = "{DEFAULT_TARGET}"')
        base = _named_soc(_text(table.pop("base"), "base"))
        constants = MappingProxyType({**base.constants, **_user_constants(table.pop("constants", {}))})
        changes: dict[str, Any] = {key: _USER_KEYS[key](value, key) for key, value in table.items()}
    changes.setdefault("name", path.stem)
    changes.setdefault("error_basis", f"that of the {base.name}, unchecked with this file's changes")
    return replace(base, aliases=(), constants=constants, source_files=(path,), **changes)


def _user_constants(table: object) -> dict[str, float]:
    if not isinstance(table, Mapping):
        raise InputError("constants must be a table, headed [constants]")
    return {
        name: number_within(value, name, high=1 if name == "ddr_efficiency" else 1e9)
        for name, value in checked_keys(table, CONSTANTS, "[constants]").items()
    }
