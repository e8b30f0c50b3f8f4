"""Target files, built-in and the user's."""

import os
import re
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import MappingProxyType

from mma_sim import stored
from mma_sim.errors import located, unknown_name
from mma_sim.files import PathLike, read_toml
from mma_sim.parsing import number_within, positive_count, share
from mma_sim.targets.constants import CONSTANTS, read_constant
from mma_sim.targets.migrations import from_version_1
from mma_sim.targets.published_fit import shipped_fit
from mma_sim.targets.target import Target

DEFAULT_TARGET = "tda4vm"
SOC_NAMES = ("tda4vm", "am62a", "am67a", "am68a", "am69a")
_FOLDER = Path(__file__).parent


# The ranges are wide, but catch a value given in the wrong unit.
_USER_KEYS: dict[str, stored.Reader] = {
    "name": stored.some_text,
    "cores": partial(positive_count, most=64),
    "clock_mhz": partial(number_within, low=10, high=10_000),
    "l2_kb": partial(number_within, low=16, high=16_384),
    "l3_kb": partial(number_within, low=16, high=262_144),
    "l3_tensor_share": lambda value, name: number_within(share(value, name), name, low=0.01),
    "arm_cores": partial(positive_count, most=64),
    "arm_clock_mhz": partial(number_within, low=10, high=10_000),
    "ddr_gb_per_s": partial(number_within, low=0.1, high=1000),
    "error_band": share,
    "error_basis": stored.some_text,
}
_CONSTANTS = stored.StoredTable(dict.fromkeys(CONSTANTS, read_constant))
_FORMAT = stored.FileFormat(
    stored.StoredTable(
        {"base": stored.some_text, "constants": _CONSTANTS, "early_constants": _CONSTANTS, **_USER_KEYS},
        required=["base"],
        example=f'base = "{DEFAULT_TARGET}", which names the SoC that it starts from',
    ),
    migrations=[from_version_1],
    is_hand_typed=True,
)


def load_target(target: PathLike | Target) -> Target:
    """A SoC by any of its part names, or a target file."""
    if isinstance(target, Target):
        return target
    if isinstance(target, str) and not re.search(r"[./\\]", target):
        return _named_soc(target)
    if not isinstance(target, str | os.PathLike):
        raise stored.wrong_value("a target", "a SoC's name, a target file or a Target", target)
    return _user_target(Path(target))


def target_text(target: Target) -> str:
    """`target` as a user's file: its SoC, what differs from that, its error band and every constant."""
    import tomli_w

    base = _soc(target.soc)
    changes = {key: getattr(target, key) for key in _USER_KEYS if getattr(target, key) != getattr(base, key)}
    changes |= {"error_band": target.error_band, "error_basis": target.error_basis}
    tables = {
        key: {name: float(f"{value:.5g}") for name, value in constants.items()}
        for key in ("constants", "early_constants")
        if (constants := getattr(target, key))
    }
    return tomli_w.dumps({**_FORMAT.header, "base": base.name, **changes, **tables})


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
    aliases, fit = tuple(hardware.pop("aliases")), shipped_fit()
    unfitted = {"constants": {}, "early_constants": {}, "error_band": 0, "error_basis": "", "fit": fit}
    return Target(name, name, aliases, **hardware, **unfitted).fitted_as(fit)  # type: ignore[arg-type]


def _user_target(path: Path) -> Target:
    changes = _FORMAT.read(read_toml(path), str(path))
    with located(str(path)):
        base = _named_soc(changes.pop("base"))
    own, early = changes.pop("constants", {}), changes.pop("early_constants", {})
    changes.setdefault("name", path.stem)
    changes.setdefault("error_basis", f"that of the {base.name}, unchecked with this file's changes")
    # What a file sets holds on every release, unless it says otherwise.
    early = {name: value for name, value in base.early_constants.items() if name not in own} | early
    constants = MappingProxyType({**base.constants, **own})
    return replace(base, aliases=(), constants=constants, early_constants=early, source_files=(path,), **changes)
