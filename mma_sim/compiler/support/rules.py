"""A TIDL release's rules, read from its file, and what they say of one node."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mma_sim.compiler.fusion import is_view
from mma_sim.compiler.support import checks
from mma_sim.files import read_toml
from mma_sim.graphs.graph import Node

RULES_FILE = Path(__file__).with_name("tidl-11.02.toml")


@dataclass(frozen=True)
class Finding:
    """Why one node is left to the Arm cores or, as a warning, why its place on the C7x is in doubt."""

    node: str
    op: str
    constraint: str
    remedy: str
    rule: str  # its name in the rules file
    found: str  # what the node has instead, if there is more to say

    @property
    def reason(self) -> str:
        return f"{self.constraint} (here {self.found})" if self.found else self.constraint


class Rule(NamedTuple):
    test: checks.Test
    name: str
    constraint: str
    remedy: str
    warning: bool


class Rules(NamedTuple):
    """The rules that hold on one kind of core."""

    max_subgraphs: int
    max_nodes: int
    max_quantised_nodes: int
    patterns: frozenset[str]
    by_op: Mapping[str, list[Rule]]  # by operator, refusals before warnings; "*" for an operator that is absent


_read_once = cache(read_toml)


@cache
def rules_for(core: str, mma_side: int) -> Rules:
    table = _read_once(RULES_FILE)
    rules: dict[str, list[Rule]] = {op: [] for op in table["operators"].split()}
    for name, entry in sorted(table["rules"].items(), key=lambda item: item[1].get("warning", False)):
        if entry.get("core", core) == core and (mma_side <= table["small_mma_side"] or not entry.get("small")):
            test = getattr(checks, entry["check"])(**entry.get("with", {}))
            for op in entry["ops"].split():
                rule = Rule(test, name, entry["constraint"], entry["remedy"], entry.get("warning", False))
                rules.setdefault(op, []).append(rule)
    limits = table["max_subgraphs"], table["max_nodes"], table["max_quantised_nodes"]
    return Rules(*limits, frozenset(table["patterns"].split()), rules)


def first_broken(node: Node, rules: Rules, scope: checks.Scope) -> tuple[Rule, Finding] | None:
    """The first rule that `node` breaks. The importer drops a node that changes nothing, so that breaks none."""
    op = node.op
    if op == "Conv" and 1 < node.attributes["group"] == node.inputs[0].shape[1] == node.outputs[0].shape[1]:
        op = "Depthwise"
    for rule in rules.by_op[op if op in rules.by_op else "*"]:
        found = rule.test(node, scope)
        if found is not None and not _changes_nothing(node):
            return rule, Finding(node.name, node.op, rule.constraint, rule.remedy, rule.name, found)
    return None


def _changes_nothing(node: Node) -> bool:
    maps, result = node.feature_inputs, node.outputs[0]
    return len(maps) == 1 and (maps[0].shape, maps[0].dtype) == (result.shape, result.dtype) and is_view(node)
