"""What lowering a model to an older opset did."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Versions(NamedTuple):
    opset: int
    ir_version: int


class LoweringObstacle(NamedTuple):
    """A node that keeps a model from the release's opset or IR version."""

    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Lowering:
    """What was done so that the TIDL release can read the model."""

    before: Versions
    after: Versions  # the same as `before` if the release reads those, or if there are obstacles
    decomposed_ops: tuple[str, ...] = ()  # the operators that the older opset lacks, now written as simpler ones
    allowzero_removed: int = 0  # the Reshape nodes on which it had no effect
    obstacles: tuple[LoweringObstacle, ...] = ()

    @property
    def changes_model(self) -> bool:
        return self.after != self.before or bool(self.allowzero_removed)

    def to_dict(self) -> dict[str, Any]:
        return {
            "before": self.before._asdict(),
            "after": self.after._asdict(),
            "decomposed_ops": list(self.decomposed_ops),
            "allowzero_removed": self.allowzero_removed,
            "obstacles": [obstacle._asdict() for obstacle in self.obstacles],
        }
