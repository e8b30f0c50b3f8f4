"""The rules of one TIDL release on one SoC, read from rules.toml, and what they say of one node."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mma_sim.compiler.deployment import Deployment
from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.releases import NEWEST_RELEASE, RELEASES
from mma_sim.compiler.support import checks, windows
from mma_sim.compiler.support.scope import RuleScope, RuleTest
from mma_sim.files import read_toml
from mma_sim.graphs.graph import Node

RULES_FILE = Path(__file__).with_name("rules.toml")

_AGES = {name: age for age, name in enumerate(RELEASES)}


@dataclass(frozen=True)
class RuleFinding:
    """Why one node is left to the Arm cores or, as a warning, why it may not be offloaded."""

    node: str
    op: str
    constraint: str
    remedy: str
    rule: str  # its name in the rules file
    found: str  # what the node has instead, if there is more to say
    cured_in: str | None = None  # the first later release that runs the node on the C7x

    @property
    def reason(self) -> str:
        return f"{self.constraint} (here {self.found})" if self.found else self.constraint


class Rule(NamedTuple):
    test: RuleTest
    name: str
    constraint: str
    remedy: str
    warning: bool


class ReleaseRules(NamedTuple):
    max_subgraphs: int
    max_nodes: int
    max_quantised_nodes: int
    patterns: Mapping[str, RuleTest]  # by the operator that a decomposition stands for
    by_op: Mapping[str, list[Rule]]  # by operator, fallbacks before warnings; "*" for an operator that is absent

    def fuses(self, pattern: Node, scope: RuleScope) -> bool:
        return pattern.op in self.patterns and self.patterns[pattern.op](pattern, scope) is None

    def first_broken(self, node: Node, scope: RuleScope) -> tuple[Rule, RuleFinding] | None:
        """The importer drops a node that changes nothing, so that breaks none."""
        for rule in self.by_op.get(_judged_as(node)) or self.by_op["*"]:
            found = rule.test(node, scope)
            if found is not None and not _changes_nothing(node):
                op = node.written_as or node.op
                return rule, RuleFinding(node.name, op, rule.constraint, rule.remedy, rule.name, found)
        return None


def rules_for(deployment: Deployment, release: str | None = None) -> ReleaseRules:
    """The rules on the deployment's SoC, of its own release unless another is named."""
    return _rules(release or deployment.tidl, deployment.target.core, deployment.target.mma_side)


def later_releases(release: str) -> list[str]:
    return list(RELEASES)[_AGES[release] + 1 :]


_read_once = cache(read_toml)


@cache
def _rules(release: str, core: str, mma_side: int) -> ReleaseRules:
    table = _read_once(RULES_FILE)
    is_small = mma_side <= table["small_mma_side"]
    by_op: dict[str, list[Rule]] = {}
    for name, entry in sorted(table["rules"].items(), key=lambda item: item[1].get("warning", False)):
        if _holds_in(release, entry) and entry.get("core", core) == core and (is_small or not entry.get("small")):
            rule = Rule(_test(entry), name, entry["constraint"], _remedy(release, entry), entry.get("warning", False))
            for op in (table["operators"] if entry["ops"] == "all" else entry["ops"]).split():
                by_op.setdefault(op, []).append(rule)
    patterns = {op: _test(entry) for op, entry in table["patterns"].items() if _holds_in(release, entry)}
    return ReleaseRules(table["max_subgraphs"], table["max_nodes"], table["max_quantised_nodes"], patterns, by_op)


def _holds_in(release: str, entry: Mapping[str, Any]) -> bool:
    first, last = _AGES[entry.get("since", release)], _AGES[entry.get("until", NEWEST_RELEASE)]
    return first <= _AGES[release] <= last and release != entry.get("except")


def _remedy(release: str, entry: Mapping[str, Any]) -> str:
    older = entry.get("remedy_until", {})
    return next((remedy for last, remedy in older.items() if _AGES[release] <= _AGES[last]), entry["remedy"])


def _test(entry: Mapping[str, Any]) -> RuleTest:
    if "check" not in entry:
        return lambda node, scope: None
    check = getattr(checks, entry["check"], None) or getattr(windows, entry["check"])
    return check(**entry.get("with", {}))


def _judged_as(node: Node) -> str:
    if node.written_as and node.written_as != "Upsample":  # which the importer reads as Resize
        return node.written_as
    if node.op == "Conv" and node.attributes["group"] == node.inputs[0].shape[1] == node.outputs[0].shape[1]:
        return "Depthwise"
    return node.op


def _changes_nothing(node: Node) -> bool:
    """A pool is judged even then."""
    features, result = node.feature_inputs, node.outputs[0]
    is_same = len(features) == 1 and (features[0].shape, features[0].dtype) == (result.shape, result.dtype)
    return is_same and is_view(node) and not node.op.endswith("Pool")
