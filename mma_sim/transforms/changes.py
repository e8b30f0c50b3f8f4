"""Every change that a plan can hold, and the names by which a user chooses among them."""

from collections.abc import Iterable, Mapping

from mma_sim.errors import InputError, unknown_name
from mma_sim.parsing import listed_names
from mma_sim.transforms.edits.indexed_network import ChangeType
from mma_sim.transforms.redesigns import REDESIGNS
from mma_sim.transforms.redesigns.fallbacks import nearest_supported
from mma_sim.transforms.rewrites import REWRITES

CHANGES: Mapping[str, ChangeType] = {change.key: change for change in (*REWRITES, *REDESIGNS, nearest_supported(()))}
_GROUPS = {
    "exact": tuple(key for key, change in CHANGES.items() if change.exact),
    "default": tuple(key for key, change in CHANGES.items() if not change.interface),
    "all": tuple(CHANGES),
}


def as_names(names: Iterable[str]) -> tuple[str, ...]:
    """One text or several, each of which may list names with commas."""
    return listed_names([names] if isinstance(names, str) else names)


def named_changes(names: Iterable[str]) -> list[ChangeType]:
    """The changes with these keys, or in the groups `exact`, `default` (all that keep the interface) and `all`."""
    keys: set[str] = set()
    for name in as_names(names):
        key = name.lower().replace("_", "-")
        if key not in CHANGES and key not in _GROUPS:
            raise unknown_name("change", name, [*_GROUPS, *reversed(list(CHANGES))])
        keys.update(_GROUPS.get(key, [key]))
    if not keys:
        raise InputError(f"name at least one change, or one of the groups {', '.join(_GROUPS)}")
    return [change for key, change in CHANGES.items() if key in keys]
