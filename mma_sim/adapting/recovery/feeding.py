"""Giving the original's samples to a module that takes a smaller image."""

from collections.abc import Iterable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from mma_sim.adapting.recovery.outputs import comparable
from mma_sim.adapting.recovery.running import Feed, run, unchanged
from mma_sim.adapting.recovery.samples import Batch, Samples
from mma_sim.graphs.graph import Graph
from mma_sim.transforms.edits.matches import ChangeMatch


def feed_for(graph: Graph, matches: Iterable[ChangeMatch]) -> Feed:
    """A function that shrinks samples by the ratio of any new input size. They need not have the graph's size."""
    new_inputs = {name: new for match in matches if match.edit.resizes for name, new in match.edit.inputs.items()}
    ratios = {
        old.name: (new.shape[2] / old.shape[2], new.shape[3] / old.shape[3])
        for old in graph.inputs
        if (new := new_inputs.get(old.name))
    }
    if graph.inputs[0].name in ratios:
        ratios[""] = ratios[graph.inputs[0].name]
    return partial(_scaled, ratios) if ratios else unchanged


def resized_back(feed: Feed, batch: Batch) -> Batch:
    """`batch` shrunk by `feed` and enlarged again, so that it has its old size and less detail."""
    return {name: _resized(tensor, batch[name].shape[2:]) for name, tensor in feed(batch).items()}


def outputs_correspond(original: nn.Module, adapted: nn.Module, samples: Samples, feed: Feed) -> bool:
    """Whether each output of the adapted module can be compared with the original's. Both must be in eval mode."""
    batch = samples.batch(range(1))
    wanted = run(original, batch)
    return len(comparable(wanted, run(adapted, feed(batch)))) == len(comparable(wanted, wanted))


def _scaled(ratios: dict[str, tuple[float, float]], batch: Batch) -> Batch:
    result = dict(batch)
    for name in ratios.keys() & batch.keys():
        dims = zip(batch[name].shape[2:], ratios[name], strict=True)
        result[name] = _resized(batch[name], tuple(max(round(dim * ratio), 1) for dim, ratio in dims))
    return result


def _resized(images: Tensor, spatial_shape: tuple[int, ...]) -> Tensor:
    if images.shape[2:] == spatial_shape:
        return images
    return functional.interpolate(images.float(), spatial_shape, mode="bilinear", antialias=True).to(images.dtype)
