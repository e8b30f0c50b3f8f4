"""What a change did to one layer, and to the layers of each submodule."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from mma_sim.cost_models.timeline import LayerEstimate
from mma_sim.graphs.graph import Shape, Tensor
from mma_sim.graphs.layers import CONV_KINDS, LayerKind
from mma_sim.targets import BYTES_PER_KB

SAME_TIME_US = 1e-6  # below this, a difference is the rounding of floats
DDR_TRAFFIC = "DDR traffic"  # changes with what else is in L3, though the layer is the same


def _dimensions(shape: Shape | None) -> str:
    return "x".join(map(str, shape or ()))


def _window(name: str) -> Callable[[LayerEstimate], str]:
    return lambda layer: _dimensions(layer.layer.node.attributes.get(name))


def _grouping(layer: LayerEstimate) -> str:
    if layer.kind not in CONV_KINDS:
        return ""
    return "depthwise" if layer.kind is LayerKind.DEPTHWISE else str(layer.layer.node.attributes.get("group", 1))


def _channels(tensors: Sequence[Tensor]) -> str:
    return "+".join(str(tensor.shape[1]) for tensor in tensors if len(tensor.shape) == 4)


# What can differ between two matched layers, each as text. One that either layer lacks is not compared.
_PROPERTIES: Mapping[str, Callable[[LayerEstimate], str]] = {
    "op": lambda layer: layer.op,
    "device": lambda layer: "Arm" if layer.on_arm else "C7x",
    "kernel": _window("kernel_shape"),
    "stride": _window("strides"),
    "dilation": _window("dilations"),
    "groups": _grouping,
    "mode": lambda layer: str(layer.layer.node.attributes.get("mode", "")),
    "channels": lambda layer: _channels(layer.layer.outputs[:1]),
    "input channels": lambda layer: _channels(layer.layer.node.feature_inputs),
    "size": lambda layer: _dimensions(layer.output_shape[:1:-1]) if len(layer.output_shape) == 4 else "",
    "bits": lambda layer: "" if layer.on_arm else str(layer.bits),
}
# Where none of those differs, the first of these that does.
_OTHER_PROPERTIES: Mapping[str, Callable[[LayerEstimate], str]] = {
    "output": lambda layer: _dimensions(layer.output_shape),
    "input": lambda layer: "+".join(_dimensions(tensor.shape) for tensor in layer.layer.node.feature_inputs),
    DDR_TRAFFIC: lambda layer: f"{layer.ddr_bytes / BYTES_PER_KB:,.0f} kB",
}


@dataclass(frozen=True)
class LayerDiff:
    """A layer of the old network, one of the new, or a pair that stand for each other."""

    old: LayerEstimate | None
    new: LayerEstimate | None

    @property
    def layer(self) -> LayerEstimate:
        """The new one, unless it was removed."""
        return next(layer for layer in (self.new, self.old) if layer is not None)

    @property
    def old_time_us(self) -> float:
        """What it adds to the latency, on either device."""
        return self.old.latency_us if self.old else 0.0

    @property
    def new_time_us(self) -> float:
        return self.new.latency_us if self.new else 0.0

    @property
    def change_us(self) -> float:
        return self.new_time_us - self.old_time_us

    @cached_property
    def differences(self) -> dict[str, tuple[str, str]]:
        """The old and the new value of each property that differs. A new name is no difference."""
        if not (self.old and self.new):
            return {}
        if differing := dict(_differing(_PROPERTIES, self.old, self.new)):
            return differing
        return dict(islice(_differing(_OTHER_PROPERTIES, self.old, self.new), 1))

    @property
    def status(self) -> str:
        if not (self.old and self.new):
            return "added" if self.new else "removed"
        return "changed" if self.differences or abs(self.change_us) >= SAME_TIME_US else "unchanged"

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "old_name": self.old and self.old.name,
            "new_name": self.new and self.new.name,
            "op": self.layer.op,
            "module_path": self.layer.module_path,
            "old_time_us": self.old_time_us,
            "new_time_us": self.new_time_us,
            "change_us": self.change_us,
            "old_weight_bytes": _weight_bytes(self.old),
            "new_weight_bytes": _weight_bytes(self.new),
            "differences": [f"{name} {old} to {new}" for name, (old, new) in self.differences.items()],
        }


class ModuleDiff(NamedTuple):
    """The layers of one PyTorch submodule. The top module's own, and the conversions, are under ""."""

    old_path: str | None  # None for a submodule that was added
    new_path: str | None
    layers: Sequence[LayerDiff]

    @property
    def change_us(self) -> float:
        return sum(layer.change_us for layer in self.layers)

    @property
    def status(self) -> str:
        if self.old_path is None or self.new_path is None:
            return "added" if self.old_path is None else "removed"
        return "unchanged" if all(layer.status == "unchanged" for layer in self.layers) else "changed"

    def to_dict(self) -> dict[str, Any]:
        counts = Counter(layer.status for layer in self.layers if layer.status != "unchanged")
        return {
            "status": self.status,
            "old_name": self.old_path,
            "new_name": self.new_path,
            "old_time_us": sum(layer.old_time_us for layer in self.layers),
            "new_time_us": sum(layer.new_time_us for layer in self.layers),
            "change_us": self.change_us,
            "old_weight_bytes": sum(_weight_bytes(layer.old) for layer in self.layers),
            "new_weight_bytes": sum(_weight_bytes(layer.new) for layer in self.layers),
            "differences": [
                f"{count:,} layer{'s' * (count != 1)} {status}" for status, count in sorted(counts.items())
            ],
        }


def by_module(layers: Sequence[LayerDiff], depth: int) -> list[ModuleDiff]:
    """`layers` by submodule, `depth` levels down. Submodules are matched through their layers, and not by name."""

    def path(layer: LayerEstimate) -> str:
        return ".".join(layer.module_path.split(".")[:depth])

    old_paths: dict[str, Counter[str]] = defaultdict(Counter)  # of the layers of each new submodule
    new_paths: dict[str, Counter[str]] = defaultdict(Counter)
    for layer in layers:
        if layer.old and layer.new:
            old_paths[path(layer.new)][path(layer.old)] += 1
            new_paths[path(layer.old)][path(layer.new)] += 1
    origins = {new: counts.most_common(1)[0][0] for new, counts in old_paths.items()}
    successors = {old: counts.most_common(1)[0][0] for old, counts in new_paths.items()}
    # A submodule that kept its name and none of its layers is still one submodule.
    unmatched = {path(layer.old) for layer in layers if layer.old} - successors.keys()
    for kept in unmatched & ({path(layer.new) for layer in layers if layer.new} - origins.keys()):
        origins[kept] = successors[kept] = kept
    groups: dict[tuple[str | None, str | None], list[LayerDiff]] = defaultdict(list)
    for layer in layers:
        new_path = path(layer.new) if layer.new else successors.get(path(layer.layer))
        groups[path(layer.layer) if new_path is None else origins.get(new_path), new_path].append(layer)
    return [ModuleDiff(old_path, new_path, members) for (old_path, new_path), members in groups.items()]


def _differing(
    properties: Mapping[str, Callable[[LayerEstimate], str]], old: LayerEstimate, new: LayerEstimate
) -> Iterator[tuple[str, tuple[str, str]]]:
    for name, text in properties.items():
        old_text, new_text = text(old), text(new)
        if old_text and new_text and old_text != new_text:
            yield name, (old_text, new_text)


def _weight_bytes(layer: LayerEstimate | None) -> int:
    """As an Estimate counts them: those that the C7x reads."""
    return layer.weight_bytes if layer and not layer.on_arm else 0
