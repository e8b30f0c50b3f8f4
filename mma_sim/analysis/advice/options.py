"""Which matches a plan may use, and how much accuracy each is expected to cost."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from glob import escape
from math import isfinite
from typing import TypeAlias

from mma_sim.analysis.advice.damage import assumed_damage
from mma_sim.errors import InputError, unknown_name
from mma_sim.graphs.graph import Node
from mma_sim.transforms.change_plan import LeftOut, PlanStep
from mma_sim.transforms.changes import as_names
from mma_sim.transforms.edits.edit import Edit
from mma_sim.transforms.edits.indexed_network import IndexedNetwork
from mma_sim.transforms.edits.matches import ChangeMatch

ObstacleFinder: TypeAlias = Callable[[ChangeMatch], str | None]
Damage: TypeAlias = Callable[[Sequence[ChangeMatch]], Sequence[float]]

_TIE_BREAK = 1e-6  # of the largest damage: between equals, fewer changes are better, and exact ones better still


class Protection:
    """The submodules and nodes that must stay as they are, with all inside them. `*` matches any text."""

    def __init__(self, network: IndexedNetwork, keep: Iterable[str]) -> None:
        self._network = network
        kept: list[Node] = []
        for entry in as_names(keep):
            pattern = "*".join(map(escape, entry.split("*")))
            matches = [node for node in network.graph.nodes if any(fnmatchcase(name, pattern) for name in _names(node))]
            if not matches:
                known = dict.fromkeys(name for node in network.graph.nodes for name in _names(node))
                raise unknown_name("submodule or node to keep", entry, known)
            kept += matches
        self._nodes = {node.name for node in kept}
        # A layer that reads a pruned tensor loses weights too.
        tensors = (tensor.name for node in kept for tensor in node.feature_inputs + node.outputs)
        self._widths = network.widths_behind(tensors) if kept else set()

    def covers(self, edit: Edit) -> bool:
        changed = [*(node.name for node in edit.removed), *edit.windows]
        return not (self._nodes.isdisjoint(changed) and self._widths.isdisjoint(edit.widths))


def _names(node: Node) -> list[str]:
    """The node's name, and the path of each submodule that contains it."""
    parts = node.module_path.split(".") if node.module_path else []
    return [*(".".join(parts[:depth]) for depth in range(1, len(parts) + 1)), node.name]


class ChangeCriteria:
    """Applies `keep` and the caller's `obstacle` and `damage`, which are called once per step at any input size."""

    def __init__(
        self, network: IndexedNetwork, obstacle: ObstacleFinder | None, damage: Damage | None, keep: Iterable[str]
    ) -> None:
        self.protection = Protection(network, keep)
        self._network, self._obstacle, self._damage = network, obstacle, damage
        self._reasons: dict[Hashable, str | None] = {}
        self._damages: dict[Hashable, float] = {}
        self._left_out: dict[LeftOut, None] = {}

    @property
    def is_measured(self) -> bool:
        return self._damage is not None

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        return tuple(self._left_out)

    def possible(self, matches: Iterable[ChangeMatch]) -> list[ChangeMatch]:
        return [match for match in matches if not self.protection.covers(match.edit) and not self._reason(match)]

    def costs(self, network: IndexedNetwork, matches: Sequence[ChangeMatch]) -> dict[ChangeMatch, float]:
        """The damage of each match, with a tie-break.

        Damage is measured at the original size, so a match that exists only in a resized network is not in the result.
        """
        steps = {match: PlanStep.of(match).identity for match in matches}
        if self._damage is None:
            damages = {match: assumed_damage(network, match) for match in matches}
        else:
            if network is self._network:
                self._measure({match: step for match, step in steps.items() if step not in self._damages}, self._damage)
            known = [match for match in matches if match.change.exact or steps[match] in self._damages]
            damages = {match: self._damages.get(steps[match], 0.0) for match in known}
        least = _TIE_BREAK * (max(damages.values(), default=0) or 1)
        return {match: damage + least * (1 if match.change.exact else 10) for match, damage in damages.items()}

    def _measure(self, steps: dict[ChangeMatch, tuple[str, str, str]], damage: Damage) -> None:
        matches = [match for match in steps if not match.change.exact]
        values = [float(value) for value in damage(matches)] if matches else []
        if len(values) != len(matches) or not all(isfinite(value) and value >= 0 for value in values):
            raise InputError(f"damage must give a finite number from zero up for each of the {len(matches)} matches")
        self._damages.update(zip((steps[match] for match in matches), values, strict=True))

    def _reason(self, match: ChangeMatch) -> str | None:
        if self._obstacle is None:
            return None
        if (step := PlanStep.of(match).identity) not in self._reasons:
            self._reasons[step] = self._obstacle(match)
            if reason := self._reasons[step]:
                self._left_out[LeftOut(match.change.key, match.edit.subject, reason)] = None
        return self._reasons[step]
