"""A type's name has one meaning in the whole package."""

import ast
from collections import defaultdict
from pathlib import Path

import mma_sim

PACKAGE = Path(mma_sim.__file__).parent


def type_names(statement):
    """The class or type alias that a module's statement defines, if any. An alias is known by its CamelCase."""
    if isinstance(statement, ast.ClassDef):
        return [statement.name]
    targets = statement.targets if isinstance(statement, ast.Assign) else [getattr(statement, "target", None)]
    return [
        each.id for each in targets if isinstance(each, ast.Name) and each.id[0].isupper() and not each.id.isupper()
    ]


def test_no_two_types_share_a_name():
    files = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for statement in ast.parse(path.read_text(encoding="utf-8")).body:
            for name in type_names(statement):
                files[name].append(str(path.relative_to(PACKAGE)))
    assert {"Deployment", "PathLike", "TargetLike"} <= files.keys()
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
