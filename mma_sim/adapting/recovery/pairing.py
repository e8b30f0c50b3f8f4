"""Which submodule of the original each layer of an adapted module should reproduce."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import ref

from torch import Tensor, nn

from mma_sim.adapting.recovery.running import WEIGHTED, run, watching
from mma_sim.adapting.recovery.samples import Batch
from mma_sim.graphs.graph import Shape

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@dataclass
class SubmoduleRun:
    """What a submodule took and gave. The shapes are without the batch."""

    module: nn.Module
    input_shape: Shape
    output_shape: Shape
    last_layer: str | None  # the path of the layer with weights whose output this is
    feeds_norm: bool = False


def single_runs(module: nn.Module, batch: Batch) -> dict[str, SubmoduleRun]:
    """The submodules that run once, from a batch to a batch, in the order in which they end."""
    submodules, size = dict(module.named_modules()), len(next(iter(batch.values())))
    runs: dict[str, SubmoduleRun] = {}
    counts: Counter[str] = Counter()
    written: dict[int, tuple[ref[Tensor], int, str]] = {}

    def writer_of(tensor: Tensor) -> str | None:
        """The layer that produced `tensor`, unless something such as a ReLU has changed it in place since."""
        reference, version, path = written.get(id(tensor), (None, None, None))
        return path if reference and reference() is tensor and version == tensor._version else None

    def note(path: str, source: Tensor, output: Tensor) -> None:
        counts[path] += 1
        if not all(isinstance(each, Tensor) and each.ndim > 1 and len(each) == size for each in (source, output)):
            return
        if isinstance(submodules[path], WEIGHTED):
            written[id(output)] = ref(output), output._version, path
        if isinstance(submodules[path], NORMS) and (writer := writer_of(source)) is not None:
            runs[writer].feeds_norm = True
        runs[path] = SubmoduleRun(submodules[path], tuple(source.shape[1:]), tuple(output.shape[1:]), writer_of(output))

    with watching(submodules, note):
        run(module, batch)
    return {path: each for path, each in runs.items() if counts[path] == 1}


def counterparts(
    originals: Mapping[str, SubmoduleRun],
    adapted: Mapping[str, SubmoduleRun],
    kept_outputs: Mapping[str, Sequence[int]],
) -> dict[str, str]:
    """Map each adapted layer's path to its original's. Where several layers replace one, only the last is mapped."""
    sources: dict[str, str] = {}
    for path, own in adapted.items():
        other = originals.get(path)
        if isinstance(own.module, NORMS):
            layer = path if other and isinstance(other.module, NORMS) else None
        else:
            layer = own.last_layer if own.last_layer in adapted else None
        if other and layer is not None and len(own.output_shape) == len(other.output_shape):
            axis = -1 if isinstance(adapted[layer].module, nn.Linear) else 0
            channels = len(kept_outputs[path]) if path in kept_outputs else other.output_shape[axis]
            if channels == own.output_shape[axis]:
                sources.setdefault(layer, path)
    return sources


def spatial_shape_of(layer: nn.Module, shape: Shape) -> Shape:
    """The dimensions other than the channels, of what `layer` reads or writes."""
    return shape[:-1] if isinstance(layer, nn.Linear) else shape[1:]
