"""A built-in design or the user's module behind one interface: images in, class scores or labels out."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mma_sim.designs import resolved_options
from mma_sim.designs.blocks import Segmenter, height_and_width
from mma_sim.errors import InputError, unknown_name
from mma_sim.models import build_module, design_name
from mma_sim.parsing import Size
from mma_sim.training.failures import running_network
from mma_sim.training.images import MAX_PIXELS, size_of
from mma_sim.training.metrics import resized_scores
from mma_sim.transforms.pytorch import ModuleRecord, rebuild

HEADS = ("scores", "resize", "argmax")


class WithHead(nn.Module):
    """`network` with a head. Of several outputs it takes `out` (as torchvision names it), or else the first."""

    def __init__(self, network: nn.Module, head: str, design: type[Segmenter] | None = None) -> None:
        super().__init__()
        self.network, self.head, self.design = network, head, design

    def resized(self, scores: Tensor, image: Tensor) -> Tensor:
        """`scores` at the size of `image`. A built-in design knows how it aligns corners."""
        return (
            self.design.to_image_size(scores, height_and_width(image))
            if self.design
            else resized_scores(scores, size_of(image))
        )

    def forward(self, image: Tensor) -> Tensor:
        scores = self.network(image)
        if isinstance(scores, Mapping):
            scores = scores["out"] if "out" in scores else next(iter(scores.values()))
        elif isinstance(scores, tuple | list):
            scores = scores[0]
        if self.head != "scores":
            scores = self.resized(scores, image)
        return scores.argmax(1, keepdim=True) if self.head == "argmax" else scores


def build_network(
    model: str, options: Mapping[str, object], head: str, records: Sequence[ModuleRecord] = ()
) -> WithHead:
    """The network with fresh weights, and the structure that the adaptations in `records` left it with."""
    if head not in HEADS:
        raise unknown_name("head", head, HEADS)
    network = build_module(model, {**options, "head": "scores"} if design_name(model) else options)
    design = type(network) if design_name(model) and isinstance(network, Segmenter) else None
    for record in records:
        network = rebuild(network, record)
    return WithHead(network, head, design)


def stored_options(model: str, options: Mapping[str, object], classes: int) -> dict[str, Any]:
    """The options that rebuild `model` in any later release: all of a design's, or those given to a function."""
    if name := design_name(model):
        return resolved_options(name, {**options, "classes": classes, "head": "scores"})
    if unstorable := [key for key, value in options.items() if not _is_plain(value)]:
        raise InputError(f"a checkpoint cannot hold the option '{unstorable[0]}'; give text, numbers or lists of them")
    return dict(options)


def check_network(module: nn.Module, size: Size, classes: int, role: str = "network") -> None:
    """Refuse a network that fails on an image of `size`, or does not give one channel of scores per class."""
    if size.width * size.height > MAX_PIXELS:
        raise InputError(f"the size {size} is over the limit of {MAX_PIXELS:,} pixels")
    if not list(module.parameters()):
        raise InputError(f"the {role} has no parameters")
    with torch.no_grad(), running_network(f"cannot segment a {size} image", role):
        shape = tuple(module.eval()(torch.zeros(1, 3, size.height, size.width)).shape)
    if len(shape) != 4 or shape[1] != classes:
        raise InputError(f"the data has {classes} classes, but the {role}'s scores have the shape {list(shape)}")


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return type(value) in (str, int, float, bool, type(None))
